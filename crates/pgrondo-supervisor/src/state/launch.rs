//! A child's life: its queues, its launch, its retirement and its death.

use std::time::Duration;

use super::child::{Child, Role};
use super::pace::Pace;
use super::{Alarm, Blame, ChildId, Command, Phase, Policy, PoolId, Protection, State};

/// A child that lived this long was not in a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(30);

impl State {
    pub(super) fn grow(&mut self, pool: PoolId) {
        while self.pools[pool].wants_a_child() {
            self.add_child(pool, 0);
        }
    }

    fn add_child(&mut self, pool: PoolId, failures: u32) -> ChildId {
        let id = self.children.insert(Child::new(pool, failures));
        let pool = &mut self.pools[pool];
        pool.children.insert(id);
        pool.members += 1;
        pool.census.coming += 1;
        if failures == 0 {
            self.start_queue.push_back(id);
        }
        id
    }

    fn set_phase(&mut self, id: ChildId, phase: Phase) {
        let child = &mut self.children[id];
        let census = &mut self.pools[child.pool].census;
        if let Some(count) = census.count_of(std::mem::replace(&mut child.phase, phase)) {
            *count -= 1;
        }
        if let Some(count) = census.count_of(phase) {
            *count += 1;
        }
        self.relist(id);
    }

    fn make_due(&mut self, id: ChildId) {
        self.disarm(id);
        self.set_phase(id, Phase::Due);
        self.start_queue.push_back(id);
    }

    pub(super) fn start(&mut self, id: ChildId) {
        let pool = self.children[id].pool;
        let rest_until = self.pools[pool].rest_until;
        if !self.pools[pool].open {
            self.set_phase(id, Phase::Gated);
            self.pools[pool].state_queue.push_back(id);
        } else if self.now < rest_until {
            self.set_phase(id, Phase::BackingOff);
            self.arm(Alarm::Child(id), rest_until);
        } else {
            // Recorded before the launch, so that one which fails is paced like any other.
            self.children[id].launched_at = self.now;
            self.set_phase(id, Phase::Starting);
            let deadline = self.now + self.pools[pool].policy.start_timeout;
            self.arm(Alarm::Child(id), deadline);
            self.commands.push_back(Command::Launch { child: id, pool });
        }
    }

    pub(super) fn set_gate(&mut self, pool: PoolId, open: bool) {
        self.pools[pool].open = open;
        if open {
            for id in std::mem::take(&mut self.pools[pool].state_queue) {
                self.make_due(id);
            }
        }
    }

    pub(super) fn attach(
        &mut self,
        id: ChildId,
        concurrency: usize,
        ahead: bool,
        shares_clock: bool,
    ) {
        let child = &mut self.children[id];
        if child.phase != Phase::Starting {
            return;
        }
        child.concurrency = concurrency;
        child.takes_ahead = ahead;
        child.shares_clock = shares_clock;
        child.active_at = self.now;
        let pool = &mut self.pools[child.pool];
        pool.width = concurrency;
        pool.shares_clock = shares_clock;
        pool.stalled = false;
        if !ahead {
            pool.pace = Pace::default();
        }
        let handover = pool.handover.take_if(|(_, new)| *new == id);
        self.set_phase(id, Phase::Serving);
        self.review_child(id);
        if let Some((old, _)) = handover {
            self.retire(old);
        }
    }

    /// Acts on the child's deadlines that have passed, and sets its alarm for the next.
    pub(super) fn review_child(&mut self, id: ChildId) {
        match self.children[id].phase {
            Phase::BackingOff => self.make_due(id),
            Phase::Starting => self.kill(id, true),
            Phase::Leaving { kill_at, failure } => {
                if self.is_past(id, kill_at) {
                    self.kill(id, failure);
                }
                self.review_jobs(id);
            }
            Phase::Serving | Phase::Retiring => {
                self.review_ahead(id);
                self.review_jobs(id);
                self.review_service(id);
            }
            Phase::Due | Phase::Gated | Phase::Killed { .. } => {}
        }
    }

    /// If the deadline is still to come, this sets the child's alarm for it.
    pub(super) fn is_past(&mut self, id: ChildId, deadline: Duration) -> bool {
        if deadline > self.now {
            self.arm(Alarm::Child(id), deadline);
        }
        deadline <= self.now
    }

