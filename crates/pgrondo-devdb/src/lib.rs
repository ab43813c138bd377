//! Starts a private PostgreSQL server for development and tests.
//!
//! The server listens on the loopback interface only and never outlives the process that started
//! it, even when that process is killed. Every call blocks.
//!
//! ```no_run
//! let server = pgrondo_devdb::Builder::in_dir(".pgrondo").start()?;
//! println!("{}", server.url());
//! # Ok::<(), pgrondo_devdb::Error>(())
//! ```

mod account;
mod builder;
mod cluster;
mod download;
mod error;
mod find;
mod installation;
mod postmaster;
mod random;
mod requirement;
mod server;

pub use builder::Builder;
pub use download::Download;
pub use error::Error;
pub use installation::Installation;
pub use requirement::{OLDEST_MAJOR, install_command};
pub use server::Server;
