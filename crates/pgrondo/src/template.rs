//! Jobs that the database enqueues, with args that it supplies: for a topic, or for a death.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::Result;
use crate::job::Job;
use crate::json;
use crate::new_job::{DEFAULT_QUEUE, Head};
use crate::options::{Options, option_setters};

fn head(kind: impl Into<String>, home_queue: &'static str) -> Head {
    Head {
        kind: kind.into().into(),
        home_queue,
        options: Options::new(),
    }
}

/// Gives a job to whatever is [published](crate::Target::publish) to a topic, with the payload as
/// its args and the topic in `meta.topic`.
/// Declare it with [`Worker::subscribe`](crate::Worker::subscribe).
///
/// ```
/// let audit = pgrondo::Subscription::new("audit", "orders.#", "write_audit").queue("audit");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Subscription {
    name: String,
    topic: String,
    head: Head,
}

impl Subscription {
    /// In `topic`, `*` stands for one dotted word and `#` for any number of them.
    pub fn new(name: impl Into<String>, topic: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            topic: topic.into(),
            head: head(kind, DEFAULT_QUEUE),
        }
    }

    /// With the kind and queue of a typed job. Its [`Job::options`] need a value, and so do not apply.
    pub fn of<J: Job>(name: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            head: head(J::KIND, J::QUEUE),
            ..Self::new(name, topic, "")
        }
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Options {
        &mut self.head.options
    }

    /// The arguments of SQL's `subscribe`.
    pub(crate) fn arguments(&self) -> Result<[String; 5]> {
        json::refuse_nul(&self.name, "the subscription's name")?;
        json::refuse_nul(&self.topic, "the topic")?;
        let options = self.head.checked_options()?;
        let texts: [&str; 5] = [
            &self.name,
            &self.topic,
            &self.head.kind,
            self.head.queue(),
            &options,
        ];
        Ok(texts.map(str::to_owned))
    }
}

/// The job to enqueue when another dies, for the option [`on_dead`](Options::on_dead). Its args are
/// a [`Death`].
///
/// ```
/// use pgrondo::{Death, Job, OnDead, Options};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Page(Death);
/// impl Job for Page { const KIND: &str = "page"; }
///
/// let options = Options::new().on_dead(OnDead::of::<Page>().priority(1));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct OnDead(Head);

impl OnDead {
    /// A job of this kind.
    pub fn new(kind: impl Into<String>) -> Self {
        Self(head(kind, DEFAULT_QUEUE))
    }

    /// With the kind and queue of a typed job. Its [`Job::options`] need a value, and so do not apply.
    pub fn of<J: Job>() -> Self {
        Self(head(J::KIND, J::QUEUE))
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Options {
        &mut self.0.options
    }
}

/// As SQL takes it: `{kind, queue, options}`.
impl Serialize for OnDead {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeMap};

        let options = self.0.checked_options().map_err(S::Error::custom)?;
        let options = RawValue::from_string(options).map_err(S::Error::custom)?;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("kind", &self.0.kind)?;
        object.serialize_entry("queue", self.0.queue())?;
        if options.get() != "{}" {
            object.serialize_entry("options", &options)?;
        }
        object.end()
    }
}

/// The args of an [`OnDead`] job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Death {
    /// The id of the job that died.
    pub job: i64,
    /// Its kind.
    pub kind: String,
    /// Its queue.
    pub queue: String,
    /// Its last error.
    pub error: Option<String>,
}
