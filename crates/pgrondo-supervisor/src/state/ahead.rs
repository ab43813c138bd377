//! Gets back jobs that were sent ahead, when they turn out to wait behind a slow one.
//!
//! First the child is asked for them, with a recall. A child that is busy in native code cannot
//! answer that. If it shares our clock, each of those jobs came with a latest start, and the child
//! checks that time only after it has written the outcome that frees a slot. So if the time has
//! passed, and a socket that was drained after that held no such outcome, the job can never start
//! there. It is then taken back unasked.
//!
//! A job that has a slot can be held up in the same way by a neighbour. A child that announces
//! starts checks the time only after it has announced one, so the same reasoning holds for every
//! job but its oldest.

use std::time::Duration;

use super::pace::Pace;
use super::{ChildId, Command, JobId, State, Verdict};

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

    pub(super) fn note_start(&mut self, id: ChildId, job: JobId) {
        let mut jobs = self.children[id].jobs.iter_mut();
        if let Some(held) = jobs.find(|held| held.job.id == job) {
            held.start_by = None;
        }
    }

    /// Whether it is time to take back jobs that wait in the child.
    fn ahead_is_too_late(&mut self, id: ChildId) -> bool {
        let child = &self.children[id];
        let waiting = child.jobs.iter().skip(child.silent_places());
        let due = match child.announces_starts {
            // It has empty places, and would be sent one job after another until the first is taken.
            true => waiting.filter_map(|held| held.start_by).min(),
            false => (waiting.last().filter(|_| child.shares_clock))
                .map(|last| last.since + START_WITHIN),
        };
        // What a child said after it wrote garbage was not heard, so it may have started any job.
        child.is_heard() && due.is_some_and(|due| self.is_past(id, due))
    }

    pub(super) fn take_back(&mut self, id: ChildId) {
        if !self.ahead_is_too_late(id) {
            return;
        }
        let (pool, mut index) = (self.children[id].pool, self.children[id].silent_places());
        while let Some(&held) = self.children[id].jobs.get(index) {
            if held.start_by.is_none_or(|at| at > self.now) {
                index += 1;
                continue;
            }
            let (child, job) = (&mut self.children[id], held.job.id);
            child.jobs.remove(index);
            child.taken_back.push_back(job);
            let concurrency = child.concurrency;
            if index < concurrency {
                self.pools[pool].running -= 1;
                if child.jobs.len() >= concurrency {
                    self.begin(id, concurrency - 1);
                }
            }
            (self.commands).push_back(Command::TakeBack { child: id, job });
            match held.stop.reason() {
                Some(_) => self.finish(pool, job, Verdict::Released),
                None => self.requeue(pool, held),
            }
        }
        self.relist(id);
        // This sets the alarm for the jobs whose time has yet to come.
        self.ahead_is_too_late(id);
    }
}
