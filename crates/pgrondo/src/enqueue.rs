//! Enqueueing one job.

use std::fmt;
use std::marker::PhantomData;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::error::Result;
use crate::new_job::NewJob;
use crate::options::{Options, option_setters};
use crate::target::{Driver, Param, Target, call_for_one};

const PLAIN: &str = "SELECT ARRAY[pgrondo.enqueue($1, $2::jsonb, $3, $4::jsonb)]";

/// The statement that enqueues the JSON array in a parameter, and marks the duplicates.
pub(crate) fn enqueue_jobs_sql(parameter: usize, has_tenants: bool) -> String {
    let prefix = if has_tenants { "citus_" } else { "" };
    format!(
        "SELECT ARRAY(SELECT CASE WHEN duplicate THEN -id ELSE id END \
         FROM pgrondo.{prefix}enqueue_jobs(${parameter}::jsonb))"
    )
}

/// A job that is in the queue, or will be once its transaction commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Enqueued {
    /// The job's id.
    pub id: i64,
    /// Whether a job held the unique key already. The id is then that job's.
    pub duplicate: bool,
}

impl Enqueued {
    /// Statements answer with numbers only, so a duplicate's id comes negated.
    pub(crate) fn from_answer(number: i64) -> Self {
        Self {
            id: number.abs(),
            duplicate: number < 0,
        }
    }
}

/// A job on its way to the queue. Set its options, then await it.
#[must_use = "nothing is enqueued until this is awaited"]
pub struct Enqueue<'a, Id = Enqueued> {
    target: Box<dyn Driver + 'a>,
    job: NewJob,
    id: PhantomData<fn() -> Id>,
}

impl<'a, Id: From<Enqueued>> Enqueue<'a, Id> {
    pub(crate) fn new(target: impl Target + 'a, job: NewJob) -> Self {
        Self {
            target: Box::new(target),
            job,
            id: PhantomData,
        }
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Options {
        self.job.options_mut()
    }

    async fn send(mut self) -> Result<Id> {
        self.job.options_mut().add_trace();
        let (target, head) = (&mut *self.target, self.job.head());
        let answer = if head.options.needs_array() {
            let jobs = format!("[{}]", self.job.to_json()?);
            let sql = enqueue_jobs_sql(1, head.options.has_tenant());
            call_for_one(target, &sql, &[Param::Text(&jobs)]).await?
        } else {
            let options = head.checked_options()?;
            let params = [&head.kind, self.job.args()?, head.queue(), &options].map(Param::Text);
            call_for_one(target, PLAIN, &params).await?
        };
        Ok(Enqueued::from_answer(answer).into())
    }
}

impl<'a, Id: From<Enqueued> + 'a> IntoFuture for Enqueue<'a, Id> {
    type Output = Result<Id>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

impl<Id> fmt::Debug for Enqueue<'_, Id> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Enqueue").field(&self.job).finish()
    }
}
