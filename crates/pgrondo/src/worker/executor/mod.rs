//! How a job is run and stopped. [`Tasks`] runs handlers on the worker's own runtime, and the
//! supervisor runs them in processes.

mod slot;
mod tasks;

pub use slot::{Executor, Slot};
pub use tasks::{Handler, Tasks, panicked};
