//! Calls to the database that end, even if it falls silent.

use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use super::engine::Engine;
use crate::db::Params;
use crate::duration;
use crate::error::{Error, ErrorKind, Result};

/// Fails if `call` takes longer than `limit`. What it sent may still commit.
pub(super) async fn in_time<T>(
    limit: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Error::unavailable(format!("no answer within {}", duration::format(limit)));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

/// Counts the failures of a call that is repeated.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Tries(u32);

impl Tries {
    /// Waits longer each time, up to about a second. Jitter keeps a fleet from coming back as one.
    pub(super) async fn pause(&mut self) {
        let pause = Duration::from_millis(15 << self.0.min(6));
        self.0 = self.0.saturating_add(1);
        tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
    }

    /// A deadline that grows, so that a call that is merely slow gets through in the end.
    pub(super) fn stretch(self, limit: Duration) -> Duration {
        limit * (1 + self.0.min(3))
    }
}

impl Engine {
    /// How long a call on the pool may take at its first try.
    pub(super) fn patience(&self) -> Duration {
        (self.rules.lease / 2).clamp(Duration::from_secs(5), Duration::from_secs(15))
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        params: &Params<'_>,
        tries: Tries,
    ) -> Result<Vec<Row>> {
        let call = async {
            let connection = self.client.connection().await?;
            connection.query_frequent(sql, params).await
        };
        let answer = in_time(tries.stretch(self.patience()), call).await;
        answer.inspect_err(|error| self.suspect(error))
    }

    /// Runs a statement that returns one value.
    pub(super) async fn value<T>(&self, sql: &str, params: &Params<'_>, tries: Tries) -> Result<T>
    where
        T: for<'a> FromSql<'a>,
    {
        Ok(only(&self.query(sql, params, tries).await?)?.try_get(0)?)
    }

    /// The other connections most likely lead to the same dead end as the one that failed.
    pub(super) fn suspect(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable || error.sqlstate() == Some("25006") {
            self.client.pool().discard_idle();
            self.beat_soon.notify_one();
        }
    }
}

pub(super) fn only(rows: &[Row]) -> Result<&Row> {
    let none = || Error::new(ErrorKind::Conversion, "the database's answer has no row");
    rows.last().ok_or_else(none)
}

/// The text of a `jsonb` value, neither parsed nor copied.
pub(super) struct JsonText<'a>(pub(super) &'a str);

impl<'a> FromSql<'a> for JsonText<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        let text = raw
            .strip_prefix(&[1])
            .ok_or("an unknown version of jsonb")?;
        Ok(Self(std::str::from_utf8(text)?))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB
    }
}

impl<'a> JsonText<'a> {
    pub(super) fn parse<T: serde::Deserialize<'a>>(&self, what: &str) -> Result<T> {
        serde_json::from_str(self.0).map_err(|cause| {
            Error::new(
                ErrorKind::Conversion,
                format!("could not decode {what}: {cause}"),
            )
        })
    }
}

/// A number of seconds from the database, at most a day, so that it can be added to any time.
pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(86_400.0)).unwrap_or_default()
}
