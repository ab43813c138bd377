//! Which jobs a back-off holds.

use std::sync::Arc;

use super::job::Job;
use super::outcome::Scope;

/// A queue, or one of its keys, that may start nothing for a while.
#[derive(Debug, Clone)]
pub struct BackOff {
    pub queue: Arc<str>,
    pub key: Option<Arc<str>>,
}

impl BackOff {
    /// What a job's snooze holds. For the scope of its key that is nothing, if it has none.
    pub(super) fn of(job: &Job, scope: Scope) -> Option<Self> {
        let key = match scope {
            Scope::Key => Some(job.key()?.into()),
            Scope::Queue => None,
        };
        let queue = Arc::clone(&job.claim.queue);
        Some(Self { queue, key })
    }

    pub(super) fn holds(&self, job: &Job) -> bool {
        self.key.is_none() || self.key.as_deref() == job.key()
    }
}
