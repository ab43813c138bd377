//! Decides which queue claims how many jobs, which job starts, and when to sleep.
//!
//! Nothing here does I/O, reads a clock or holds a channel. Events and the time come in as
//! arguments, and what is to be done goes out as values, so the tests run in virtual time.

mod back_off;
mod chunks;
mod counts;
mod gathering;
mod group;
mod job;
mod kinds;
mod layout;
mod leases;
mod look;
mod outcome;
mod pace;
mod pass;
mod queue;
mod running;
pub mod sleeper;
mod solo;
mod source;
mod sources;
mod state;
mod stop;
#[cfg(test)]
mod tests;

pub use back_off::BackOff;
pub use chunks::Chunking;
pub use counts::{BOUNDS, Histogram, QueueCounts};
pub use job::{Claim, Job, Row, RunId, SourceId};
pub use leases::Claimed;
pub use look::Look;
pub use outcome::{Encoded, Outcome, Scope, clean_json, clean_text};
pub use pass::Order;
pub use queue::Share;
pub use running::Started;
pub use source::{Done, Request, Subscription};
pub use state::{Core, Rules};
pub use stop::{Due, Stop, StopState};
