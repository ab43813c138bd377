//! The library against a real PostgreSQL. One binary holds all modules, because linking is slow.

mod adapters;
mod admin;
mod connecting;
mod connection_strings;
mod contract;
mod cron_specs;
mod devdb;
mod durations;
mod enqueueing;
mod installed;
mod migrating;
mod models;
mod pgbouncer;
mod pool;
mod results;
mod schedules;
mod seeded;
mod tls;
mod tls_beside_psql;
mod worker;
