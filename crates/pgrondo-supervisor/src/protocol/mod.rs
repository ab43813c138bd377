//! The frames of docs/reference/protocol.md, with no I/O.

mod decode;
pub mod encode;
mod hello;
mod lines;
mod record;
#[cfg(test)]
mod tests;

pub use decode::{Call, Frame, frame as decode_frame, strict_frame};
pub use hello::{Fork, ForkNews, Hello};
pub use lines::Decoder;
pub use record::{Fields, Level, Record};

pub const VERSION: u32 = 1;
pub const FRAME_LIMIT: usize = 64 << 20;
