//! A job as data, before it is enqueued.

use std::borrow::Cow;

use serde::Serialize;

use crate::error::Result;
use crate::json;
use crate::options::{Options, option_setters};

pub(crate) const DEFAULT_QUEUE: &str = "default";
/// What errors call a job's args.
pub(crate) const ARGS: &str = "the job's args";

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
    pub(crate) head: Head,
    pub(crate) args: Result<String>,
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

    fn untyped(kind: String, args: Result<String>) -> Self {
        let head = Head {
            kind: kind.into(),
            home_queue: DEFAULT_QUEUE,
            options: Options::new(),
        };
        Self { head, args }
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
