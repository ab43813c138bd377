//! Gives back the jobs in hand when their key or their queue is told to back off.

use std::sync::Arc;
use std::time::Instant;

use super::job::{Handle, Job, SourceId};
use super::outcome::Scope;
use super::state::Core;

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

impl<H: Handle> Core<H> {
    pub fn back_off(&mut self, source: SourceId, back_off: BackOff, now: Instant) {
        for index in self.named(source, &back_off.queue) {
            // A claim that is under way may have been served before the database knew.
            if let Some(asked) = &mut self.queues[index].asked {
                asked.backed_off.push(back_off.clone());
            }
            self.release_from(index, now, |job| back_off.holds(job));
        }
        self.back_offs.push(back_off);
    }
}
