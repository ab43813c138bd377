//! A queue as one worker serves it.

use super::core::Share;
use super::source::check_name;
use crate::error::{Error, Result};

/// A queue to serve, and its part of the worker. A plain name converts into one.
///
/// ```
/// let mail = pgrondo::worker::Queue::new("mail").concurrency(8).weight(3);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Queue {
    pub(super) name: String,
    pub(super) share: Share,
}

impl Queue {
    /// The queue of this name. It needs no set-up.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            share: Share {
                concurrency: None,
                weight: 1,
            },
        }
    }

    /// How many of its jobs this worker runs at once. The default is all of the
    /// [shared slots](crate::Worker::concurrency), or 16 if the worker has none.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.share.concurrency = Some(jobs);
        self
    }

    /// Its share of the [shared slots](crate::Worker::concurrency) while other queues have work
    /// too. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.share.weight = weight;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        check_name(&self.name, "a queue's name")?;
        if self.share.weight == 0 {
            let name = &self.name;
            return Err(Error::invalid(format!(
                "the weight of the queue {name:?} must be at least 1"
            )));
        }
        Ok(())
    }
}

impl<S: AsRef<str>> From<S> for Queue {
    fn from(name: S) -> Self {
        Self::new(name.as_ref())
    }
}
