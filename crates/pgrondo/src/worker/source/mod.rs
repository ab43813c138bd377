//! The worker's side of one database: every statement that it sends, and the tasks that send them.
//!
//! Each task reports to the core, and takes its work from there. None knows how jobs are run.

mod call;
pub mod claim;
mod database;
mod feed;
mod feed_buffer;
pub mod finish;
mod health;
mod heartbeat;
mod leased;
pub mod listen;
mod listen_trial;
pub mod poll;
mod run;
mod shared;
mod sources;
mod steps;
pub mod upkeep;

pub use call::{JsonText, Tries, check_name, in_time};
pub use database::Source;
pub use health::Part;
pub use heartbeat::Heartbeats;
pub use leased::{HeldSlot, LeasedJob, Parent, Signal};
pub use run::{LargeArgs, Run, lock};
pub use shared::random_lease;
pub use sources::{Roll, Sources};
