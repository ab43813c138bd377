//! Twins are jobs from different databases that have the same id. A child that knows a job by that
//! id never holds two twins at once.

use super::child::Held;
use super::{ChildId, JobId, PoolId, State};

impl State {
    /// Notes that a child would know this job, or one in this chunk, by an id that another has too.
    pub fn share_id(&mut self, job: JobId, id: i64) {
        self.shared_ids.entry(job).or_default().insert(id);
    }

    /// Notes that a child tells twins apart, by their aliases.
    pub fn allow_twins(&mut self, child: ChildId) {
        self.children[child].takes_twins = true;
    }

    /// Whether the child holds a job that it would mistake for this one.
    pub(super) fn holds_twin(&self, child: ChildId, job: JobId) -> bool {
        let ids = self.shared_ids.get(&job);
        ids.filter(|_| !self.children[child].takes_twins)
            .is_some_and(|ids| {
                let ids_of = |held: &Held| self.shared_ids.get(&held.job.id);
                let mut others = self.children[child].jobs.iter().filter_map(ids_of);
                others.any(|others| !others.is_disjoint(ids))
            })
    }

    /// A child with a free place and no twin of the job. The job is not sent ahead to another.
    pub(super) fn taker_of_twin(&self, pool: PoolId, job: JobId) -> Option<ChildId> {
        let pool = &self.pools[pool];
        let free = pool.free.iter().map(|(_, child)| *child);
        (free.take_while(|_| pool.running < pool.policy.concurrency))
            .find(|child| !self.holds_twin(*child, job))
    }
}
