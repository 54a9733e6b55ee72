//! The extended profile's payload, as protocol buffers. Tags are for ever.
//!
//! `profile.proto` is the same schema for other programs, so change the two together.

use crate::profile::{self as model, ElfAddr};

/// Converts a field between the model and the wire.
trait Convert<T> {
    fn convert(self) -> T;
}

macro_rules! unchanged {
    ($($kind:ty),*) => {$(
        impl Convert<$kind> for $kind {
            fn convert(self) -> $kind {
                self
            }
        }
    )*};
}

macro_rules! newtypes {
    ($($outer:ty => $inner:ty),*) => {$(
        impl Convert<$inner> for $outer {
            fn convert(self) -> $inner {
                self.0
            }
        }

        impl Convert<$outer> for $inner {
            fn convert(self) -> $outer {
                type Outer = $outer;
                Outer { 0: self }
            }
        }
    )*};
}

unchanged!(bool, u8, u32, u64, String);
newtypes!(
    ElfAddr => u64, model::RunId => u32, model::ModuleId => u32, model::SourceId => u32,
    model::FunctionId => u32, model::LocationId => u32, model::FrameId => u32,
    model::ProcessId => u32, model::ThreadId => u32, model::Series => Vec<u8>,
    model::MeasureId => u32, model::CoverageId => u32, model::RegionId => u32
);

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(A::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(A::convert)
    }
}

