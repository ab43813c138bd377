//! Helpers for your own tests. They use a real database, so give each test one of its own, as
//! `#[sqlx::test]` does. They panic where a test should fail, and work while tokio's time is paused.
//!
//! A [schema](crate::ClientBuilder::schema) for each test will do only if every enqueue goes through
//! its [`Client`] or [`Target::in_schema`].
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

mod time;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio_postgres::types::Type;

use self::time::in_real_time;
use crate::admin::JobRecord;
use crate::target::HAS_ASSUMED_SCHEMA;
use crate::worker::{Output, executor};
use crate::{Client, Failure, Job, NewJob, Result, Schema, Target, Worker};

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
    /// It waits for the signal of this name, or for several of which this is one.
    Waiting(String),
    /// No handler takes the job's kind.
    UnknownKind,
    /// It waits for the children of the call of this name.
    Calling(String),
}

impl Outcome {
    fn of(ending: Result<&Output, &Failure>) -> Option<Self> {
        let failure = match ending {
            Ok(output) => {
                return Some(Self::Completed(
                    serde_json::from_str(output.json()).unwrap_or_default(),
                ));
            }
            Err(failure) => failure,
        };
        Some(match failure.outcome().clone() {
            executor::Outcome::Failed {
                error, fatal: true, ..
            } => Self::Fatal(error),
            executor::Outcome::Failed { error, .. } | executor::Outcome::Crashed { error, .. } => {
                Self::Failed(error)
            }
            executor::Outcome::Cancelled { error } => Self::Cancelled(error),
            executor::Outcome::Snoozed { delay, .. } => Self::Snoozed(delay),
            executor::Outcome::Waiting {
                mut signals,
                mut calls,
                ..
            } => match signals.is_empty() {
                true => Self::Calling(calls.remove(0)),
                false => Self::Waiting(signals.remove(0)),
            },
            executor::Outcome::UnknownKind { .. } => Self::UnknownKind,
            executor::Outcome::Released | executor::Outcome::Completed { .. } => return None,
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
    let (db, kind, args) = (db.clone(), kind.to_owned(), args.map(str::to_owned));
    in_real_time(Box::pin(async move {
        or_fail(refuse_strays(&db, &kind).await);
        or_fail(
            db.records(LIVE, &[(&kind, Type::TEXT), (&args, Type::TEXT)])
                .await,
        )
    }))
    .await
}

/// A connection of the application's own enqueues to the environment's schema, whichever the test
/// looks at. An assertion that no job was enqueued would then hold whatever the code did.
async fn refuse_strays(db: &Client, kind: &str) -> Result<()> {
    let assumed = Schema::from_env()?;
    if assumed == *db.schema() || !HAS_ASSUMED_SCHEMA.load(Relaxed) {
        return Ok(());
    }
    let connection = db.connection().await?;
    let jobs = format!("{}.jobs", assumed.quoted());
    let exists = "SELECT pg_catalog.to_regclass($1) IS NOT NULL";
    if !connection
        .query_one(exists, &[(&jobs, Type::TEXT)])
        .await?
        .try_get(0)?
    {
        return Ok(());
    }
    // Jobs that are older than the test's schema are not the test's.
    let sql = format!(
        "SELECT EXISTS (SELECT FROM {jobs} WHERE kind = $1 \
                        AND enqueued_at >= (SELECT min(applied_at) FROM pgrondo.version))"
    );
    let has_strays: bool = connection
        .query_one(&sql, &[(&kind, Type::TEXT)])
        .await?
        .try_get(0)?;
    assert!(
        !has_strays,
        "a {kind:?} job went to the schema {assumed}, and this test looks at {}: give each test a \
         database of its own, or enqueue on `tx.in_schema(db.schema())`",
        db.schema()
    );
    Ok(())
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

/// If it `skips`, it goes on for as long as jobs are due later.
async fn run_until_empty(worker: Worker, skips: bool) {
    /// A job may sleep in a loop for good.
    const MOST_SKIPS: usize = 1000;
    let (clients, control) = (worker.clients(), worker.control());
    // A test should fail on a missing database, not wait for one.
    for db in &clients {
        or_fail(db.check_schema().await);
    }
    let emptied = async {
        for _ in 0..MOST_SKIPS {
            control.emptied().await;
            let queues = control.status().queues.into_iter().map(|queue| queue.name);
            let queues: Vec<_> = queues.collect();
            if !skips || !or_fail(time::skip_to_next(&clients, &queues).await) {
                return;
            }
        }
        panic!("jobs still wait after {MOST_SKIPS} skips; use testing::skip and testing::drain");
    };
    or_fail(
        worker
            .upkeep(false)
            .hurry_chunks()
            .run_until(emptied.boxed())
            .await,
    );
}

async fn count(worker: Worker, skips: bool) -> Drained {
    let drained = Arc::new(Mutex::new(Drained::default()));
    let counts = Arc::clone(&drained);
    let worker = worker.on_attempt_end(move |_, ending| {
        let mut counts = counts.lock().unwrap();
        match Outcome::of(ending) {
            Some(Outcome::Completed(_)) => counts.completed += 1,
            Some(Outcome::Failed(error) | Outcome::Fatal(error)) => counts.errors.push(error),
            Some(_) => counts.other += 1,
            None => {}
        }
    });
    in_real_time(run_until_empty(worker, skips).boxed()).await;
    std::mem::take(&mut drained.lock().unwrap())
}

/// Runs every job that is ready in the worker's queues, and those that they make ready. Jobs that
/// are due later, such as retries, are left: see [`skip`] and [`fast_forward`].
pub async fn drain(worker: Worker) -> Drained {
    count(worker, false).await
}

/// Like [`drain`], and then [skips](skip) to the next delay, sleep, snooze or retry, again and
/// again. It leaves jobs that wait for a signal, for the test to send that or to skip the timeout.
pub async fn fast_forward(worker: Worker) -> Drained {
    count(worker, true).await
}

/// Has this much time pass for every job's delay, sleep, snooze, retry and timeout of a wait. It
/// runs no job, and leaves schedules, rate limits and `expires_at` to the real clock.
pub async fn skip(db: &Client, time: Duration) {
    let db = db.clone();
    or_fail(in_real_time(async move { time::skip(&db, time).await }.boxed()).await);
}

/// Runs one attempt of one job now, with the worker's handler, middleware and state. The job goes
/// to a queue of its own, so no other job runs, and is cancelled afterwards if it has not ended.
pub async fn run(worker: Worker, job: impl Into<NewJob>) -> Outcome {
    in_real_time(run_one(worker, job.into()).boxed()).await
}

async fn run_one(worker: Worker, job: NewJob) -> Outcome {
    let (db, control) = (worker.clients().into_iter().next(), worker.control());
    let db = db.expect("the worker has a database");
    let queue = format!("test-{}", control.id());
    let job = job.queue(&queue).delay(Duration::ZERO);
    let id = or_fail(job.enqueue(&db).await).id;
    let (sender, outcomes) = std::sync::mpsc::channel();
    let worker = worker.only_queue(&queue).on_attempt_end(move |_, ending| {
        if let Some(outcome) = Outcome::of(ending) {
            control.shutdown();
            drop(sender.send(outcome));
        }
    });
    run_until_empty(worker, false).await;
    let Ok(outcome) = outcomes.try_recv() else {
        let why = or_fail(db.explain(id).await).map(|why| why.detail);
        panic!("the job did not start: {}", why.unwrap_or_default());
    };
    or_fail(db.cancel(id).await);
    outcome
}
