//! What to patch or probe in a file. These are plans: nothing here touches a process.

#[path = "../../agent/abi.rs"]
#[allow(dead_code, reason = "the recorder reads some of these structures only by offset")]
pub mod abi;
pub mod agent;
pub mod bells;
pub mod hooks;
#[path = "../../agent/live_abi.rs"]
#[allow(dead_code, reason = "the recorder reads some of these structures only by offset")]
pub mod live_abi;
pub mod lookups;
mod regions;
mod selection;
pub mod sites;
pub mod stubs;
pub mod thunks;
mod timed;

pub use regions::RegionFunctions;
pub use selection::{Selected, Selector};
pub use sites::FunctionFilter;
pub use timed::{MOST_TIMED, TimedFunctions};
