//! The binary, run as users run it. One test binary holds all modules, because linking is slow.

mod bench;
mod demo;
mod dev;
mod doctor;
mod enqueue;
mod flow;
mod help;
mod installation;
mod many;
mod migrate;
mod operate;
mod program;
mod supervisor;
