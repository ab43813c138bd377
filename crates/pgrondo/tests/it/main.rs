//! The library against a real PostgreSQL. One binary holds all modules, because linking is slow.

mod connecting;
mod connection_strings;
mod devdb;
mod durations;
mod migrating;
mod pool;
mod seeded;
mod tls;
