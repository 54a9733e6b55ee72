//! Making a profile whose tables hold nothing twice, from a recording or from other profiles.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::*;

/// The tables that describe code.
#[derive(Default)]
pub struct Builder {
    /// By build-id, so that ranks on other hosts share a module, or by path where there is none.
    modules: IndexMap<(Vec<u8>, String), Module>,
    sources: IndexSet<String, FxBuildHasher>,
    functions: IndexSet<Function, FxBuildHasher>,
    locations: IndexSet<Location, FxBuildHasher>,
    frames: IndexSet<Frame, FxBuildHasher>,
    measures: IndexSet<Measure, FxBuildHasher>,
    blocks: IndexSet<Block, FxBuildHasher>,
    coverages: IndexSet<Coverage, FxBuildHasher>,
    regions: IndexSet<Region, FxBuildHasher>,
}

impl Builder {
    pub(crate) fn reserve(&mut self, functions: usize, locations: usize) {
        self.functions.reserve(functions);
        self.locations.reserve(locations);
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        let path = if module.build_id.is_empty() { module.path.clone() } else { String::new() };
        let entry = self.modules.entry((module.build_id.clone(), path));
        let id = ModuleId::at(entry.index());
        entry.or_insert(module);
        id
    }

    /// Like [`Builder::module`], but which copy of a file names it does not depend on their order.
    pub(super) fn copy_of_module(&mut self, copy: Module) -> ModuleId {
        let id = self.module(copy.clone());
        let known = &mut self.modules[id.index()];
        known.instrumented |= copy.instrumented;
        known.anchor = known.anchor.max(copy.anchor);
        if copy.path < known.path {
            known.path = copy.path;
        }
        id
    }

    pub fn source(&mut self, path: String) -> SourceId {
        SourceId::at(self.sources.insert_full(path).0)
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        FunctionId::at(self.functions.insert_full(function).0)
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        LocationId::at(self.locations.insert_full(location).0)
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId::at(self.frames.insert_full(frame).0)
    }

    pub fn measure(&mut self, measure: Measure) -> MeasureId {
        MeasureId::at(self.measures.insert_full(measure).0)
    }

    pub fn block(&mut self, block: Block) -> BlockId {
        BlockId::at(self.blocks.insert_full(block).0)
    }

    pub fn coverage(&mut self, coverage: Coverage) -> CoverageId {
        CoverageId::at(self.coverages.insert_full(coverage).0)
    }

    pub fn region(&mut self, region: Region) -> RegionId {
        RegionId::at(self.regions.insert_full(region).0)
    }

    /// Puts these tables into a profile that has the measurements.
    pub fn finish(self, measurements: Profile) -> Profile {
        Profile {
            modules: self.modules.into_values().collect(),
            sources: self.sources.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            frames: self.frames.into_iter().collect(),
            measures: self.measures.into_iter().collect(),
            blocks: self.blocks.into_iter().collect(),
            coverages: self.coverages.into_iter().collect(),
            regions: self.regions.into_iter().collect(),
            ..measurements
        }
    }
}
