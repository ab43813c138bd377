//! Runs jobs. Start at [`Worker`].
//!
//! All that a worker knows lies on one `Desk`, which does no I/O and reads no clock. Tasks report
//! to it, and the dispatcher carries out what it decides.
//!
//! ```text
//! listener ──bells──▶ ┌──────┐ ──▶ claims ──jobs──▶ back to the desk
//! poll ─────────────▶ │ desk │ ──▶ runners, one per busy slot
//! heartbeat thread ─▶ └──────┘ ──▶ finisher
//! ```

mod builder;
mod call;
mod claim;
mod context;
mod control;
mod desk;
mod engine;
mod failure;
mod finish;
mod handler;
mod health;
mod heartbeat;
mod lane;
mod layout;
mod lifecycle;
mod listen;
mod metrics;
mod outcome;
mod pace;
mod poll;
mod queue;
#[doc(hidden)]
pub mod raw;
mod run;
mod runner;
#[doc(hidden)]
pub mod sleeper;
mod turn;
mod upkeep;
mod workflow;

pub use builder::Worker;
pub use context::Context;
pub use control::{Control, QueueStatus, Status};
pub use failure::Failure;
pub use handler::{Next, Output};
pub use queue::Queue;
pub use run::Stop;
pub use workflow::{Completion, Parent};
