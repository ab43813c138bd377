//! A claimed job, and the name of its run.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;

/// One of the databases that a worker serves, by the order of their arrival. No id is used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// Names one run of a job. An id is not enough: other databases use the same ids, and a job may
/// come back under a new lease while its old run is still being stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId {
    pub source: SourceId,
    pub lease: i64,
    pub id: i64,
}

/// What the jobs of one claim have in common.
#[derive(Debug)]
pub struct Claim {
    pub source: SourceId,
    /// The name of the source, if it has one.
    pub database: Option<Arc<str>>,
    pub lease: i64,
    pub queue: Arc<str>,
    /// The queue's place in the core.
    pub queue_index: usize,
    /// The supervisor's pool that claimed.
    pub group: Option<Arc<str>>,
    pub sent: Instant,
    pub stop_grace: Duration,
}

#[derive(Debug, Default, Deserialize)]
struct Options {
    timeout: Option<f64>,
    meta: Option<Box<RawValue>>,
    key: Option<String>,
    batch: Option<i64>,
    max_attempts: Option<u32>,
    solo: Option<bool>,
}

/// A row of a claim's answer. JSON that is absent is empty.
#[derive(Debug, Default)]
pub struct Row<'a> {
    pub id: i64,
    pub kind: &'a str,
    pub args: &'a str,
    /// The size of the args, even if they are kept elsewhere.
    pub args_len: usize,
    pub options: &'a str,
    pub steps: &'a str,
    pub attempt: u32,
    pub priority: u8,
    pub enqueued_at: jiff::Timestamp,
    /// How long it had been due when it was claimed, by the database's clock.
    pub waited: Duration,
}

/// How the core holds a job: by a pointer, behind which its owner may keep more.
pub trait Handle: Deref<Target = Job> + Clone {}

impl<H: Deref<Target = Job> + Clone> Handle for H {}

/// What a claim said of one job.
#[derive(Debug)]
pub struct Job {
    pub id: i64,
    pub attempt: u32,
    pub priority: u8,
    pub enqueued_at: jiff::Timestamp,
    pub waited: Duration,
    pub claim: Arc<Claim>,
    /// The handler completes the job by itself, so its lease may be empty while it still runs.
    pub completes_itself: AtomicBool,
    options: Option<Box<Options>>,
    /// The kind, the args, the options and the steps, in one allocation.
    text: String,
    kind_end: usize,
    args_end: usize,
    options_end: usize,
    args_len: usize,
}

impl Job {
    const DEFAULT_MAX_ATTEMPTS: u32 = 20;

    pub fn new(claim: Arc<Claim>, row: &Row<'_>) -> Self {
        let options = (!row.options.is_empty()).then(|| {
            serde_json::from_str(row.options).unwrap_or_else(|error| {
                log!(WARN, job = row.id, "the job's options are ignored: {error}");
                Box::default()
            })
        });
        let args_end = row.kind.len() + row.args.len();
        Self {
            id: row.id,
            attempt: row.attempt,
            priority: row.priority,
            enqueued_at: row.enqueued_at,
            waited: row.waited,
            claim,
            completes_itself: AtomicBool::new(false),
            options,
            text: [row.kind, row.args, row.options, row.steps].concat(),
            kind_end: row.kind.len(),
            args_end,
            options_end: args_end + row.options.len(),
            args_len: row.args_len,
        }
    }

    pub fn run_id(&self) -> RunId {
        RunId {
            source: self.claim.source,
            lease: self.claim.lease,
            id: self.id,
        }
    }

    pub fn lease(&self) -> i64 {
        self.claim.lease
    }

    pub fn database(&self) -> Option<&str> {
        self.claim.database.as_deref()
    }

    pub fn group(&self) -> Option<&str> {
        self.claim.group.as_deref()
    }

    pub fn kind(&self) -> &str {
        &self.text[..self.kind_end]
    }

    /// The args as JSON text. It is empty if they count against a byte budget.
    pub fn args(&self) -> &str {
        &self.text[self.kind_end..self.args_end]
    }

    pub fn args_len(&self) -> usize {
        self.args_len
    }

    /// The options as JSON text.
    pub fn options(&self) -> Option<&str> {
        Some(&self.text[self.args_end..self.options_end]).filter(|json| !json.is_empty())
    }

    /// The results of earlier runs' steps as a JSON object, if they came with the claim.
    pub fn stored_steps(&self) -> Option<&str> {
        Some(&self.text[self.options_end..]).filter(|json| !json.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.text.len() - self.args().len() + self.args_len
    }

    pub fn timeout(&self) -> Option<Duration> {
        // Any longer, and it could not be added to the present.
        let seconds = self.options.as_ref()?.timeout?;
        Duration::try_from_secs_f64(seconds.min(1e18)).ok()
    }

    /// The `meta` as JSON text.
    pub fn meta(&self) -> Option<&str> {
        Some(self.options.as_ref()?.meta.as_ref()?.get())
    }

    pub fn key(&self) -> Option<&str> {
        self.options.as_ref()?.key.as_deref()
    }

    pub fn batch(&self) -> Option<i64> {
        self.options.as_ref()?.batch
    }

    pub fn max_attempts(&self) -> u32 {
        let chosen = self.options.as_ref().and_then(|given| given.max_attempts);
        chosen.unwrap_or(Self::DEFAULT_MAX_ATTEMPTS)
    }

    /// Whether it must be the only job in its process.
    pub fn is_solo(&self) -> bool {
        (self.options.as_ref()).is_some_and(|options| options.solo == Some(true))
    }
}
