//! Connections to PostgreSQL, configured as libpq configures them.
//!
//! A connection string becomes [`Config`], from which a [`Connector`] opens [`Session`]s, which a
//! [`Pool`] lends out. This module is public for the `pgrondo` binary only, and may change in any
//! release.

mod cancel;
mod certificate;
mod config;
mod connector;
mod conninfo;
mod crypto;
mod environment;
mod other_tools;
mod passfile;
mod pool;
mod session;
mod tls;

pub use cancel::finish_cancels;
pub use config::Config;
pub use connector::Connector;
pub(crate) use conninfo::url_at;
pub use crypto::install_cryptography;
pub use pool::{Connection, Pool};
pub use session::{Notifications, Params, Session};
