//! The way of a job that must be the only one that the worker holds.

use std::time::{Duration, Instant};

use super::job::{Handle, SourceId};
use super::source::SourceState;
use super::state::Core;

/// How long the other databases wait for one whose claims or outcomes are still under way.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Solo {
    source: SourceId,
    pub may_start: bool,
    /// Since when no job has been running.
    quiet_since: Option<Instant>,
}

impl Solo {
    pub fn new(source: SourceId) -> Self {
        Self {
            source,
            may_start: false,
            quiet_since: None,
        }
    }
}

impl<H: Handle> Core<H> {
    /// Lets the job start once the worker holds no other, and lets claims resume once it holds
    /// none. Returns when to look again.
    pub(super) fn advance_solo(&mut self, now: Instant) -> Option<Instant> {
        let mut solo = self.solo?;
        solo.quiet_since = (self.running_count() == 0).then(|| solo.quiet_since.unwrap_or(now));
        let due = (solo.quiet_since.filter(|_| self.present.len() > 1)).map(|at| at + PATIENCE);
        let is_overdue = due.is_some_and(|due| due <= now);
        let holds = |source: &SourceState, jobs: usize| {
            source.leases.len() == jobs && source.leases.values().all(|lease| lease.jobs == 1)
        };
        let is_clear = |id: &SourceId| {
            let source = &self.sources[id.0];
            holds(source, usize::from(*id == solo.source)) && source.lost_claims.is_empty()
        };
        let is_alone = match is_overdue {
            true => is_clear(&solo.source),
            false => self.present.iter().all(is_clear),
        };
        if self.ahead_count() == 1 && is_alone {
            (solo.may_start, solo.quiet_since) = (true, None);
        } else if is_overdue || self.present_sources().all(|source| holds(source, 0)) {
            self.solo = None;
            self.release_where(now, |_| true);
            return None;
        }
        self.solo = Some(solo);
        due.filter(|due| now < *due)
    }
}
