//! Processes, their pipes and their socket.

mod clock;
mod link;
mod memory;
mod output;
mod process;
mod table;
pub mod terminal;

pub use clock::monotonic;
pub use link::{Link, Reading};
pub use memory::return_large_buffers;
pub use output::{Keep, Output, Tag};
pub use process::{Process, Reaper, describe};
pub use table::ProcessTable;
