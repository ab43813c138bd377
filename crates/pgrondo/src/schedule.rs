//! Jobs that recur.

use crate::error::Result;
use crate::json;
use crate::new_job::NewJob;
use crate::words::words;

words! {
    /// What a schedule does about instants that passed while no worker ran.
    Missed, "a policy for missed runs" {
        /// Enqueue one job, for the latest of them. This is the default.
        Once = "once",
        /// Enqueue nothing for an instant that is over a minute old.
        Skip = "skip",
        /// Enqueue a job for each.
        All = "all",
    }
}

words! {
    /// What a schedule does at an instant when its last job has not ended.
    Overlap, "a policy for overlapping runs" {
        /// Enqueue another. This is the default.
        Allow = "allow",
        /// Let the instant pass.
        Skip = "skip",
    }
}

/// A job to enqueue again and again. Save it with [`Client::set_schedule`](crate::Client::set_schedule).
///
/// ```no_run
/// # async fn example(db: pgrondo::Client) -> pgrondo::Result<()> {
/// use pgrondo::{NewJob, Overlap, Schedule};
///
/// let report = NewJob::raw("report", "{}").queue("reports").max_attempts(3);
/// let nightly = Schedule::new("nightly-report", "30 2 * * mon-fri", report)
///     .timezone("Europe/Berlin")
///     .overlap(Overlap::Skip);
/// db.set_schedule(&nightly).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Schedule {
    name: String,
    spec: String,
    /// The schedule's own options travel among the job's, as SQL takes them.
    job: NewJob,
    pub(crate) database: Option<String>,
}

impl Schedule {
    /// `spec` is five cron fields, six with the seconds first, a word such as `@daily`, or an
    /// interval such as `@every 90s`. `job` is a [`Job`](crate::Job) or a [`NewJob`].
    pub fn new(name: impl Into<String>, spec: impl Into<String>, job: impl Into<NewJob>) -> Self {
        Self {
            name: name.into(),
            spec: spec.into(),
            job: job.into(),
            database: None,
        }
    }

    /// The IANA zone whose clock the fields follow, such as `Europe/Berlin`. The default is UTC.
    pub fn timezone(mut self, zone: &str) -> Self {
        self.job = self.job.option("timezone", zone);
        self
    }

    /// What to do about instants that passed while no worker ran.
    pub fn missed(mut self, policy: Missed) -> Self {
        self.job = self.job.option("missed", &policy);
        self
    }

    /// What to do at an instant when the last job has not ended.
    pub fn overlap(mut self, policy: Overlap) -> Self {
        self.job = self.job.option("overlap", &policy);
        self
    }

    /// Spreads its jobs' starts over this long after each instant.
    pub fn jitter(mut self, within: std::time::Duration) -> Self {
        self.job.options_mut().set_duration("jitter", within);
        self
    }

    /// Has a [worker over several databases](crate::Worker::over) save it only in this one.
    /// Without it, the schedule fires in each.
    pub fn database(mut self, name: impl Into<String>) -> Self {
        self.database = Some(name.into());
        self
    }

    /// The name that it is saved under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments of SQL's `set_schedule`.
    pub(crate) fn arguments(&self) -> Result<[String; 6]> {
        json::refuse_nul(&self.name, "the schedule's name")?;
        json::refuse_nul(&self.spec, "the schedule's spec")?;
        let (head, args) = (self.job.head(), self.job.args()?);
        let options = head.checked_options()?;
        let texts: [&str; 6] = [
            &self.name,
            &self.spec,
            &head.kind,
            args,
            head.queue(),
            &options,
        ];
        Ok(texts.map(str::to_owned))
    }
}
