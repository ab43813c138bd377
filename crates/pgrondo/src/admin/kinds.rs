//! Comparing the kinds of jobs.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::Result;
use crate::words::words;

words! {
    /// How far back a kind's figures go.
    Period, "a period" {
        /// The last 60 to 65 minutes.
        Hour = "hour",
        /// The last 24 to 25 hours.
        Day = "day",
    }
}

/// A kind's attempts in one period. Times are in seconds, to within a tenth of their size.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// Those that ended, also by a snooze, a wait or a cancel.
    pub attempts: u64,
    pub completed: u64,
    /// Those that failed, or whose process died.
    pub failed: u64,
    /// Attempts per minute.
    pub per_minute: f64,
    /// From when a job was due until it started.
    pub wait_p50: Option<f64>,
    pub wait_p95: Option<f64>,
    pub wait_p99: Option<f64>,
    /// From when it started until its attempt ended.
    pub run_p50: Option<f64>,
    pub run_p95: Option<f64>,
    pub run_p99: Option<f64>,
}

impl Figures {
    /// The share of the attempts that failed, if there were any.
    #[doc(hidden)]
    pub fn failure_share(&self) -> Option<f64> {
        (self.attempts > 0).then(|| self.failed as f64 / self.attempts as f64)
    }
}

/// A kind's figures, beside those of the period before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KindFigures {
    pub kind: String,
    #[serde(flatten)]
    pub latest: Figures,
    pub previous: Figures,
}

/// Jobs that the workers of their queue keep putting back, since none knows their kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnknownKind {
    pub queue: String,
    pub kind: String,
    pub jobs: u64,
    pub example_id: i64,
}

/// Kinds.
impl Client {
    /// Each kind that has run in this period or the one before, by name.
    pub async fn kind_figures(&self, period: Period) -> Result<Vec<KindFigures>> {
        let sql = "SELECT * FROM pgrondo.kind_figures($1)";
        self.records(sql, &[(&period.as_str(), Type::TEXT)]).await
    }

    /// The kinds that no worker knows, largest first. This reads every waiting job's ticket.
    pub async fn unknown_kinds(&self) -> Result<Vec<UnknownKind>> {
        self.records("SELECT * FROM pgrondo.unknown_kinds()", &[])
            .await
    }
}
