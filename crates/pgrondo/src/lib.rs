//! A transactional job queue on PostgreSQL.

mod client;
#[doc(hidden)]
pub mod db;
pub mod duration;
mod error;
mod migrate;
mod schema;

pub use client::{Client, ClientBuilder};
pub use error::{Error, ErrorKind, Result};
pub use migrate::Migrated;
pub use schema::Schema;
