//! Retention, the ring of segments, and upkeep.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::Result;

/// One setting of the installation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setting {
    /// `retention`, `dead_retention`, `reclaim`, `snapshot_grace`, `notify`, or `held_until` during
    /// a hold.
    pub name: String,
    pub value: String,
}

/// One segment of the ring.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Segment {
    pub segment: u32,
    /// `free`, `open`, `sealed`, `retired` or `overflow`.
    pub state: String,
    /// `None` while the segment is locked for pruning.
    pub bytes: Option<u64>,
    pub first_id: Option<i64>,
    pub last_id: Option<i64>,
    pub opened_at: Option<Timestamp>,
    pub sealed_at: Option<Timestamp>,
    pub retired_at: Option<Timestamp>,
    /// Prune attempts that emptied it.
    pub pruned: u64,
    /// Prune attempts that met a lock.
    pub blocked: u64,
    /// Prune attempts that found it in use again.
    pub revived: u64,
    pub last_outcome: Option<String>,
    pub last_attempt_at: Option<Timestamp>,
    pub blocker_pid: Option<i32>,
    pub blocker_application: Option<String>,
    pub blocker_query: Option<String>,
    pub blocker_since: Option<Timestamp>,
}

/// A sequence that was behind the data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaggingSequence {
    pub sequence: String,
    pub was: i64,
    pub now: i64,
}

/// Storage and upkeep.
impl Client {
    /// The installation's settings.
    pub async fn config(&self) -> Result<Vec<Setting>> {
        self.records("SELECT * FROM pgrondo.config", &[]).await
    }

    /// Sets `retention`, `dead_retention`, `reclaim`, `snapshot_grace` or `notify`.
    pub async fn configure(&self, name: &str, value: &str) -> Result<()> {
        let sql = "SELECT pgrondo.configure($1, $2)";
        self.perform(sql, &[(&name, Type::TEXT), (&value, Type::TEXT)])
            .await
    }

    /// The ring, by segment number.
    pub async fn segments(&self) -> Result<Vec<Segment>> {
        let sql = "SELECT * FROM pgrondo.segments ORDER BY segment";
        self.records(sql, &[]).await
    }

    /// Stops the removal of history, for a time or until it is released.
    pub async fn hold_upkeep(&self, duration: Option<Duration>) -> Result<()> {
        let seconds = duration.map(|duration| format!("{:.6}s", duration.as_secs_f64()));
        self.perform("SELECT pgrondo.hold_upkeep($1)", &[(&seconds, Type::TEXT)])
            .await
    }

    /// Ends a hold.
    pub async fn release_upkeep(&self) -> Result<()> {
        self.perform("SELECT pgrondo.release_upkeep()", &[]).await
    }

    /// Does all upkeep that is due: rescue, schedules and storage. Workers do this by themselves.
    pub async fn maintain(&self) -> Result<()> {
        // The procedure commits, so it must not get the transaction that a session may add.
        let connection = self.checked_connection().await?;
        let sql = self.schema().sql("CALL pgrondo.maintain()");
        Ok(connection.driver().batch_execute(&sql).await?)
    }

    /// Finds the sequences that lag behind the data, as after logical replication, and moves them
    /// on unless this is a dry run.
    pub async fn repair_sequences(&self, dry_run: bool) -> Result<Vec<LaggingSequence>> {
        let sql = "SELECT * FROM pgrondo.repair_sequences($1)";
        self.records(sql, &[(&dry_run, Type::BOOL)]).await
    }

    /// Lets a database role act as a `producer`, `worker`, `reader` or `operator`.
    pub async fn grant_access(&self, role: &str, access: &str) -> Result<()> {
        let sql = "SELECT pgrondo.grant_access($1::name, $2)";
        self.perform(sql, &[(&role, Type::TEXT), (&access, Type::TEXT)])
            .await
    }
}