/// Declares messages that have the same fields as the model's types of the same names.
macro_rules! messages {
    ($($name:ident { $($field:ident: $kind:ty = ($($wire:tt)*),)* })*) => {$(
        #[derive(prost::Message)]
        pub struct $name {
            $(#[prost($($wire)*)] $field: $kind,)*
        }

        impl Convert<$name> for model::$name {
            fn convert(self) -> $name {
                $name { $($field: self.$field.convert(),)* }
            }
        }

        impl Convert<model::$name> for $name {
            fn convert(self) -> model::$name {
                model::$name { $($field: self.$field.convert(),)* }
            }
        }
    )*};
}

messages! {
    Profile {
        runs: Vec<Run> = (message, repeated, tag = "1"),
        modules: Vec<Module> = (message, repeated, tag = "2"),
        sources: Vec<String> = (string, repeated, tag = "3"),
        functions: Vec<Function> = (message, repeated, tag = "4"),
        locations: Vec<Location> = (message, repeated, tag = "5"),
        frames: Vec<Frame> = (message, repeated, tag = "6"),
        processes: Vec<Process> = (message, repeated, tag = "7"),
        threads: Vec<Thread> = (message, repeated, tag = "8"),
        arcs: Vec<Calls> = (message, repeated, tag = "9"),
        stacks: Vec<Stack> = (message, repeated, tag = "10"),
        waits: Vec<Stack> = (message, repeated, tag = "11"),
        timings: Vec<Timing> = (message, repeated, tag = "12"),
        slow_calls: Vec<SlowCall> = (message, repeated, tag = "13"),
        measures: Vec<Measure> = (message, repeated, tag = "14"),
        blocks: Vec<Block> = (message, repeated, tag = "15"),
        coverages: Vec<Coverage> = (message, repeated, tag = "16"),
        regions: Vec<Region> = (message, repeated, tag = "17"),
        amounts: Vec<Amounts> = (message, repeated, tag = "18"),
    }
    Run {
        command: Vec<String> = (string, repeated, tag = "1"),
        host: String = (string, tag = "2"),
        started_unix_ns: u64 = (uint64, tag = "3"),
        wall_ns: u64 = (uint64, tag = "4"),
        engines: Vec<String> = (string, repeated, tag = "5"),
        frequency: u32 = (uint32, tag = "6"),
        exit_status: Option<u32> = (uint32, optional, tag = "7"),
        other_cpu_ns: u64 = (uint64, tag = "8"),
        lost_samples: u64 = (uint64, tag = "9"),
        lost_calls: u64 = (uint64, tag = "10"),
        throttles: u64 = (uint64, tag = "11"),
        calls_missing: bool = (bool, tag = "12"),
        amounts_missing: bool = (bool, tag = "25"),
        conditions: Vec<Condition> = (message, repeated, tag = "26"),
        regions: Vec<String> = (string, repeated, tag = "27"),
        notes: Vec<String> = (string, repeated, tag = "13"),
        chosen: Vec<String> = (string, repeated, tag = "14"),
        lists_chosen: bool = (bool, tag = "22"),
        estimated: bool = (bool, tag = "15"),
        slice_ns: u64 = (uint64, tag = "16"),
        has_waits: bool = (bool, tag = "17"),
        timed: Vec<String> = (string, repeated, tag = "18"),
        late_readings: Vec<u8> = (bytes = "vec", tag = "19"),
        signal: Option<u32> = (uint32, optional, tag = "20"),
        sampler: String = (string, tag = "21"),
        cpus: u32 = (uint32, tag = "30"),
    }
    Module {
        path: String = (string, tag = "1"),
        build_id: Vec<u8> = (bytes = "vec", tag = "2"),
        instrumented: bool = (bool, tag = "3"),
        anchor: u64 = (uint64, tag = "4"),
    }
    Function {
        module: u32 = (uint32, tag = "1"),
        symbol: String = (string, tag = "2"),
        name: String = (string, tag = "3"),
        start: u64 = (uint64, tag = "4"),
        size: u64 = (uint64, tag = "5"),
        instrumented: bool = (bool, tag = "6"),
        chosen_by: Vec<String> = (string, repeated, tag = "8"),
        inlined: bool = (bool, tag = "7"),
        aliases: Vec<Alias> = (message, repeated, tag = "9"),
    }
    Alias {
        symbol: String = (string, tag = "1"),
        name: String = (string, tag = "2"),
    }
    Location {
        function: u32 = (uint32, tag = "1"),
        address: u64 = (uint64, tag = "2"),
        lines: Vec<Line> = (message, repeated, tag = "3"),
    }
    Line {
        function: u32 = (uint32, tag = "1"),
        source: u32 = (uint32, tag = "2"),
        number: u32 = (uint32, tag = "3"),
    }
    Frame {
        location: u32 = (uint32, tag = "1"),
        caller: Option<u32> = (uint32, optional, tag = "2"),
    }
    Process {
        run: u32 = (uint32, tag = "1"),
        pid: u32 = (uint32, tag = "2"),
        name: String = (string, tag = "3"),
        executables: Vec<u32> = (uint32, repeated, tag = "4"),
        counted: Vec<u32> = (uint32, repeated, tag = "5"),
        coverages: Vec<u32> = (uint32, repeated, tag = "15"),
        first_seen_unix_ns: u64 = (uint64, tag = "6"),
        parent_pid: u32 = (uint32, tag = "7"),
        command: Vec<String> = (string, repeated, tag = "8"),
        cgroup: String = (string, tag = "20"),
    }
    Thread {
        process: u32 = (uint32, tag = "1"),
        tid: u32 = (uint32, tag = "2"),
        name: String = (string, tag = "3"),
        cpu_ns: u64 = (uint64, tag = "4"),
        paused_ns: u64 = (uint64, tag = "5"),
        paused: Vec<u8> = (bytes = "vec", tag = "6"),
    }
    Calls {
        thread: u32 = (uint32, tag = "1"),
        caller: u32 = (uint32, tag = "2"),
        callee: u32 = (uint32, tag = "3"),
        count: u64 = (uint64, tag = "4"),
        slices: Vec<u8> = (bytes = "vec", tag = "5"),
        region: Option<u32> = (uint32, optional, tag = "6"),
    }
    Stack {
        thread: u32 = (uint32, tag = "1"),
        leaf: u32 = (uint32, tag = "2"),
        kind: u32 = (uint32, tag = "3"),
        samples: u64 = (uint64, tag = "4"),
        nanoseconds: u64 = (uint64, tag = "5"),
        slices: Vec<u8> = (bytes = "vec", tag = "6"),
    }
    Timing {
        thread: u32 = (uint32, tag = "1"),
        callee: u32 = (uint32, tag = "2"),
        slice: u32 = (uint32, tag = "3"),
        durations: Vec<u8> = (bytes = "vec", tag = "4"),
    }
    SlowCall {
        thread: u32 = (uint32, tag = "1"),
        callee: u32 = (uint32, tag = "2"),
        start_ns: u64 = (uint64, tag = "3"),
        duration_ns: u64 = (uint64, tag = "4"),
    }
    Measure {
        name: String = (string, tag = "1"),
        unit: String = (string, tag = "2"),
    }
    Block {
        locations: Vec<u32> = (uint32, repeated, tag = "1"),
    }
    Coverage {
        measure: u32 = (uint32, tag = "1"),
        module: u32 = (uint32, tag = "2"),
        bounds: Vec<u64> = (uint64, repeated, tag = "3"),
    }
    Region {
        pattern: String = (string, tag = "1"),
        function: String = (string, tag = "2"),
        outer: Option<u32> = (uint32, optional, tag = "3"),
    }
    Amounts {
        thread: u32 = (uint32, tag = "1"),
        region: Option<u32> = (uint32, optional, tag = "2"),
        measure: u32 = (uint32, tag = "3"),
        by_block: Vec<u8> = (bytes = "vec", tag = "4"),
    }
    Condition {
        name: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
}

impl Convert<u32> for model::StackKind {
    fn convert(self) -> u32 {
        let bits = [self.preempted, self.truncated, self.overhead, self.system];
        bits.into_iter().fold(0, |higher, bit| higher << 1 | u32::from(bit))
    }
}

impl Convert<model::StackKind> for u32 {
    fn convert(self) -> model::StackKind {
        let bit = |number: u32| self >> number & 1 != 0;
        model::StackKind { system: bit(0), overhead: bit(1), truncated: bit(2), preempted: bit(3) }
    }
}

/// Two of these put end to end are one message, which has the rows of both.
pub fn encode(profile: model::Profile) -> Vec<u8> {
    let message: Profile = profile.convert();
    prost::Message::encode_to_vec(&message)
}

pub fn decode(bytes: &[u8]) -> Result<model::Profile, prost::DecodeError> {
    <Profile as prost::Message>::decode(bytes).map(Convert::convert)
}
