//! Groups of jobs with something to run at their end.

use crate::error::Result;
use crate::json;
use crate::new_job::NewJob;
use crate::target::{Param, Target, call_for_one};

/// A group of jobs that is not created yet.
///
/// Jobs join it by the option `batch`, from any transaction and from its own jobs. It ends once it
/// is [closed](Target::close_batch) and all of them have ended.
///
/// ```no_run
/// # async fn example(db: pgrondo::Client) -> pgrondo::Result<()> {
/// use pgrondo::{Batch, NewJob, Target};
///
/// let batch = Batch::new()
///     .name("thumbnails")
///     .on_success(NewJob::raw("publish_album", "{}"))
///     .create(&db)
///     .await?;
/// let jobs = (1..=100).map(|image| NewJob::new("resize", &[image]));
/// NewJob::enqueue_many(&db, jobs).batch(batch).await?;
/// db.close_batch(batch).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Batch {
    name: Option<String>,
    on_success: Option<NewJob>,
    on_end: Option<NewJob>,
}

impl Batch {
    /// A batch with no name and nothing to run at its end.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for people to find it by. It need not be unique.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A job that runs once all the batch's jobs have completed.
    pub fn on_success(mut self, job: impl Into<NewJob>) -> Self {
        self.on_success = Some(job.into());
        self
    }

    /// A job that runs once all the batch's jobs have ended, in whatever way.
    pub fn on_end(mut self, job: impl Into<NewJob>) -> Self {
        self.on_end = Some(job.into());
        self
    }

    /// Creates the batch and returns its id.
    pub async fn create(self, mut target: impl Target) -> Result<i64> {
        const SQL: &str = "SELECT ARRAY[pgrondo.create_batch($1::jsonb)::bigint]";
        let mut members = Vec::new();
        if let Some(name) = &self.name {
            let name = json::encode(name, "the batch's name")?;
            members.push(format!(r#""name":{name}"#));
        }
        for (event, job) in [("on_success", &self.on_success), ("on_end", &self.on_end)] {
            if let Some(job) = job {
                let job = job.to_json().map_err(|error| error.context(event))?;
                members.push(format!(r#""{event}":{job}"#));
            }
        }
        let options = format!("{{{}}}", members.join(","));
        call_for_one(&mut target, SQL, &[Param::Text(&options)]).await
    }
}
