//! Saving and operating schedules.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::RawJson;
use crate::client::Client;
use crate::error::Result;
use crate::schedule::{Missed, Overlap, Schedule};
use crate::words::or_unknown;

/// A saved [`Schedule`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleRecord {
    pub name: String,
    pub spec: String,
    pub timezone: String,
    pub kind: String,
    pub args: RawJson,
    pub queue: String,
    /// The options that each job is enqueued with.
    pub options: RawJson,
    #[serde(deserialize_with = "or_unknown")]
    pub missed: Missed,
    #[serde(deserialize_with = "or_unknown")]
    pub overlap: Overlap,
    pub paused: bool,
    /// `None` while it is paused.
    pub next_at: Option<Timestamp>,
    /// The instant of its latest job.
    pub last_at: Option<Timestamp>,
    pub last_job: Option<i64>,
    /// Why it could not enqueue, for as long as it cannot.
    pub error: Option<String>,
    /// The seconds within which its jobs' starts are spread.
    pub jitter: Option<f64>,
    /// The app that declares it. `None` if it was made at run time.
    pub app: Option<String>,
}

/// What came of [`Client::run_schedule_once`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleRun {
    /// The schedule's latest job.
    pub id: Option<i64>,
    /// `enqueued`; `duplicate` if a job already held its unique key; or `overtaken`.
    pub outcome: String,
}

/// Schedules.
impl Client {
    /// Every schedule, by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        let sql = "SELECT * FROM pgrondo.schedules ORDER BY name";
        self.records(sql, &[]).await
    }

    /// Creates a schedule, or changes the one of that name. False if it was saved just so already,
    /// so every process can call this as it starts. A paused schedule stays paused.
    pub async fn set_schedule(&self, schedule: &Schedule) -> Result<bool> {
        let sql = "SELECT pgrondo.set_schedule($1, $2, $3, $4::jsonb, $5, $6::jsonb)";
        let arguments = schedule.arguments()?;
        let params = arguments.each_ref().map(|text| (text as _, Type::TEXT));
        self.value(sql, &params).await
    }

    /// Removes a schedule, and leaves its jobs. False if there is none of that name.
    pub async fn remove_schedule(&self, name: &str) -> Result<bool> {
        let sql = "SELECT pgrondo.remove_schedule($1)";
        self.value(sql, &[(&name, Type::TEXT)]).await
    }

    /// Stops a schedule. False if it was paused already, and an error if it is unknown.
    pub async fn pause_schedule(&self, name: &str) -> Result<bool> {
        let sql = "SELECT pgrondo.pause_schedule($1)";
        self.value(sql, &[(&name, Type::TEXT)]).await
    }

    /// Restarts a schedule at its next instant. False if it was not paused, and an error if it is
    /// unknown.
    pub async fn resume_schedule(&self, name: &str) -> Result<bool> {
        let sql = "SELECT pgrondo.resume_schedule($1)";
        self.value(sql, &[(&name, Type::TEXT)]).await
    }

    /// Enqueues a schedule's job now, even while it is paused, and returns the job's id.
    pub async fn run_schedule(&self, name: &str) -> Result<i64> {
        let sql = "SELECT pgrondo.run_schedule($1)";
        self.value(sql, &[(&name, Type::TEXT)]).await
    }

    /// As [`run_schedule`](Self::run_schedule), but safe to repeat: it is `overtaken`, and does
    /// nothing, unless the schedule's latest job is still `last_job`. Pass 0 if it has had none.
    pub async fn run_schedule_once(
        &self,
        name: &str,
        last_job: Option<i64>,
    ) -> Result<ScheduleRun> {
        let sql = "SELECT row_to_json(pgrondo.run_schedule_once($1, $2))::text";
        let params = [(&name as _, Type::TEXT), (&last_job as _, Type::INT8)];
        super::decode(&self.value::<String>(sql, &params).await?)
    }

    /// The first `count` instants of a spec after a time, which defaults to now. It saves nothing.
    pub async fn next_instants(
        &self,
        spec: &str,
        timezone: &str,
        count: u32,
        after: Option<Timestamp>,
    ) -> Result<Vec<Timestamp>> {
        let sql = "SELECT ARRAY(SELECT pgrondo.next_instants($1, $2, $3, coalesce($4, now())))";
        let count = i32::try_from(count).unwrap_or(i32::MAX);
        let params = [
            (&spec as _, Type::TEXT),
            (&timezone as _, Type::TEXT),
            (&count as _, Type::INT4),
            (&after as _, Type::TIMESTAMPTZ),
        ];
        self.value(sql, &params).await
    }
}
