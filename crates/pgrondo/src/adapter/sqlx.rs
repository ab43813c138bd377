//! sqlx.
//!
//! Statements stay persistent, as sqlx's are by default. Without that, sqlx parses an unnamed
//! statement in one round trip and runs it in the next, which a pooler may send to another backend.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgExecutor};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool, Postgres, Transaction};

use crate::client::{Client, ClientBuilder};
use crate::error::{Error, ErrorKind, Result};
use crate::target::{Answer, Driver, Param, Target};

async fn fetch(executor: impl PgExecutor<'_>, sql: &str, params: &[Param<'_>]) -> Result<Vec<i64>> {
    // The text is ours but for the schema's name, which is checked and quoted.
    let mut query = sqlx::query_scalar::<_, Vec<i64>>(AssertSqlSafe(sql));
    for param in params {
        query = match *param {
            Param::Int(number) => query.bind(number),
            Param::Text(text) => query.bind(text),
            Param::Jsons(array) => query.bind(array.iter().collect::<Vec<_>>()),
        };
    }
    let rows = query.fetch_all(executor).await;
    Ok(rows.map_err(|error| convert(&error))?.concat())
}

pub(super) fn convert(error: &sqlx::Error) -> Error {
    use sqlx::Error::{Io, PoolClosed, PoolTimedOut, Protocol, Tls};

    let sent = error.as_database_error();
    if let Some(sent) = sent.and_then(|sent| sent.try_downcast_ref::<PgDatabaseError>()) {
        return Error::from_server(sent.code(), sent.message(), sent.detail(), sent.hint());
    }
    let kind = match error {
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed => ErrorKind::Unavailable,
        _ => ErrorKind::Conversion,
    };
    Error::new(kind, error.to_string())
}

/// From sqlx.
impl Client {
    /// Connects to the database of a sqlx pool, with its settings, on connections of its own.
    pub async fn from_sqlx(pool: &PgPool) -> Result<Self> {
        Self::builder().sqlx(pool)?.connect().await
    }
}

/// From sqlx.
impl ClientBuilder {
    /// Takes the place of [`url`](Self::url): the settings that a sqlx pool connects with.
    pub fn sqlx(self, pool: &PgPool) -> Result<Self> {
        let mut options = (*pool.connect_options()).clone();
        // sqlx cannot write a directory as a URL's host, and panics.
        if options.get_socket().is_none() && options.get_host().starts_with('/') {
            let directory = options.get_host().to_owned();
            options = options.socket(directory);
        }
        let mut url = options.to_url_lossy();
        let mut query = Vec::new();
        let mut add = |name: &str, value: &str| {
            query.push(format!(
                "{name}={}",
                utf8_percent_encode(value, NON_ALPHANUMERIC)
            ));
        };
        for (name, value) in url.query_pairs() {
            match (&*name, value.strip_prefix("file: ")) {
                ("sslrootcert" | "sslcert" | "sslkey", Some(path)) => add(&name, path),
                ("sslrootcert" | "sslcert" | "sslkey", None) => {
                    let message = format!(
                        "the pool's {name} is held in memory, and pgrondo reads it only from a file"
                    );
                    return Err(Error::invalid(message));
                }
                ("statement-cache-capacity", _) => {}
                _ => add(&name, &value),
            }
        }
        // sqlx leaves these out of its URL.
        options
            .get_options()
            .inspect(|settings| add("options", settings));
        options
            .get_application_name()
            .inspect(|name| add("application_name", name));
        url.set_query(Some(&query.join("&")));
        Ok(self.url(url))
    }
}

impl Target for &PgPool {}

impl Driver for &PgPool {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(fetch(*self, sql, params))
    }

    fn is_pool(&self) -> bool {
        true
    }
}

macro_rules! connections {
    ($($connection:ty),+) => {$(
        impl Target for &mut $connection {}

        impl Driver for &mut $connection {
            fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
                let connection: &mut PgConnection = self;
                Box::pin(fetch(connection, sql, params))
            }
        }
    )+};
}

connections!(
    PgConnection,
    PoolConnection<Postgres>,
    Transaction<'_, Postgres>
);
