//! Awaiting results.
//!
//! All waiters of a client share one task, which borrows a connection only while it asks. Each job
//! has a back-off of its own, so new waiters are answered quickly and many old ones cost little.
//! The task ends with its last waiter.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::types::Type;

use crate::admin::{JobState, RawJson};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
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

/// A row of SQL's `results`.
#[derive(Clone, Deserialize)]
struct Ended {
    id: i64,
    state: Option<JobState>,
    result: Option<RawJson>,
    error: Option<String>,
}

impl Ended {
    fn into_result<T: DeserializeOwned>(self) -> Result<T, ResultError> {
        let Self { id, error, .. } = self;
        match self.state {
            None => Err(ResultError::Unknown { id }),
            Some(JobState::Completed) => {
                let text = self.result.as_ref().map_or("null", |result| result.get());
                serde_json::from_str(text).map_err(|error| {
                    let message = format!("the result of job {id} could not be read: {error}");
                    Error::new(ErrorKind::Conversion, message).into()
                })
            }
            Some(JobState::Dead) => Err(ResultError::Dead { id, error }),
            Some(_) => Err(ResultError::Cancelled { id, error }),
        }
    }
}

/// Awaiting results.
impl Client {
    /// Waits for a job to end, and returns what its handler returned. Ask for a [`RawJson`] to get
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
        let (sender, receiver) = oneshot::channel();
        let mut state = self.waiters().lock();
        let watch = state.watches.entry(id).or_insert_with(|| Watch {
            senders: Vec::new(),
            due: Instant::now(),
            pause: SHORTEST_PAUSE,
        });
        watch.senders.push(sender);
        let was_polling = std::mem::replace(&mut state.polling, true);
        drop(state);
        if was_polling {
            self.waiters().added.notify_one();
        } else {
            tokio::spawn(Poller(Some(self.clone())).run());
        }
        receiver
    }
}

/// Who waits for which job.
#[derive(Default)]
pub(crate) struct Waiters {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    watches: HashMap<i64, Watch>,
    polling: bool,
}

struct Watch {
    senders: Vec<oneshot::Sender<Result<Ended>>>,
    due: Instant,
    pause: Duration,
}

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The ids to ask about now and when to ask next, or `None` once nobody waits.
    fn take_due(&self) -> Option<(Vec<i64>, Instant)> {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut state = self.lock();
        state.watches.retain(|id, watch| {
            watch.senders.retain(|sender| !sender.is_closed());
            // What is nearly due comes along, so that waiters fall into step and share queries.
            if !watch.senders.is_empty() && watch.due <= now + watch.pause / 2 {
                due.push(*id);
                watch.pause = LONGEST_PAUSE.min(watch.pause * 3 / 2);
                watch.due = now + watch.pause;
            }
            !watch.senders.is_empty()
        });
        let next = state.watches.values().map(|watch| watch.due).min();
        // Under the same lock as the count, or a waiter could join a task that is about to end.
        state.polling = next.is_some();
        Some((due, next?))
    }

    fn answer(&self, id: i64, answer: &Result<Ended>) {
        let watch = self.lock().watches.remove(&id);
        for sender in watch.into_iter().flat_map(|watch| watch.senders) {
            let _ = sender.send(answer.clone());
        }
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
            let orphans = std::mem::take(&mut *client.waiters().lock());
            drop(orphans);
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
