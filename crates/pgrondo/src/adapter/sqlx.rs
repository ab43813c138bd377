//! sqlx.
//!
//! Statements stay persistent, as sqlx's are by default. Without that, sqlx parses an unnamed
//! statement in one round trip and runs it in the next, which a pooler may send to another backend.

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgExecutor};
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, Transaction};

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

impl Target for &PgPool {}

impl Driver for &PgPool {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(fetch(*self, sql, params))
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
