//! What a job's feed holds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result};

/// One entry of a job's feed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedEntry {
    /// Its number, from 1 and with no gaps.
    pub seq: i64,
    /// When it was stored.
    pub at: Timestamp,
    /// `emit`, `log` or `output`; `omitted` in place of an entry that was too large; or `truncated`
    /// at the end of a full feed.
    #[serde(rename = "type")]
    pub kind: String,
    /// As JSON text.
    pub value: Box<RawValue>,
}

impl FeedEntry {
    /// Decodes its value.
    pub fn value<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.value.get()).map_err(|cause| {
            let message = format!("could not decode entry {} of the feed: {cause}", self.seq);
            Error::new(ErrorKind::Conversion, message)
        })
    }
}
