//! The handle on a database.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::db::{Config, Connection, Connector, Pool};
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::waiters::AllWaiters;

const DEFAULT_POOL_SIZE: usize = 4;

/// A pool of connections to one installation of pgrondo. Clones are cheap and share the pool.
#[derive(Clone)]
pub struct Client {
    pool: Pool,
    url: Arc<str>,
    schema_checked: Arc<AtomicBool>,
    waiters: Arc<AllWaiters>,
}

impl Client {
    /// Connects by a URL or a `key=value` string, as `psql` would.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder().url(url).connect().await
    }

    /// Connects by `DATABASE_URL`, else by the `PG*` variables.
    pub async fn from_env() -> Result<Self> {
        Self::builder().connect().await
    }

    /// For choosing the schema or the size of the pool.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// The schema that this client uses.
    pub fn schema(&self) -> &Schema {
        self.pool.connector().schema()
    }

    /// For the `pgrondo` binary. It may change in any release.
    #[doc(hidden)]
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// For the `pgrondo` binary. It may change in any release.
    #[doc(hidden)]
    pub async fn connection(&self) -> Result<Connection> {
        self.pool.get().await
    }

    /// The URL that it was given, password and all. For the `pgrondo` binary.
    #[doc(hidden)]
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Spares every call after the first the cost of checking the schema's version.
    pub(crate) async fn check_schema_once(&self) -> Result<()> {
        if !self.schema_checked.load(Relaxed) {
            self.check_schema().await?;
            self.schema_checked.store(true, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn waiters(&self) -> &AllWaiters {
        &self.waiters
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("database", &self.pool.connector().target())
            .field("schema", &self.schema().name())
            .finish_non_exhaustive()
    }
}

/// Settings for a [`Client`].
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    url: Option<String>,
    schema: Option<String>,
    pool_size: Option<usize>,
}

impl ClientBuilder {
    /// A URL or a `key=value` string. The default is `DATABASE_URL`. Whatever it leaves out comes
    /// from the `PG*` variables, the service file and `.pgpass`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// The schema that pgrondo is installed in. The default is `PGRONDO_SCHEMA`, else `pgrondo`.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = Some(name.into());
        self
    }

    /// The most connections that the pool opens: 4 by default, and at least 1. A worker opens two
    /// more, for its listener and its heartbeat.
    pub fn pool_size(mut self, size: usize) -> Self {
        self.pool_size = Some(size);
        self
    }

    /// Checks the settings and opens a first connection, so that a mistake shows at once.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.connection().await?;
        Ok(client)
    }

    /// Checks the settings, and leaves connecting to the first use. This suits a worker that may
    /// start before its database does.
    pub fn build(self) -> Result<Client> {
        let schema = self
            .schema
            .as_deref()
            .map_or_else(Schema::from_env, Schema::new)?;
        let url = self.url.or_else(|| std::env::var("DATABASE_URL").ok());
        let url: Arc<str> = url.unwrap_or_default().into();
        let config = Config::parse(&url)?;
        let size = self.pool_size.unwrap_or(DEFAULT_POOL_SIZE);
        if size == 0 {
            return Err(Error::invalid("the pool needs at least 1 connection"));
        }
        Ok(Client {
            pool: Pool::new(Arc::new(Connector::new(config, schema)), size),
            url,
            schema_checked: Arc::default(),
            waiters: Arc::default(),
        })
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("schema", &self.schema)
            .field("pool_size", &self.pool_size)
            .finish_non_exhaustive()
    }
}
