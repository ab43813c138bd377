//! Jobs as their producer describes them: typed, or as a kind with JSON.

use std::borrow::{Borrow, Cow};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bulk::{Bulk, EnqueueMany};
use crate::enqueue::Enqueue;
use crate::error::Result;
use crate::json;
use crate::options::{Options, option_setters};
use crate::target::Target;

const DEFAULT_QUEUE: &str = "default";

/// What errors call a job's args.
pub(crate) const ARGS: &str = "the job's args";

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

    /// This job's options. Those given to a call win over them.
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

/// A job of any kind, with its options, that is not enqueued yet.
///
/// A mistake, such as args that are not JSON, is reported when the job is used.
///
/// ```no_run
/// # async fn example(db: pgrondo::Client) -> pgrondo::Result<()> {
/// use pgrondo::NewJob;
///
/// NewJob::raw("resize", r#"{"image": 7}"#).queue("media").enqueue(&db).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct NewJob {
    head: Head,
    args: Result<String>,
}

impl NewJob {
    /// A job whose args are any value that serialises.
    pub fn new(kind: impl Into<String>, args: &(impl Serialize + ?Sized)) -> Self {
        Self::untyped(kind.into(), json::encode(args, ARGS))
    }

    /// A job whose args are JSON text. Its numbers keep every digit.
    pub fn raw(kind: impl Into<String>, args: impl Into<String>) -> Self {
        let args = args.into();
        Self::untyped(kind.into(), json::validate(&args, ARGS).map(|()| args))
    }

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

    fn untyped(kind: String, args: Result<String>) -> Self {
        let head = Head {
            kind: kind.into(),
            home_queue: DEFAULT_QUEUE,
            options: Options::new(),
        };
        Self { head, args }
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

    option_setters!();

    pub(crate) fn options_mut(&mut self) -> &mut Options {
        &mut self.head.options
    }

    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    pub(crate) fn args(&self) -> Result<&str> {
        self.args.as_deref().map_err(Clone::clone)
    }

    /// The object that `enqueue_jobs` and `create_batch` take.
    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(format!("{}{}}}", self.head.open_json()?, self.args()?))
    }
}

impl<J: Job> From<J> for NewJob {
    fn from(job: J) -> Self {
        Self::of(&job)
    }
}

/// All of a job but its args.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub(crate) kind: Cow<'static, str>,
    /// Where the job goes unless its options name a queue.
    pub(crate) home_queue: &'static str,
    pub(crate) options: Options,
}

impl Head {
    pub(crate) fn queue(&self) -> &str {
        self.options.chosen_queue().unwrap_or(self.home_queue)
    }

    /// Checks the head, and returns its options as JSON.
    pub(crate) fn checked_options(&self) -> Result<String> {
        json::refuse_nul(&self.kind, "the job's kind")?;
        json::refuse_nul(self.queue(), "the queue's name")?;
        self.options.to_json()
    }

    /// A job's object, up to where its args and a closing brace go.
    pub(crate) fn open_json(&self) -> Result<String> {
        Ok(format!(
            r#"{{"kind":{},"queue":{},"options":{},"args":"#,
            json::quote(&self.kind),
            json::quote(self.queue()),
            self.checked_options()?
        ))
    }
}
