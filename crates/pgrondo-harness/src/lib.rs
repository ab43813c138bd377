//! Databases, proxies and waits for pgrondo's own tests.
//!
//! Everything here panics when it fails, since its callers are tests.

mod connection;
mod link;
mod pooler;
mod proxy;
mod requests;
mod scratch;
mod server;
mod trap;
mod url;
mod wait;

pub use connection::connect;
pub use link::Link;
pub use pgrondo_devdb as devdb;
pub use pooler::Pooler;
pub use proxy::Proxy;
pub use scratch::Scratch;
pub use server::{OwnServer, test_server};
pub use trap::Trap;
pub use wait::{PATIENCE, wait_for, wait_until, within};
