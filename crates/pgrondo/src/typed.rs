//! Jobs whose results have a type.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::Client;
use crate::enqueue::{Enqueue, Enqueued};
use crate::job::Job;
use crate::new_job::NewJob;
use crate::results::ResultError;
use crate::target::Target;

/// A [`Job`] with the type of its result, which its [handler](crate::Worker::handle_typed), its
/// [callers](crate::Context::call) and its [`JobId`] are then held to.
///
/// ```no_run
/// use pgrondo::{Job, Returns};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Add(i64, i64);
/// impl Job for Add { const KIND: &str = "add"; }
/// impl Returns for Add { type Output = i64; }
///
/// # async fn example(db: pgrondo::Client) -> Result<(), pgrondo::ResultError> {
/// let job = Add(2, 3).enqueue_typed(&db).await?;
/// let sum: i64 = job.result(&db, std::time::Duration::from_secs(30)).await?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0308
/// # use pgrondo::{Job, Returns};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Add(i64, i64);
/// # impl Job for Add { const KIND: &str = "add"; }
/// # impl Returns for Add { type Output = i64; }
/// # async fn example(db: pgrondo::Client) -> Result<(), pgrondo::ResultError> {
/// # let job = Add(2, 3).enqueue_typed(&db).await?;
/// let sum: String = job.result(&db, std::time::Duration::from_secs(30)).await?;
/// # Ok(()) }
/// ```
pub trait Returns: Job {
    /// What its handler returns.
    type Output: Serialize + DeserializeOwned + Send + 'static;

    /// Like [`Job::enqueue`], and gives an id that knows the job's type.
    fn enqueue_typed<'a>(&self, target: impl Target + 'a) -> Enqueue<'a, JobId<Self>> {
        Enqueue::new(target, NewJob::of(self))
    }
}

/// The id of a job of the type `J`.
pub struct JobId<J> {
    /// The number.
    pub id: i64,
    /// Whether a job held the unique key already. The id is then that job's.
    pub duplicate: bool,
    job: PhantomData<fn() -> J>,
}

impl<J: Returns> JobId<J> {
    /// For a number that you have stored, and know to be of such a job.
    pub fn new(id: i64) -> Self {
        Self {
            id,
            duplicate: false,
            job: PhantomData,
        }
    }

    /// Waits for the job to end, as [`Client::result`] does.
    pub async fn result(self, db: &Client, patience: Duration) -> Result<J::Output, ResultError> {
        db.result(self.id, patience).await
    }
}

impl<J> From<Enqueued> for JobId<J> {
    fn from(Enqueued { id, duplicate }: Enqueued) -> Self {
        Self {
            id,
            duplicate,
            job: PhantomData,
        }
    }
}

impl<J> Clone for JobId<J> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<J> Copy for JobId<J> {}

impl<J> fmt::Debug for JobId<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobId").field(&self.id).finish()
    }
}