    fn review_service(&mut self, id: ChildId) {
        let child = &self.children[id];
        if child.phase != Phase::Serving {
            return;
        }
        let pool = &self.pools[child.pool];
        let is_spare = match child.role {
            Role::Member => pool.members > pool.policy.min_children,
            Role::NearQuota => true,
            // It serves on until its successor has attached.
            Role::Relieved => false,
        };
        let idle_at = (child.jobs.is_empty()).then(|| child.active_at + pool.policy.idle_timeout);
        let old_at = pool.policy.max_age.map(|age| child.launched_at + age);
        if idle_at.is_some_and(|at| self.is_past(id, at)) && is_spare {
            self.retire(id);
        } else if old_at.is_some_and(|at| self.is_past(id, at)) {
            self.mark_stale(id);
        }
    }

    pub(super) fn mark_stale(&mut self, id: ChildId) {
        let child = &mut self.children[id];
        if child.phase == Phase::Serving && !std::mem::replace(&mut child.stale, true) {
            self.pools[child.pool].stale.push_back(id);
        }
    }

    /// Starts a successor for one stale child, which serves on until that has attached. So a
    /// deploy whose children cannot start takes no capacity away.
    pub(super) fn replace_next(&mut self, pool: PoolId) {
        while self.pools[pool].handover.is_none()
            && let Some(old) = self.pools[pool].stale.pop_front()
        {
            if self.children.occupant_of(old) != Some((old, pool)) {
                continue;
            }
            let Child { phase, role, .. } = self.children[old];
            let has_room = self.pools[pool].members <= self.pools[pool].policy.max_children;
            if phase == Phase::Serving && role == Role::Member && has_room {
                let new = self.relieve(old, Role::Relieved);
                self.pools[pool].handover = new.map(|new| (old, new));
            } else {
                self.retire(old);
            }
        }
    }

    /// Gives a member's place to a new child.
    pub(super) fn relieve(&mut self, id: ChildId, role: Role) -> Option<ChildId> {
        let pool = self.children[id].pool;
        (self.demote(id, role) && self.has_vacancy(pool)).then(|| self.add_child(pool, 0))
    }

    /// Starts a successor, and gives the child no more jobs meanwhile.
    pub(super) fn replace_now(&mut self, id: ChildId) {
        let child = &self.children[id];
        if child.is_heard() && !self.pools[child.pool].policy.is_application {
            self.relieve(id, Role::Relieved);
            self.retire(id);
        }
    }

    fn has_vacancy(&self, pool: PoolId) -> bool {
        let pool = &self.pools[pool];
        !pool.closed && pool.members < pool.policy.max_children
    }

    fn demote(&mut self, id: ChildId, role: Role) -> bool {
        let child = &mut self.children[id];
        let was_member = child.role == Role::Member;
        if was_member {
            child.role = role;
            self.pools[child.pool].members -= 1;
        }
        was_member
    }

    pub(super) fn retire(&mut self, id: ChildId) {
        if self.children[id].phase == Phase::Serving {
            self.demote(id, Role::Relieved);
            self.set_phase(id, Phase::Retiring);
            self.recall(id);
            self.dismiss_if_done(id);
        }
    }

    pub(super) fn dismiss_if_done(&mut self, id: ChildId) {
        let child = &self.children[id];
        if child.phase == Phase::Retiring && child.is_idle() {
            self.expect_exit(id, false);
            self.commands.push_back(Command::Dismiss { child: id });
        }
    }

    pub(super) fn hung_up(&mut self, id: ChildId) {
        let phase = self.children[id].phase;
        if matches!(phase, Phase::Starting | Phase::Serving | Phase::Retiring) {
            self.expect_exit(id, true);
        }
    }

    fn expect_exit(&mut self, id: ChildId, failure: bool) {
        let kill_at = self.now + self.pools[self.children[id].pool].policy.kill_after;
        self.set_phase(id, Phase::Leaving { kill_at, failure });
        self.arm(Alarm::Child(id), kill_at);
    }

