//! The frames of docs/protocol.md, with no I/O.

mod decode;
pub mod encode;
mod lines;
#[cfg(test)]
mod tests;

pub use decode::{Call, Frame, Hello, Level};
pub use lines::Decoder;

pub const VERSION: u32 = 1;
pub const FRAME_LIMIT: usize = 64 << 20;
