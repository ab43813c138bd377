//! Helpers for your own tests. They use a real database, so give each test a
//! [schema](crate::ClientBuilder::schema) or a database of its own. They panic where a test
//! should fail.
//!
//! ```no_run
//! use pgrondo::testing::{self, Outcome};
//! # use pgrondo::{Client, Job, Worker};
//! # #[derive(serde::Serialize, serde::Deserialize)]
//! # struct Greet { name: String }
//! # impl Job for Greet { const KIND: &str = "greet"; }
//! # async fn sign_up(db: &Client, name: &str) {}
//! # fn worker(db: &Client) -> Worker { Worker::new(db.clone()) }
//! # async fn example(db: Client) {
//!
//! sign_up(&db, "Ada").await;
//! testing::assert_enqueued(&db, &Greet { name: "Ada".into() }).await;
//! assert_eq!(testing::drain(worker(&db)).await.completed, 1);
//!
//! let outcome = testing::run(worker(&db), Greet { name: "".into() }).await;
//! assert_eq!(outcome, Outcome::Fatal("the name is empty".into()));
//! # }
//! ```

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::admin::JobRecord;
use crate::worker::executor;
use crate::{Client, Job, NewJob, Result, Target, Worker};

const LIVE: &str = "SELECT * FROM pgrondo.jobs WHERE kind = $1 AND ($2 IS NULL OR args = $2::jsonb) \
                    AND state NOT IN ('completed', 'cancelled', 'dead') ORDER BY id";

/// How one attempt ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// With this result.
    Completed(serde_json::Value),
    /// With this error, by `?`, a panic or a timeout.
    Failed(String),
    /// By [`Failure::fatal`](crate::Failure::fatal).
    Fatal(String),
    /// By [`Failure::cancel`](crate::Failure::cancel).
    Cancelled(String),
    /// By a snooze or a durable sleep.
    Snoozed(Duration),
    /// It waits for the signal of this name.
    Waiting(String),
    /// No handler takes the job's kind.
    UnknownKind,
}

impl Outcome {
    fn of(outcome: &executor::Outcome) -> Option<Self> {
        Some(match outcome.clone() {
            executor::Outcome::Completed { result } => {
                let result = result.and_then(|json| serde_json::from_str(json.get()).ok());
                Self::Completed(result.unwrap_or_default())
            }
            executor::Outcome::Failed {
                error, fatal: true, ..
            } => Self::Fatal(error),
            executor::Outcome::Failed { error, .. } | executor::Outcome::Crashed { error, .. } => {
                Self::Failed(error)
            }
            executor::Outcome::Cancelled { error } => Self::Cancelled(error),
            executor::Outcome::Snoozed { delay, .. } => Self::Snoozed(delay),
            executor::Outcome::Waiting { mut signals, .. } => Self::Waiting(signals.remove(0)),
            executor::Outcome::UnknownKind { .. } => Self::UnknownKind,
            executor::Outcome::Released => return None,
        })
    }
}

/// What [`drain`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// How many jobs completed.
    pub completed: usize,
    /// The error of each attempt that failed.
    pub errors: Vec<String>,
    /// How many attempts ended in any other way, such as a snooze.
    pub other: usize,
}

fn or_fail<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| panic!("{error}"))
}

async fn live(db: &Client, kind: &str, args: Option<&str>) -> Vec<JobRecord> {
    or_fail(
        db.records(LIVE, &[(&kind, Type::TEXT), (&args, Type::TEXT)])
            .await,
    )
}

fn args(job: &JobRecord) -> &str {
    job.args.as_ref().map_or("null", |args| args.get())
}

/// The jobs of one type that have not ended, oldest first.
pub async fn enqueued<J: Job>(db: &Client) -> Vec<J> {
    let decode = |job: &JobRecord| {
        serde_json::from_str(args(job))
            .unwrap_or_else(|cause| panic!("the args of job {} do not decode: {cause}", job.id))
    };
    live(db, J::KIND, None).await.iter().map(decode).collect()
}

/// Asserts that a job with just these args is enqueued and has not ended. Returns the oldest such,
/// so that its queue and options can be checked.
pub async fn assert_enqueued<J: Job>(db: &Client, job: &J) -> JobRecord {
    let job = NewJob::of(job);
    let wanted = or_fail(job.args());
    if let Some(found) = live(db, J::KIND, Some(wanted)).await.into_iter().next() {
        return found;
    }
    let others = live(db, J::KIND, None).await;
    let shown: Vec<_> = others.iter().take(10).map(args).collect();
    panic!(
        "no {:?} job with the args {wanted} is enqueued; {} of that kind are: [{}]",
        J::KIND,
        others.len(),
        shown.join(", ")
    );
}

/// Asserts that no job of this type is enqueued, other than those that have ended.
pub async fn assert_none_enqueued<J: Job>(db: &Client) {
    if let Some(job) = live(db, J::KIND, None).await.first() {
        panic!(
            "the {:?} job {} is enqueued, with the args {}",
            J::KIND,
            job.id,
            args(job)
        );
    }
}

/// Runs the worker to its end. A test should fail on a missing database, not wait for one.
async fn run_until_empty(worker: Worker) {
    or_fail(worker.client().check_schema().await);
    or_fail(
        worker
            .upkeep(false)
            .until_empty()
            .run_until(pending::<()>())
            .await,
    );
}

/// Runs every job that is ready in the worker's queues, and those that they make ready. Jobs that
/// are due later, such as retries, are left: bring one forward with [`Client::retry`].
pub async fn drain(worker: Worker) -> Drained {
    let drained = Arc::new(Mutex::new(Drained::default()));
    let counts = Arc::clone(&drained);
    run_until_empty(worker.observe(move |outcome| {
        let mut counts = counts.lock().unwrap();
        match Outcome::of(outcome) {
            Some(Outcome::Completed(_)) => counts.completed += 1,
            Some(Outcome::Failed(error) | Outcome::Fatal(error)) => counts.errors.push(error),
            Some(_) => counts.other += 1,
            None => {}
        }
    }))
    .await;
    std::mem::take(&mut drained.lock().unwrap())
}

/// Runs one attempt of one job now, with the worker's handler, middleware and state. The job goes
/// to a queue of its own, so no other job runs, and is cancelled afterwards if it has not ended.
pub async fn run(worker: Worker, job: impl Into<NewJob>) -> Outcome {
    let (db, control) = (worker.client().clone(), worker.control());
    let queue = format!("test-{}", control.id());
    let job = job.into().queue(&queue).delay(Duration::ZERO);
    let id = or_fail(job.enqueue(&db).await).id;
    for served in control.status().queues {
        control.drop_queue(&served.name);
    }
    let (sender, outcomes) = std::sync::mpsc::channel();
    run_until_empty(worker.queue(queue).observe(move |outcome| {
        if let Some(outcome) = Outcome::of(outcome) {
            control.shutdown();
            drop(sender.send(outcome));
        }
    }))
    .await;
    let Ok(outcome) = outcomes.try_recv() else {
        let why = or_fail(db.explain(id).await).map(|why| why.detail);
        panic!("the job did not start: {}", why.unwrap_or_default());
    };
    or_fail(db.cancel(id).await);
    outcome
}
