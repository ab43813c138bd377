//! The Rust worker. The safety poll is off, so a lost wake-up fails a test.

mod ahead;
mod bytes;
mod children;
mod chunks;
mod databases;
mod doorbell;
mod endings;
mod executor;
mod feeds;
mod handlers;
mod joins;
mod leases;
mod outages;
mod process;
mod queues;
mod races;
mod rig;
mod scene;
mod steps;
mod stopping;
mod telemetry;
mod users_tests;
mod waits;
mod workflows;
