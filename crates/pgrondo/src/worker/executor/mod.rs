//! How a job is run and stopped. There are two executors: tasks on the worker's own runtime, and
//! the supervisor's processes. This module is public for the supervisor only, and may change in any
//! release.

mod slot;
mod tasks;

pub use slot::{Executor, Slot};
pub(super) use tasks::{Handler, Tasks};

pub use crate::worker::core::{Chunking, Due, Job, Outcome, RunId, Scope, SourceId, StopState};
pub use crate::worker::secrets::without_secrets;
pub use crate::worker::source::{LargeArgs, LeasedJob, Signal};
pub use crate::worker::supervised::Served;
