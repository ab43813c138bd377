//! A job's way through a pool: to a child, through a stop, to its verdict.

use std::time::Duration;

use pgrondo::worker::Stop;
use pgrondo::worker::executor::{Due, StopState};

use super::ahead::{RECALL_AFTER, START_WITHIN};
use super::child::{Held, Listing, Role};
use super::pace::Pace;
use super::{
    Alarm, Answer, Blame, ChildId, Command, Job, JobId, Phase, Place, PoolId, Protection, State,
    Time, Verdict,
};

/// How long the pool keeps jobs that it took when it had more slots.
const SURPLUS_HOLD: Duration = Duration::from_millis(500);

impl State {
    pub(super) fn accept(&mut self, pool: PoolId, job: Job) {
        let pool = &mut self.pools[pool];
        if !job.may_wait_in(pool.shares_clock) {
            pool.pace = Pace::default();
        }
        pool.held += 1;
        pool.arrivals += 1;
        pool.pending.push_back(Held {
            job,
            serial: pool.arrivals,
            since: self.now,
            stop: StopState::NOT_ASKED,
            recalled: false,
            start_by: None,
        });
    }

    pub(super) fn dispatch(&mut self, pool: PoolId) {
        let mut next = 0;
        while let Some(&held) = self.pools[pool].pending.get(next)
            && let Some(mut id) = self.taker(pool, held.job)
        {
            if self.holds_twin(id, held.job.id) {
                // It may have to wait long, and the jobs behind it need not.
                let Some(other) = self.taker_of_twin(pool, held.job.id) else {
                    next += 1;
                    continue;
                };
                id = other;
            }
            self.pools[pool].pending.remove(next);
            if held.job.latest_start.is_some_and(|at| at <= self.now) {
                self.finish(pool, held.job.id, Verdict::Released);
            } else {
                self.send(id, held);
            }
        }
    }

    fn taker(&mut self, pool: PoolId, job: Job) -> Option<ChildId> {
        let pool = &mut self.pools[pool];
        if pool.running < pool.policy.concurrency
            && let Some(&(_, id)) = pool.free.first()
        {
            return Some(id);
        }
        while job.may_go_ahead
            && let Some(&(load, id)) = pool.ahead.first()
        {
            let child = &mut self.children[id];
            if self.now < child.active_at + RECALL_AFTER {
                let has_room = load < child.concurrency + pool.pace.depth();
                return (has_room && child.may_queue(job)).then_some(id);
            }
            // It is busy with a slow job. Its next answer lists it again.
            pool.ahead.pop_first();
            child.listing = None;
        }
        None
    }

    fn send(&mut self, id: ChildId, held: Held) {
        let job = held.job.id;
        let child = &mut self.children[id];
        let may_wait = child.shares_clock && child.jobs.len() >= child.silent_places();
        let start_by = (may_wait && held.job.may_go_back)
            .then(|| (self.now + START_WITHIN).min(held.job.latest_start.unwrap_or(Time::MAX)));
        self.commands.push_back(match start_by {
            Some(start_by) => Command::SendAhead {
                child: id,
                job,
                start_by,
            },
            None => Command::Send { child: id, job },
        });
        child.jobs.push_back(Held {
            since: self.now,
            start_by,
            ..held
        });
        child.sent += 1;
        let (sent, load) = (child.sent, child.jobs.len());
        let quota = self.pools[child.pool].policy.max_jobs;
        if load <= child.concurrency {
            self.begin(id, load - 1);
        } else {
            self.arm(Alarm::Child(id), self.now + RECALL_AFTER);
        }
        if let Some(start_by) = start_by {
            self.arm(Alarm::Child(id), start_by);
        }
        self.relist(id);
        if let Some(quota) = quota {
            if sent >= quota - quota / 4 {
                self.relieve(id, Role::NearQuota);
            }
            if sent >= quota {
                self.retire(id);
            }
        }
    }

    /// Starts the clocks of a job that the child has just started.
    pub(super) fn begin(&mut self, id: ChildId, index: usize) {
        let child = &mut self.children[id];
        let pool = &mut self.pools[child.pool];
        pool.running += 1;
        child.active_at = self.now;
        let held = &mut child.jobs[index];
        held.since = self.now;
        let kill_after = pool.policy.kill_after;
        if let Some((_, at)) = held.stop.next(Some(self.now), held.job.timeout, kill_after) {
            self.arm(Alarm::Child(id), at);
        }
    }

