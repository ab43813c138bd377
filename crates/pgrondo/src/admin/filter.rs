//! Finding jobs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::{JobRecord, JobState, decode};
use crate::client::Client;
use crate::error::Result;
use crate::json;

macro_rules! filter {
    ($($(#[$doc:meta])* $name:ident($given:ty): $kept:ty,)+) => {
        /// Which jobs to list or change: those that meet every condition that is set.
        ///
        /// ```
        /// use pgrondo::admin::{Filter, JobState};
        ///
        /// let filter = Filter::new().queue("mail").state(JobState::Dead).error("timed out");
        /// ```
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        #[must_use]
        pub struct Filter {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$kept>,)+
        }

        impl Filter {
            $($(#[$doc])* pub fn $name(mut self, $name: $given) -> Self {
                self.$name = Some($name.into());
                self
            })+
        }
    };
}

filter! {
    /// In this queue.
    queue(impl Into<String>): String,
    /// Of this kind.
    kind(impl Into<String>): String,
    /// With this key.
    key(impl Into<String>): String,
    /// With this unique key.
    unique_key(impl Into<String>): String,
    /// In this state.
    state(JobState): JobState,
    /// In this batch.
    batch(i64): i64,
    /// Enqueued since this time.
    since(Timestamp): Timestamp,
    /// Enqueued until this time.
    until(Timestamp): Timestamp,
    /// With this text in the error, whatever its case.
    error(impl Into<String>): String,
    /// With this text in the kind, key, args or error, whatever its case. Between its words, any
    /// run of spaces, quotes, colons and commas matches any other.
    search(impl Into<String>): String,
    /// Dead of this [cause](DeadCause::cause).
    cause(impl Into<String>): String,
    /// With an attempt that failed, whatever has become of them since; or with none.
    failed(bool): bool,
    /// Among these ids.
    ids(impl Into<Vec<i64>>): Vec<i64>,
    /// With an id below this one. Pass a page's [`next`](JobPage::next).
    before(i64): i64,
    /// The size of a page: 50 by default, and at most 1,000.
    limit(u32): u32,
}

impl Filter {
    /// A filter that every job meets.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn to_json(&self) -> Result<String> {
        json::encode(self, "the filter")
    }
}

/// Jobs, newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobPage {
    pub jobs: Vec<JobRecord>,
    /// The following page's [`Filter::before`]. A search can give an empty page that has one.
    pub next: Option<i64>,
}

/// Dead jobs of one queue and kind that failed in the same way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadCause {
    /// The error's telling line, with its ids and numbers taken out.
    pub cause: String,
    pub queue: String,
    pub kind: String,
    pub jobs: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    pub example_id: i64,
    pub example_error: Option<String>,
}

/// Finding jobs.
impl Client {
    /// One page of the jobs that meet a filter. One call does a bounded amount of work.
    pub async fn list_jobs(&self, filter: &Filter) -> Result<JobPage> {
        let sql = "SELECT pgrondo.list_jobs($1::jsonb)::text";
        let page: String = self.value(sql, &[(&filter.to_json()?, Type::TEXT)]).await?;
        decode(&page)
    }

    /// The dead jobs that meet a filter, grouped by cause, largest group first.
    pub async fn dead_causes(&self, filter: &Filter) -> Result<Vec<DeadCause>> {
        let sql = "SELECT * FROM pgrondo.dead_causes($1::jsonb)";
        self.records(sql, &[(&filter.to_json()?, Type::TEXT)]).await
    }
}
