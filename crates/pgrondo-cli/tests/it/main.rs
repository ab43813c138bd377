//! The binary, run as users run it. One test binary holds all modules, because linking is slow.

mod dev;
mod migrate;
mod program;
