//! Jobs as their producer describes them: typed, or as a kind with JSON.

use std::borrow::Borrow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bulk::{Bulk, EnqueueMany};
use crate::enqueue::Enqueue;
use crate::json;
use crate::new_job::{ARGS, DEFAULT_QUEUE, Head, NewJob};
use crate::options::Options;
use crate::target::Target;

/// A kind of job. The value is its args, which are stored as JSON.
///
/// ```no_run
/// use pgrondo::{Client, Job, Options};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct SendReceipt { tenant: u32, order: u64 }
///
/// impl Job for SendReceipt {
///     const KIND: &str = "send_receipt";
///     const QUEUE: &str = "mail";
///
///     fn options(&self) -> Options {
///         Options::new().key(self.tenant).max_attempts(5)
///     }
/// }
///
/// # async fn example(db: Client) -> pgrondo::Result<()> {
/// let job = SendReceipt { tenant: 7, order: 42 }.enqueue(&db).priority(1).await?;
/// println!("enqueued job {}", job.id);
/// # Ok(()) }
/// ```
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The name that picks the handler. Stored jobs carry it, so it should outlive renames in code.
    const KIND: &str;

    /// The queue that these jobs go to, unless a call names another.
    const QUEUE: &str = DEFAULT_QUEUE;

    /// This job's options. Those given to a call win over them. They are stored with the job, so
    /// one that SQL, the CLI or another language enqueues does not get them.
    fn options(&self) -> Options {
        Options::new()
    }

    /// Enqueues the job when awaited. In a transaction, it exists only if that commits.
    fn enqueue<'a>(&self, target: impl Target + 'a) -> Enqueue<'a> {
        NewJob::of(self).enqueue(target)
    }

    /// Enqueues any number of jobs when awaited, all or nothing. Each keeps its own
    /// [`options`](Self::options).
    fn enqueue_many<'a>(
        target: impl Target + 'a,
        jobs: impl IntoIterator<Item = impl Borrow<Self>>,
    ) -> EnqueueMany<'a> {
        let bulk = Bulk::collect(jobs, |bulk, job| {
            let job: &Self = job.borrow();
            bulk.push(Self::KIND, Self::QUEUE, &job.options(), |buffer| {
                json::append(buffer, job, ARGS)
            })
        });
        EnqueueMany::new(target, bulk)
    }
}

/// From a typed job, and into the queue.
impl NewJob {
    /// A typed job, with its queue and options.
    pub fn of<J: Job>(job: &J) -> Self {
        Self {
            head: Head {
                kind: J::KIND.into(),
                home_queue: J::QUEUE,
                options: job.options(),
            },
            args: json::encode(job, ARGS),
        }
    }

    /// Enqueues the job when awaited. In a transaction, it exists only if that commits.
    pub fn enqueue<'a>(self, target: impl Target + 'a) -> Enqueue<'a> {
        Enqueue::new(target, self)
    }

    /// Enqueues any number of jobs when awaited, all or nothing. They may differ in every way.
    pub fn enqueue_many<'a>(
        target: impl Target + 'a,
        jobs: impl IntoIterator<Item = impl Borrow<Self>>,
    ) -> EnqueueMany<'a> {
        let bulk = Bulk::collect(jobs, |bulk, job| {
            let job: &Self = job.borrow();
            let head = &job.head;
            bulk.push(&head.kind, head.home_queue, &head.options, |buffer| {
                buffer.extend_from_slice(job.args()?.as_bytes());
                Ok(())
            })
        });
        EnqueueMany::new(target, bulk)
    }
}

impl<J: Job> From<J> for NewJob {
    fn from(job: J) -> Self {
        Self::of(&job)
    }
}
