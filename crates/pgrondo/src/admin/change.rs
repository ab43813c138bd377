//! Changing many jobs, in steps that each commit.

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_postgres::types::Type;

use super::{Filter, decode};
use crate::client::Client;
use crate::error::Result;
use crate::json;

/// What to do to the jobs that meet a filter.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Cancel the live ones.
    Cancel,
    /// Run the scheduled, retrying and dead ones now. Completed and cancelled ones run again only
    /// if the filter names that state or their ids.
    Retry,
    /// Give the dead ones a fresh set of attempts.
    Replay,
    /// Give up on the dead ones. They stay readable for the retention.
    Discard,
    /// Move those that wait or are dead to this queue.
    Move(String),
}

/// How far a [`Change`] has come, over all its steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changed {
    /// Jobs that met the filter, and that the action applies to.
    pub matched: u64,
    /// Those of them that were changed.
    pub changed: u64,
    /// Jobs that their unique keys keep from moving, or from running again beside a newer job.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped_unique: u64,
    /// In a dry run: other jobs that would be cancelled because they depend on these. A job may be
    /// counted by several steps, and each stops counting soon after 10,000.
    #[serde(skip_serializing_if = "is_zero")]
    pub dependents: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A change to many jobs. Await it to do it all, or call [`step`](Self::step) to watch it.
///
/// Each step commits, so what was done stays done if the change is dropped or fails.
///
/// ```no_run
/// # async fn example(db: pgrondo::Client) -> pgrondo::Result<()> {
/// use pgrondo::admin::{Action, Filter};
///
/// let mut replay = db.change_jobs(Action::Replay, &Filter::new().queue("mail")).rate("100/s");
/// while let Some(so_far) = replay.step().await? {
///     println!("{} replayed", so_far.changed);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited or stepped"]
pub struct Change {
    client: Client,
    action: &'static str,
    filter: Filter,
    /// The next step's options. `None` after the last.
    next: Option<Map<String, Value>>,
    so_far: Changed,
    /// What a dry run has counted.
    counted: String,
    /// The part of an earlier count that is left to change.
    left: Option<String>,
}

#[derive(Deserialize)]
struct Stepped {
    matched: u64,
    changed: u64,
    next: Option<Map<String, Value>>,
    #[serde(default)]
    skipped_unique: u64,
    #[serde(default)]
    dependents: u64,
    #[serde(default)]
    counted: String,
}

impl Change {
    /// Only count the jobs.
    pub fn dry_run(self, dry_run: bool) -> Self {
        self.with("dry_run", dry_run.into())
    }

    /// Spreads the start times of a retry or a replay, at a rate such as `"100/s"`.
    pub fn rate(self, rate: &str) -> Self {
        self.with("rate", rate.into())
    }

    /// Names the jobs that the steps of a dry run have matched so far, for [`only`](Self::only).
    pub fn counted(&self) -> &str {
        &self.counted
    }

    /// Changes no jobs but those that a dry run has [`counted`](Self::counted), and of those only
    /// the ones that still meet the filter. A retry, a replay or a discard also leaves those that
    /// have ended an attempt since.
    pub fn only(mut self, counted: impl Into<String>) -> Self {
        self.left = Some(counted.into());
        self
    }

    /// Leaves the jobs that have ended an attempt after this time, by the database's clock. With a
    /// job's `finished_at`, a retry that is sent twice runs it once.
    pub fn as_of(self, time: jiff::Timestamp) -> Self {
        self.with("as_of", time.to_string().into())
    }

    fn with(mut self, option: &str, value: Value) -> Self {
        if let Some(options) = &mut self.next {
            options.insert(option.to_owned(), value);
        }
        self
    }

    /// Does one bounded step and returns the totals so far, or `None` if no step was left. After an
    /// error it can be called again.
    pub async fn step(&mut self) -> Result<Option<Changed>> {
        const SQL: &str = "SELECT pgrondo.change_jobs($1, $2::jsonb, $3::jsonb)::text";
        let Some(options) = &mut self.next else {
            return Ok(None);
        };
        // A step takes the last piece of a count. It is sent only one more, to show that there are
        // others: sending them all each time would make a large change quadratic.
        let start_of = |left: &str, pieces: usize| {
            let end = left.rmatch_indices('_').nth(pieces);
            end.map_or(0, |(at, _)| at + 1)
        };
        if let Some(left) = &self.left {
            options.insert("counted".to_owned(), left[start_of(left, 2)..].into());
        }
        let (filter, options) = (self.filter.to_json()?, json::encode(options, "the change")?);
        let params = [
            (&self.action as _, Type::TEXT),
            (&filter as _, Type::TEXT),
            (&options as _, Type::TEXT),
        ];
        let stepped: Stepped = decode(&self.client.value::<String>(SQL, &params).await?)?;
        self.so_far.matched += stepped.matched;
        self.so_far.changed += stepped.changed;
        self.so_far.skipped_unique += stepped.skipped_unique;
        self.so_far.dependents += stepped.dependents;
        self.counted += &stepped.counted;
        if let Some(left) = &mut self.left {
            left.truncate(start_of(left, 1));
        }
        self.next = stepped.next;
        Ok(Some(self.so_far))
    }
}

impl IntoFuture for Change {
    type Output = Result<Changed>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            while self.step().await?.is_some() {}
            Ok(self.so_far)
        })
    }
}

/// Changing many jobs.
impl Client {
    /// Cancels, retries, replays, discards or moves the jobs that meet a filter.
    pub fn change_jobs(&self, action: Action, filter: &Filter) -> Change {
        let mut options = Map::new();
        let action = match action {
            Action::Cancel => "cancel",
            Action::Retry => "retry",
            Action::Replay => "replay",
            Action::Discard => "discard",
            Action::Move(queue) => {
                options.insert("to".to_owned(), queue.into());
                "move"
            }
        };
        Change {
            client: self.clone(),
            action,
            filter: filter.clone(),
            next: Some(options),
            so_far: Changed::default(),
            counted: String::new(),
            left: None,
        }
    }
}
