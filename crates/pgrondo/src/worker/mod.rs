//! Runs jobs. Start at [`Worker`].
//!
//! ```text
//! source: one database           core: no I/O, no clock        executor
//!   listener, poll, heartbeat ──▶ which queue claims,
//!   claim ◀─────────────────────▶ which job starts,  ◀──────▶ tasks, or the supervisor's processes
//!   finish ◀───────────────────── and when to sleep
//! ```

mod builder;
mod context;
mod control;
mod core;
mod dispatch;
#[doc(hidden)]
pub mod executor;
mod failure;
mod handler;
mod lifecycle;
mod metrics;
mod queue;
mod source;
mod supervised;
mod workflow;

pub use self::builder::Worker;
pub use self::context::Context;
pub use self::control::{Control, QueueStatus, Status};
pub use self::core::Stop;
#[doc(hidden)]
pub use self::core::sleeper;
pub use self::failure::Failure;
pub use self::handler::{Next, Output};
pub use self::queue::Queue;
pub use self::source::Parent;
pub use self::workflow::Completion;
