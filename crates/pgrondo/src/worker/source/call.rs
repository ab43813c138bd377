//! What calls to the database have in common: deadlines, repeats, batches and JSON.

use std::time::Duration;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::duration;
use crate::error::{Error, ErrorKind, Result};

/// Fails if `call` takes longer than `limit`. What it sent may still commit.
pub async fn in_time<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::unavailable(format!("no answer within {}", duration::format(limit)));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

/// Counts the failures of a call that is repeated.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tries(u32);

impl Tries {
    /// Waits longer each time, up to about a second. Jitter keeps a fleet from coming back as one.
    pub async fn pause(&mut self) {
        self.pause_from(Duration::from_millis(15)).await;
    }

    /// Like [`Self::pause`], for a lock that is seldom held for long.
    pub async fn pause_briefly(&mut self) {
        self.pause_from(Duration::from_millis(2)).await;
    }

    async fn pause_from(&mut self, first: Duration) {
        let pause = first * (1 << self.0.min(6));
        self.0 = self.0.saturating_add(1);
        tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
    }

    /// A deadline that grows, so that a call that is merely slow gets through in the end.
    pub fn stretch(self, limit: Duration) -> Duration {
        limit * (1 + self.0.min(3))
    }
}

/// Hands out items in batches that are not too large for one call.
pub struct Batches<T> {
    /// The next is last.
    stack: Vec<Vec<T>>,
    size: fn(&T) -> usize,
}

impl<T> Batches<T> {
    const MOST_BYTES: usize = 4 << 20;

    pub fn new(all: Vec<T>, size: fn(&T) -> usize) -> Self {
        let stack = Vec::from_iter((!all.is_empty()).then_some(all));
        Self { stack, size }
    }

    /// The next batch and its size.
    pub fn next(&mut self) -> Option<(Vec<T>, usize)> {
        loop {
            let batch = self.stack.pop()?;
            match batch.iter().map(self.size).sum() {
                bytes if bytes > Self::MOST_BYTES && batch.len() > 1 => self.halve(batch),
                bytes => return Some((batch, bytes)),
            }
        }
    }

    /// Takes back a batch. One bad value fails a whole call, and halving ends with it on its own.
    pub fn halve(&mut self, mut batch: Vec<T>) {
        self.stack.push(batch.split_off(batch.len() / 2));
        self.stack.push(batch);
    }
}

/// Whether the data is at fault, and not the server, the schema or our rights.
pub fn is_refusal(error: &Error) -> bool {
    const CLASSES: [&str; 5] = ["22", "23", "54", "P0", "XX"];
    let is_in_class = |code: &str| CLASSES.iter().any(|class| code.starts_with(class));
    error.sqlstate().is_some_and(is_in_class)
}

/// Refuses a name that the database would.
pub fn check_name(name: &str, what: &str) -> Result<()> {
    const LONGEST: usize = 1000;
    if name.is_empty() || name.len() > LONGEST || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{what} must have 1 to 1,000 bytes, none of them NUL"
        )));
    }
    Ok(())
}

pub fn only(rows: &[Row]) -> Result<&Row> {
    let none = || Error::new(ErrorKind::Conversion, "the database's answer has no row");
    rows.last().ok_or_else(none)
}

pub type DriverError = Box<dyn std::error::Error + Sync + Send>;

/// In the binary format, a `jsonb` value is this byte and then its text.
const JSONB_VERSION: u8 = 1;

pub fn write_jsonb(pieces: &[&str], out: &mut BytesMut) -> IsNull {
    out.extend_from_slice(&[JSONB_VERSION]);
    for piece in pieces {
        out.extend_from_slice(piece.as_bytes());
    }
    IsNull::No
}

/// The text of a `jsonb` value, neither parsed nor copied.
#[derive(Debug)]
pub struct JsonText<'a>(pub &'a str);

impl<'a> FromSql<'a> for JsonText<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, DriverError> {
        let text = raw
            .strip_prefix(&[JSONB_VERSION])
            .ok_or("an unknown version of jsonb")?;
        Ok(Self(std::str::from_utf8(text)?))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB
    }
}

impl ToSql for JsonText<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, DriverError> {
        Ok(write_jsonb(&[self.0], out))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB
    }

    to_sql_checked!();
}

impl<'a> JsonText<'a> {
    pub fn parse<T: serde::Deserialize<'a>>(&self, what: &str) -> Result<T> {
        serde_json::from_str(self.0).map_err(|cause| {
            Error::new(
                ErrorKind::Conversion,
                format!("could not decode {what}: {cause}"),
            )
        })
    }
}

/// A number of seconds from the database, at most a day, so that it can be added to any time.
pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(86_400.0)).unwrap_or_default()
}
