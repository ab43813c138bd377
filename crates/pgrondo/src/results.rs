//! Awaiting results.
//!
//! All waiters of a client share one task, which borrows a connection only while it asks. Each job
//! has a back-off of its own, so new waiters are answered quickly and many old ones cost little.
//! The task ends with its last waiter.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::waiters::{Ended, SHORTEST_PAUSE};

const IDS_PER_QUERY: usize = 5_000;

/// A connection that has gone silent must not hold up every waiter for good.
const QUERY_PATIENCE: Duration = Duration::from_secs(30);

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

fn after_colon(error: &Option<String>) -> String {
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
    /// one polling task, and none holds a connection. Commit the job's transaction first.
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
        let ended = async {
            loop {
                // The sender is dropped only if the task's runtime, which may not be ours, ended.
                if let Ok(answer) = self.add_waiter(id).await {
                    return answer;
                }
            }
        };
        match timeout(patience, ended).await {
            Ok(ended) => ended?.into_result(),
            Err(_) => Err(ResultError::TimedOut { id }),
        }
    }

    fn add_waiter(&self, id: i64) -> oneshot::Receiver<Result<Ended>> {
        let (receiver, was_polling) = self.waiters().add(id);
        if was_polling {
            self.waiters().added.notify_one();
        } else {
            tokio::spawn(Poller(Some(self.clone())).run());
        }
        receiver
    }
}

/// Holds the client until it has ended in good order.
struct Poller(Option<Client>);

impl Poller {
    async fn run(mut self) {
        let Some(client) = &self.0 else { return };
        while let Some((due, next)) = client.waiters().take_due() {
            for ids in due.chunks(IDS_PER_QUERY) {
                ask(client, ids).await;
            }
            let breather = sleep(SHORTEST_PAUSE);
            let _ = timeout_at(next, client.waiters().added.notified()).await;
            breather.await;
        }
        self.0 = None;
    }
}

impl Drop for Poller {
    /// Its runtime has ended. Waiters on other runtimes wake, and one of them starts a new task.
    fn drop(&mut self) {
        if let Some(client) = &self.0 {
            client.waiters().clear();
        }
    }
}

async fn ask(client: &Client, ids: &[i64]) {
    const SQL: &str = "SELECT * FROM pgrondo.results($1)";
    let params = [(&ids as _, Type::INT8_ARRAY)];
    match timeout(QUERY_PATIENCE, client.records::<Ended>(SQL, &params)).await {
        Ok(Ok(rows)) => {
            for row in rows {
                client.waiters().answer(row.id, &Ok(row));
            }
        }
        Ok(Err(error)) if error.is_transient() => {
            tracing::debug!("results are waiting for the database: {error}");
        }
        Ok(Err(error)) => {
            let failure = Err(error);
            for id in ids {
                client.waiters().answer(*id, &failure);
            }
        }
        Err(_) => client.pool().discard_idle(),
    }
}