    pub(super) fn kill(&mut self, id: ChildId, failure: bool) {
        let phase = self.children[id].phase;
        if !phase.is_queued() && !matches!(phase, Phase::Killed { .. }) {
            self.disarm(id);
            self.set_phase(id, Phase::Killed { failure });
            self.commands.push_back(Command::Kill { child: id });
        }
    }

    pub(super) fn exited(&mut self, id: ChildId, blame: Blame) {
        let failure = match self.children[id].phase {
            Phase::Leaving { failure, .. } | Phase::Killed { failure } => failure,
            _ => true,
        };
        self.judge_jobs(id, if failure { blame } else { Blame::Nobody });
        let child = self.remove(id);
        let pool = &mut self.pools[child.pool];
        let handover = pool
            .handover
            .take_if(|(old, new)| [*old, *new].contains(&id));

        let was_stable = child.concurrency > 0 && self.now >= child.launched_at + STABLE_AFTER;
        let failures = match (failure, was_stable) {
            (false, _) => 0,
            (true, true) => 1,
            (true, false) => child.failures.saturating_add(1),
        };
        let mut retry_at = self
            .now
            .max(child.launched_at + pool.policy.backoff(failures));
        pool.stalled |= failure && child.concurrency == 0;
        if failure && child.role != Role::Member {
            pool.rest_until = pool.rest_until.max(retry_at);
        }
        let mut retry_in = None;
        if child.role == Role::Member && self.has_vacancy(child.pool) {
            let successor = self.add_child(child.pool, failures);
            if failure {
                if !self.has(Protection::Backoff) {
                    retry_at = self.now;
                }
                self.set_phase(successor, Phase::BackingOff);
                self.arm(Alarm::Child(successor), retry_at);
                retry_in = Some(retry_at - self.now);
            }
            self.pools[child.pool].handover =
                (handover.map(|(old, _)| (old, successor))).or(self.pools[child.pool].handover);
        } else if let Some((old, _)) = handover.filter(|(old, _)| *old != id) {
            self.retire(old);
        }
        if failure {
            self.commands.push_back(Command::ReportDeath {
                child: id,
                retry_in,
            });
        }
    }

    fn remove(&mut self, id: ChildId) -> Child {
        self.disarm(id);
        // A phase that is on no list and in no count.
        self.set_phase(id, Phase::Retiring);
        let child = self.children.remove(id);
        let pool = &mut self.pools[child.pool];
        pool.children.remove(&id);
        pool.members -= usize::from(child.role == Role::Member);
        child
    }

    pub(super) fn reload(&mut self, pool: PoolId, policy: Policy) {
        self.pools[pool].policy = policy;
        self.pools[pool].rest_until = self.now;
        for id in self.pools[pool].children.clone() {
            match self.children[id].phase {
                // Whatever kept it from starting may have been mended.
                Phase::BackingOff => {
                    self.children[id].failures = 0;
                    self.make_due(id);
                }
                // It may have read the old code already.
                Phase::Starting => self.kill(id, false),
                Phase::Serving => {
                    self.mark_stale(id);
                    self.review_child(id);
                }
                _ => {}
            }
        }
        self.drop_queued(pool, self.pools[pool].policy.max_children);
    }

    pub(super) fn close_pool(&mut self, pool: PoolId) {
        self.pools[pool].closed = true;
        self.pools[pool].handover = None;
        self.drop_queued(pool, 0);
        for id in self.pools[pool].children.clone() {
            match self.children[id].phase {
                Phase::Starting => self.kill(id, false),
                _ => self.retire(id),
            }
        }
    }

    /// Forgets children that are not running, until the pool has no more members than `keep`.
    fn drop_queued(&mut self, pool: PoolId, keep: usize) {
        let successor = self.pools[pool].handover.map(|(_, new)| new);
        for id in self.pools[pool].children.clone() {
            let is_spare = self.children[id].phase.is_queued() && Some(id) != successor;
            if is_spare && self.pools[pool].members > keep {
                self.remove(id);
            }
        }
        let exists =
            |id: &ChildId| (self.children.occupant_of(*id)).is_some_and(|(is, _)| is == *id);
        self.start_queue.retain(exists);
        self.pools[pool].state_queue.retain(exists);
    }
}