    pub(super) fn relist(&mut self, id: ChildId) {
        let child = &mut self.children[id];
        let pool = &mut self.pools[child.pool];
        let listing = child.due_listing();
        match std::mem::replace(&mut child.listing, listing) {
            Some(Listing::Free(load)) => _ = pool.free.remove(&(load, id)),
            Some(Listing::Ahead(load)) => _ = pool.ahead.remove(&(load, id)),
            Some(Listing::Blocked(places)) => pool.blocked_places -= places,
            None => {}
        }
        match listing {
            Some(Listing::Free(load)) => _ = pool.free.insert((load, id)),
            Some(Listing::Ahead(load)) => _ = pool.ahead.insert((load, id)),
            Some(Listing::Blocked(places)) => pool.blocked_places += places,
            None => {}
        }
    }

    pub(super) fn answered(&mut self, id: ChildId, job: JobId, answer: Answer) {
        let child = &mut self.children[id];
        if let Some(index) = child.taken_back.iter().position(|id| *id == job) {
            child.taken_back.remove(index);
            self.relist(id);
            return self.dismiss_if_done(id);
        }
        let Some(index) = child.jobs.iter().position(|held| held.job.id == job) else {
            return;
        };
        let held = child.jobs.remove(index).expect("an index just found");
        let (pool, concurrency) = (child.pool, child.concurrency);
        let had_started = index < concurrency;
        if had_started {
            self.pools[pool].running -= 1;
            child.active_at = self.now;
            if answer != Answer::Returned {
                child.failures = 0;
                if child.may_queue(held.job) {
                    (self.pools[pool].pace).record(self.now - held.since, concurrency);
                }
            }
            if child.jobs.len() >= concurrency {
                self.begin(id, concurrency - 1);
            }
        }
        self.relist(id);
        let is_idle = self.children[id].jobs.is_empty();
        match (answer, held.stop.reason()) {
            (Answer::Returned, None) if held.recalled => self.requeue(pool, held),
            (Answer::Failed, Some(reason)) if had_started => {
                // It is still serving if the job was asked to stop before its turn came.
                self.replace_now(id);
                let will_exit = is_idle && !self.pools[pool].policy.is_application;
                if will_exit && self.has(Protection::VerdictAfterExit) {
                    self.children[id].owed = Some((job, Verdict::Stopped(reason)));
                } else {
                    self.finish(pool, job, Verdict::Stopped(reason));
                }
            }
            (Answer::Failed, Some(_)) => self.finish(pool, job, Verdict::Released),
            _ => self.finish(pool, job, Verdict::AsAnswered),
        }
        if is_idle {
            let policy = &self.pools[pool].policy;
            let limit = match self.children[id].is_idle() {
                true => policy.idle_timeout,
                false => policy.idle_timeout.min(policy.kill_after),
            };
            self.arm(Alarm::Child(id), self.now + limit);
            self.dismiss_if_done(id);
        }
    }

    pub(super) fn requeue(&mut self, pool: PoolId, held: Held) {
        let pending = &mut self.pools[pool].pending;
        let place = pending.partition_point(|other| other.serial < held.serial);
        let held = Held {
            since: self.now,
            recalled: false,
            ..held
        };
        pending.insert(place, held);
    }

    pub(super) fn finish(&mut self, pool: PoolId, job: JobId, verdict: Verdict) {
        self.pools[pool].held -= 1;
        self.shared_ids.remove(&job);
        self.commands.push_back(Command::Finish { job, verdict });
    }

    pub(super) fn stop(&mut self, job: JobId, at: Place, reason: Stop, deadline: Option<Time>) {
        let is_it = |held: &Held| held.job.id == job;
        match at {
            Place::Pool(pool) => {
                if let Some(index) = self.pools[pool].pending.iter().position(is_it) {
                    self.pools[pool].pending.remove(index);
                    self.finish(pool, job, Verdict::Released);
                }
            }
            Place::Child(id) => {
                if let Some(index) = self.children[id].jobs.iter().position(is_it) {
                    self.ask(id, index, reason, deadline);
                }
            }
        }
    }

    fn ask(&mut self, id: ChildId, index: usize, reason: Stop, deadline: Option<Time>) {
        let child = &mut self.children[id];
        let held = &mut child.jobs[index];
        let (job, is_first) = (held.job.id, held.stop.ask(reason, self.now, deadline));
        let (is_heard, has_started) = (child.is_heard(), index < child.concurrency);
        if let Some((_, at)) = self.next_for_job(id, index) {
            self.arm(Alarm::Child(id), at);
        }
        if !is_first || !is_heard {
            return;
        }
        if has_started {
            // The recall goes first, or the next job would start in a child that is about to end.
            self.replace_now(id);
        }
        self.commands.push_back(Command::Ask {
            child: id,
            job,
            reason,
        });
    }

