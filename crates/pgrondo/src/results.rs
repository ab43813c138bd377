//! Awaiting results.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::polling::Poll;
use crate::waiters::{Ended, Waiters};

/// Why [`Client::result`] has no result to give.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ResultError {
    /// The time ran out. The job carries on.
    #[error("job {id} has not ended yet")]
    TimedOut { id: i64 },
    /// The job failed for good.
    #[error("job {id} is dead{}", after_colon(error))]
    Dead { id: i64, error: Option<String> },
    /// The job was cancelled, or it expired.
    #[error("job {id} was cancelled{}", after_colon(error))]
    Cancelled { id: i64, error: Option<String> },
    /// There is no such job to be seen.
    #[error("job {id} is unknown: its transaction has not committed, or its history is gone")]
    Unknown { id: i64 },
    /// The database could not be asked, or the result is not of the type that was asked for.
    #[error(transparent)]
    Other(#[from] Error),
}

pub(crate) fn after_colon(error: &Option<String>) -> String {
    error.iter().map(|error| format!(": {error}")).collect()
}

impl Ended {
    fn into_result<T: DeserializeOwned>(self) -> Result<T, ResultError> {
        let Self { id, error, .. } = self;
        match self.state.as_deref() {
            None => Err(ResultError::Unknown { id }),
            Some("completed") => {
                let text = self.result.as_ref().map_or("null", |result| result.get());
                serde_json::from_str(text).map_err(|error| {
                    let message = format!("the result of job {id} could not be read: {error}");
                    Error::new(ErrorKind::Conversion, message).into()
                })
            }
            Some("dead") => Err(ResultError::Dead { id, error }),
            Some("cancelled") => Err(ResultError::Cancelled { id, error }),
            // An ending of a newer schema.
            Some(state) => {
                let message = format!("job {id} ended {state}{}", after_colon(&error));
                Err(Error::new(ErrorKind::Conversion, message).into())
            }
        }
    }
}

/// Awaiting results.
impl Client {
    /// Waits for a job to end, and returns what its handler returned. Ask for a [`RawJson`](crate::admin::RawJson) to get
    /// it as it is stored.
    ///
    /// The wait outlasts retries of the job and outages of the database. Any number of waiters share
    /// one polling task, and none holds a connection. Commit the job's transaction first. With a
    /// `patience` of zero, it looks once.
    ///
    /// ```no_run
    /// # async fn example(db: pgrondo::Client) -> Result<(), pgrondo::ResultError> {
    /// let job = pgrondo::NewJob::new("add", &[2, 3]).enqueue(&db).await?;
    /// let sum: i64 = db.result(job.id, std::time::Duration::from_secs(30)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn result<T: DeserializeOwned>(
        &self,
        id: i64,
        patience: Duration,
    ) -> Result<T, ResultError> {
        if patience.is_zero() {
            let ended = Results::ask(self, &[id]).await?.pop();
            return ended.ok_or(ResultError::TimedOut { id })?.1.into_result();
        }
        match timeout(patience, Results::wait(self, id)).await {
            Ok(ended) => ended?.into_result(),
            Err(_) => Err(ResultError::TimedOut { id }),
        }
    }
}

struct Results;

impl Poll for Results {
    type Key = i64;
    type Answer = Ended;

    const KEYS_PER_QUERY: usize = 5_000;

    fn waiters(client: &Client) -> &Waiters<i64, Ended> {
        &client.waiters().results
    }

    async fn ask(client: &Client, ids: &[i64]) -> Result<Vec<(i64, Ended)>> {
        const SQL: &str = "SELECT * FROM pgrondo.results($1)";
        let rows: Vec<Ended> = client.records(SQL, &[(&ids, Type::INT8_ARRAY)]).await?;
        Ok(rows.into_iter().map(|row| (row.id, row)).collect())
    }
}
