//! Processes, their pipes and their socket.

mod clock;
mod link;
mod listener;
pub mod log;
mod memory;
mod output;
mod process;
mod table;
pub mod terminal;
pub mod watchdog;

pub use clock::monotonic;
pub use link::{Link, Reading, inherited_socket};
pub use listener::{Caller, Listener, NamedPipes};
pub use memory::return_large_buffers;
pub use output::{Keep, LastLines, Output, Tag};
pub use process::{Process, Reaper, allow_many_files, describe};
pub use table::ProcessTable;
