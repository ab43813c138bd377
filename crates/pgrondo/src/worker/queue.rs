//! A queue as one worker serves it.

use crate::error::{Error, Result};

/// The longest name of a queue or a kind, in bytes.
const LONGEST_NAME: usize = 1000;

/// A queue to serve, and its part of the worker. A plain name converts into one.
///
/// ```
/// let mail = pgrondo::worker::Queue::new("mail").concurrency(8).weight(3);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Queue {
    pub(super) name: String,
    pub(super) concurrency: Option<usize>,
    pub(super) weight: u32,
}

impl Queue {
    /// The queue of this name. It needs no set-up.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            concurrency: None,
            weight: 1,
        }
    }

    /// How many of its jobs this worker runs at once. The default is all of the
    /// [shared slots](crate::Worker::concurrency), or 16 if the worker has none.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.concurrency = Some(jobs);
        self
    }

    /// Its share of the [shared slots](crate::Worker::concurrency) while other queues have work
    /// too. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        check_name(&self.name, "a queue's name")?;
        if self.weight == 0 {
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

pub(super) fn check_name(name: &str, what: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{what} must have 1 to 1,000 bytes, none of them NUL"
        )));
    }
    Ok(())
}
