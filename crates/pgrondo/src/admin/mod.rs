//! What [`Client`]'s methods for reading and operating the queue take and return.
//!
//! Methods and fields are named as the SQL functions, views and columns behind them are. Every type
//! that is returned serialises to JSON under those names. Args, results and other JSON of your own
//! stay raw text, so that no number is rounded.

mod batches;
mod change;
mod filter;
mod inspection;
mod jobs;
mod kinds;
mod queues;
mod schedules;
mod storage;
mod topics;

use serde::de::DeserializeOwned;
use tokio_postgres::types::FromSqlOwned;

pub use batches::{BatchRecord, BatchState};
pub use change::{Action, Change, Changed};
pub use filter::{DeadCause, Filter, JobPage};
pub use inspection::{
    BacklogChange, HeldKey, JobDetails, LostWorker, Sample, SampledJob, WorkerJob,
};
pub use jobs::{Attempt, CalledJob, Explanation, JobRecord, JobState, Progress, Relative, Step};
pub use kinds::{Figures, KindFigures, Period, UnknownKind};
pub use queues::{Demand, Minute, QueueRecord, QueueSettings, RateLimit, Tally, WorkerRecord};
pub use schedules::{ScheduleRecord, ScheduleRun};
pub use storage::{LaggingSequence, Segment, Setting};
pub use topics::SubscriptionRecord;

use crate::client::Client;
use crate::db::{Connection, Params};
use crate::error::{Error, ErrorKind, Result};

/// JSON text, exactly as the database holds it.
pub type RawJson = Box<serde_json::value::RawValue>;

impl Client {
    async fn checked_connection(&self) -> Result<Connection> {
        self.check_schema_once().await?;
        self.connection().await
    }

    /// Reads rows by way of JSON, so that a column which a newer schema adds does no harm.
    pub(crate) async fn records<T: DeserializeOwned>(
        &self,
        query: &str,
        params: &Params<'_>,
    ) -> Result<Vec<T>> {
        let sql = format!("SELECT row_to_json(found)::text FROM ({query}) AS found");
        let rows = self.checked_connection().await?.query(&sql, params).await?;
        rows.iter().map(|row| decode(row.try_get(0)?)).collect()
    }

    async fn record<T: DeserializeOwned>(
        &self,
        query: &str,
        params: &Params<'_>,
    ) -> Result<Option<T>> {
        Ok(self.records(query, params).await?.pop())
    }

    async fn value<T: FromSqlOwned>(&self, sql: &str, params: &Params<'_>) -> Result<T> {
        let connection = self.checked_connection().await?;
        Ok(connection.query_one(sql, params).await?.try_get(0)?)
    }

    async fn perform(&self, sql: &str, params: &Params<'_>) -> Result<()> {
        let connection = self.checked_connection().await?;
        connection.execute(sql, params).await.map(drop)
    }
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let message = format!("the database's answer could not be read: {error}");
        Error::new(ErrorKind::Conversion, message)
    })
}
