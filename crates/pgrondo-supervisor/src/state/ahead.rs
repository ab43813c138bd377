//! Gets back jobs that were sent ahead, when they turn out to wait behind a slow one.
//!
//! First the child is asked for them, with a recall. A child that is busy in native code cannot
//! answer that. If it shares our clock, each of those jobs came with a latest start, and the child
//! checks that time only after it has written the outcome that frees a slot. So if the time has
//! passed, and a socket that was drained after that held no such outcome, the job can never start
//! there. It is then taken back unasked.

use std::time::Duration;

use super::pace::Pace;
use super::{ChildId, Command, State, Verdict};

/// A child in which a job has waited for this long is asked for all that wait.
pub(super) const RECALL_AFTER: Duration = Duration::from_millis(100);

/// A job's latest start is at most this long after it was sent.
pub(super) const START_WITHIN: Duration = Duration::from_millis(250);

impl State {
    pub(super) fn recall(&mut self, id: ChildId) {
        let child = &mut self.children[id];
        if child.ahead_since().is_some() {
            for held in child.jobs.iter_mut().skip(child.concurrency) {
                held.recalled = true;
            }
            self.commands.push_back(Command::Recall { child: id });
            self.relist(id);
        }
    }

    pub(super) fn review_ahead(&mut self, id: ChildId) {
        if let Some(since) = self.children[id].ahead_since()
            && self.is_past(id, since + RECALL_AFTER)
        {
            self.pools[self.children[id].pool].pace = Pace::default();
            self.recall(id);
        }
        if self.ahead_is_too_late(id) {
            self.commands.push_back(Command::DrainSocket { child: id });
        }
    }

    /// Whether jobs wait in the child, and the latest start of every one has passed.
    fn ahead_is_too_late(&mut self, id: ChildId) -> bool {
        let child = &self.children[id];
        if !child.shares_clock || child.jobs.len() <= child.concurrency {
            return false;
        }
        let last_sent_at = child.jobs[child.jobs.len() - 1].since;
        self.is_past(id, last_sent_at + START_WITHIN)
    }

    pub(super) fn take_back(&mut self, id: ChildId) {
        // What a child said after it wrote garbage was not heard, so it may have started any job.
        if !self.children[id].is_heard() || !self.ahead_is_too_late(id) {
            return;
        }
        let child = &mut self.children[id];
        let (pool, waiting) = (child.pool, child.jobs.split_off(child.concurrency));
        (child.taken_back).extend(waiting.iter().map(|held| held.job.id));
        self.relist(id);
        for held in waiting {
            let job = held.job.id;
            (self.commands).push_back(Command::TakeBack { child: id, job });
            match held.stop.reason() {
                Some(_) => self.finish(pool, job, Verdict::Released),
                None => self.requeue(pool, held),
            }
        }
    }
}
