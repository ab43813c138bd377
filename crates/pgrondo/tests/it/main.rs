//! The library against a real PostgreSQL. One binary holds all modules, because linking is slow.

mod devdb;
mod pool;