    /// A child that is no longer heard has a time limit of its own, which only the worker's
    /// deadline can shorten.
    fn next_for_job(&self, id: ChildId, index: usize) -> Option<(Due, Time)> {
        let child = &self.children[id];
        if matches!(child.phase, Phase::Killed { .. }) {
            return None;
        }
        let held = &child.jobs[index];
        let started = (child.is_heard() && index < child.concurrency).then_some(held.since);
        let kill_after = self.pools[child.pool].policy.kill_after;
        held.stop.next(started, held.job.timeout, kill_after)
    }

    pub(super) fn review_jobs(&mut self, id: ChildId) {
        let child = &self.children[id];
        let pool = &self.pools[child.pool];
        let kill_at = child.active_at + pool.policy.kill_after;
        // Ending the application's socket ends the whole worker, so that is the last step of a shutdown.
        let (is_application, is_closed) = (pool.policy.is_application, pool.closed);
        // With no job left to time, a child that never answers those taken back would stay for good.
        if child.is_heard()
            && (is_closed || !is_application)
            && child.jobs.is_empty()
            && !child.is_idle()
            && self.is_past(id, kill_at)
        {
            return self.kill(id, false);
        }
        let mut overdue = 0;
        for index in 0..self.children[id].jobs.len() {
            match self.next_for_job(id, index) {
                Some((_, at)) if !self.is_past(id, at) => {}
                Some((Due::Timeout, _)) => self.ask(id, index, Stop::Timeout, None),
                Some((Due::Force, _)) if is_application => overdue += 1,
                Some((Due::Force, _)) => return self.kill(id, false),
                None => {}
            }
        }
        if is_closed && overdue > 0 && overdue == self.children[id].jobs.len() {
            self.kill(id, false);
        }
    }

    /// Gives a verdict on every job of a child that is gone.
    pub(super) fn judge_jobs(&mut self, id: ChildId, blame: Blame) {
        let child = &mut self.children[id];
        let (pool, owed) = (child.pool, child.owed.take());
        let started = child.started().len();
        // A child may well exit in order to stop a job.
        let was_stopping = child.started().any(|held| held.stop.reason().is_some());
        let jobs = std::mem::take(&mut child.jobs);
        self.pools[pool].running -= started;
        if let Some((job, verdict)) = owed {
            self.finish(pool, job, verdict);
        }
        for (index, held) in jobs.into_iter().enumerate() {
            let only_job = started == 1;
            let verdict = match (held.stop.reason(), blame) {
                _ if index >= started => Verdict::Released,
                (Some(reason), _) => Verdict::Stopped(reason),
                _ if was_stopping => Verdict::Released,
                (None, Blame::Nobody) => Verdict::Released,
                (None, Blame::Jobs) => Verdict::Crashed { only_job },
                (None, Blame::RepeatOffender) => Verdict::Crashed {
                    only_job: only_job && held.job.solo,
                },
            };
            self.finish(pool, held.job.id, verdict);
        }
    }

    /// Gives up waiting jobs if no child is in sight, and otherwise bounds their wait.
    pub(super) fn watch_pending(&mut self, id: PoolId) {
        let pool = &self.pools[id];
        let Some(first) = pool.pending.front() else {
            return;
        };
        let is_deserted = pool.census.serving + pool.census.coming == 0;
        if pool.closed || (is_deserted && !pool.policy.ignores_slots) {
            self.release_pending(id, 0);
        } else {
            let mut limit = pool.policy.hold;
            if pool.surplus() > 0 {
                limit = limit.min(SURPLUS_HOLD);
            }
            self.arm(Alarm::Pool(id), first.since + limit);
        }
    }

    pub(super) fn review_pending(&mut self, id: PoolId) {
        let pool = &mut self.pools[id];
        // Jobs that came back from a child stand in front with a newer time.
        let Some(since) = pool.pending.iter().map(|held| held.since).min() else {
            return;
        };
        if self.now >= since + pool.policy.hold {
            pool.stalled |= pool.census.coming > 0;
            self.release_pending(id, 0);
        } else if self.now >= since + SURPLUS_HOLD {
            let keep = pool.pending.len().saturating_sub(pool.surplus());
            self.release_pending(id, keep);
        }
    }

    fn release_pending(&mut self, pool: PoolId, keep: usize) {
        for held in self.pools[pool].pending.split_off(keep) {
            self.finish(pool, held.job.id, Verdict::Released);
        }
    }
}
