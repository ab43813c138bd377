//! Jobs that a handler starts and waits for.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::context::Context;
use super::failure::Failure;
use super::flow::Question;
use super::source::JsonText;
use crate::error::Error;
use crate::options::{Options, option_setters};
use crate::{NewJob, Returns};

/// A job to [call](Context::call), whose result is an `R`. A job that [`Returns`] one converts into
/// this, and so does any [`NewJob`].
#[must_use]
pub struct Child<R> {
    job: NewJob,
    is_detached: bool,
    result: PhantomData<fn() -> R>,
}

impl<R> Child<R> {
    /// For setting its options.
    pub fn new(job: impl Into<Self>) -> Self {
        job.into()
    }

    /// Lets it go on if its caller is cancelled. The jobs of one gather must agree on this.
    pub fn detach(mut self) -> Self {
        self.is_detached = true;
        self
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Options {
        self.job.options_mut()
    }
}

impl<R> From<NewJob> for Child<R> {
    fn from(job: NewJob) -> Self {
        Self {
            job,
            is_detached: false,
            result: PhantomData,
        }
    }
}

impl<J: Returns> From<J> for Child<J::Output> {
    fn from(job: J) -> Self {
        NewJob::of(&job).into()
    }
}

impl<R> fmt::Debug for Child<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Child").field(&self.job).finish()
    }
}

/// A child that did not complete.
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "the child job {id} ({kind}) is {state}{}",
    crate::results::after_colon(error)
)]
#[non_exhaustive]
pub struct ChildFailed {
    /// Its id.
    pub id: i64,
    /// Its kind.
    pub kind: String,
    /// `dead` or `cancelled`.
    pub state: String,
    /// Its last error.
    pub error: Option<String>,
}

#[derive(Deserialize)]
struct Ended<'a> {
    id: i64,
    kind: String,
    state: String,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<String>,
}

impl Context {
    /// Starts a job, and waits for its result without holding a slot. Pass the error on with `?`,
    /// as for [`Self::sleep`]. If the child does not complete, that error is a [`ChildFailed`].
    ///
    /// A name stands for one call of the job, and no later run starts the child again.
    ///
    /// ```no_run
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Count { page: u32 }
    /// # impl pgrondo::Job for Count { const KIND: &str = "count"; }
    /// impl pgrondo::Returns for Count { type Output = u64; }
    ///
    /// # async fn handler(ctx: pgrondo::Context) -> Result<u64, pgrondo::Failure> {
    /// let first = ctx.call("first", Count { page: 0 }).await?;
    /// let rest = ctx.gather("rest", (1..100).map(|page| Count { page })).await?;
    /// Ok(first + rest.iter().sum::<u64>())
    /// # }
    /// ```
    pub async fn call<R: DeserializeOwned>(
        &self,
        name: &str,
        job: impl Into<Child<R>>,
    ) -> Result<R, Failure> {
        Ok(self.try_call(name, job).await??)
    }

    /// Like [`Self::call`], and gives the child's failure for the handler to deal with.
    pub async fn try_call<R: DeserializeOwned>(
        &self,
        name: &str,
        job: impl Into<Child<R>>,
    ) -> Result<Result<R, ChildFailed>, Failure> {
        let mut results = self.try_gather(name, [job]).await?;
        Ok(results.pop().ok_or("the call has no result")?)
    }

    /// Like [`Self::call`], for any number of jobs. It waits until all have ended, and gives their
    /// results in order.
    pub async fn gather<R: DeserializeOwned>(
        &self,
        name: &str,
        jobs: impl IntoIterator<Item = impl Into<Child<R>>>,
    ) -> Result<Vec<R>, Failure> {
        let results = self.try_gather(name, jobs).await?;
        Ok(results.into_iter().collect::<Result<_, _>>()?)
    }

    /// Like [`Self::gather`], and gives each child's failure in place of its result.
    pub async fn try_gather<R: DeserializeOwned>(
        &self,
        name: &str,
        jobs: impl IntoIterator<Item = impl Into<Child<R>>>,
    ) -> Result<Vec<Result<R, ChildFailed>>, Failure> {
        let question = question(name, jobs.into_iter().map(Into::into))?;
        let ended = self.turn().ask(question).await?.value.unwrap_or_default();
        let ended: Vec<Ended<'_>> = JsonText(ended.get()).parse("the answer to a call")?;
        let read = |Ended {
                        id,
                        kind,
                        state,
                        result,
                        error,
                    }| {
            if state != "completed" {
                return Ok(Err(ChildFailed {
                    id,
                    kind,
                    state,
                    error,
                }));
            }
            let result = JsonText(result.map_or("null", RawValue::get));
            Ok(Ok(
                result.parse(&format!("the result of the child job {id}"))?
            ))
        };
        ended.into_iter().map(read).collect()
    }
}

fn question<R>(name: &str, children: impl Iterator<Item = Child<R>>) -> Result<Question, Error> {
    let (mut jobs, mut detach) = (Vec::new(), None);
    for (index, mut child) in children.enumerate() {
        if *detach.get_or_insert(child.is_detached) != child.is_detached {
            return Err(Error::invalid(format!(
                "the jobs of the call {name:?} must all be detached, or none"
            )));
        }
        child.options_mut().add_trace();
        let job = child.job.to_json();
        jobs.push(job.map_err(|error| error.context(format!("job {index} of the call {name:?}")))?);
    }
    Ok(Question::Call {
        name: name.to_owned(),
        jobs: format!("[{}]", jobs.join(",")),
        detach: detach == Some(true),
    })
}
