//! Runs jobs. Start at [`Worker`].
//!
//! ```text
//! source: one database           core: no I/O, no clock        executor
//!   listener, poll, heartbeat ──▶ which queue claims,
//!   claim ◀─────────────────────▶ which job starts,  ◀──────▶ tasks, or the supervisor's processes
//!   finish ◀───────────────────── and when to sleep
//! ```

mod attempt;
mod builder;
mod children;
mod chunk;
mod contain;
mod context;
mod control;
mod core;
mod declaration;
mod dispatch;
#[doc(hidden)]
pub mod executor;
mod failure;
mod flow;
mod handler;
mod handling;
mod lifecycle;
mod metrics;
mod output;
mod queue;
mod secrets;
mod serving;
mod source;
mod supervised;
mod workflow;

pub use self::builder::Worker;
pub(crate) use self::builder::time_is_paused;
pub use self::children::{Child, ChildFailed};
pub use self::chunk::ChunkJob;
pub use self::context::Context;
pub use self::control::{Control, DatabaseStatus, QueueStatus, Status};
#[doc(hidden)]
pub use self::core::sleeper;
pub use self::core::{Scope, Stop};
pub use self::failure::{Failure, FailureError, FailureKind, JobError};
pub use self::handler::Next;
pub use self::output::Output;
pub use self::queue::Queue;
pub use self::source::Parent;
pub use self::workflow::Completion;
