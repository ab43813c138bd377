//! Configured pools. Each is a group of the worker's queues, and two pools in the state machine:
//! the main one, and a solo one whose children each run a single suspect of a crash.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use pgrondo::worker::Queue;
use pgrondo::worker::executor::{Chunking, Job, Outcome};

use super::Engine;
use super::declarations::Declared;
use crate::config::PoolConfig;
use crate::os::terminal::escape;
use crate::state::{Event, PoolId, State};

/// Suspects that wait for a child take no slot from other jobs, up to this many.
const MOST_SUSPECTS: usize = 4096;

pub struct Pool {
    pub config: Arc<PoolConfig>,
    pub name: Arc<str>,
    pub main_id: PoolId,
    pub solo_id: PoolId,
    pub closed: bool,
    open: bool,
    paused: bool,
    slots: usize,
    /// What the worker was last told.
    offered: Option<usize>,
    /// From the last hello; `None` for any kind, or while no child has spoken.
    pub kinds: Option<Arc<HashSet<String>>>,
    pub chunks: HashMap<String, Chunking>,
    /// From the last hello.
    pub takes_aliases: bool,
    /// The slot of the parent that forks its next child.
    pub parent: Option<String>,
    /// False once its command has shown that it cannot.
    pub can_fork: bool,
    /// From the last hello.
    pub declared: Option<Declared>,
    /// The next hello's declaration is saved even if it is the same.
    pub is_reloaded: bool,
    /// A job was answered since a child last wrote garbage.
    pub proven: bool,
    pub failed_starts: usize,
    pub restarts: u64,
    unknown_kinds: HashSet<String>,
}

impl Pool {
    pub fn ids(&self) -> [PoolId; 2] {
        [self.main_id, self.solo_id]
    }

    /// Says what went wrong in a line; the job's record has the whole of it.
    pub fn log(&mut self, job: &Job, outcome: &Outcome) {
        let (pool, kind) = (&*self.name, job.kind());
        match outcome {
            Outcome::Failed { error, .. } => {
                let line = pgrondo::health::telling_line(error);
                let line = escape(&line[..line.floor_char_boundary(500)]);
                let (attempt, database, job) = (job.attempt, job.database(), job.id);
                tracing::warn!(pool, database, job, kind, attempt, "the job failed: {line}");
            }
            Outcome::UnknownKind { .. }
                if self.unknown_kinds.len() < 100 && self.unknown_kinds.insert(kind.to_owned()) =>
            {
                tracing::warn!(
                    pool,
                    kind,
                    "no child knows this kind; it waits for a worker that does"
                );
            }
            _ => {}
        }
    }

    pub fn has_ended(&self, state: &State) -> bool {
        self.ids().iter().all(|pool_id| state.has_ended(*pool_id))
    }
}

impl Engine {
    /// Which configured pool has this pool of the state machine. Those are added in pairs, and never
    /// removed.
    pub(super) fn index_of(pool_id: PoolId) -> usize {
        pool_id / 2
    }

    pub(super) fn pool_named(&self, name: &str) -> Option<usize> {
        (self.pools.iter()).rposition(|pool| !pool.closed && *pool.name == *name)
    }

    pub(super) fn configure(&mut self, configs: Vec<PoolConfig>) {
        if self.draining {
            return;
        }
        for index in 0..self.pools.len() {
            let name = &*self.pools[index].name;
            if !self.pools[index].closed && !configs.iter().any(|config| config.name == name) {
                tracing::info!(
                    pool = name,
                    "the pool is gone from the file; its jobs may finish"
                );
                self.around.control.drop_group(name);
                self.close(index);
            }
        }
        if let Some(longest) = configs.iter().map(|pool| pool.policy.kill_after).max() {
            // Rescue must leave a job alone while it is being stopped.
            self.around
                .control
                .set_info("grace", longest.as_secs_f64().into());
        }
        for config in configs {
            self.around.metrics.add_pool(&config.name);
            match self.pool_named(&config.name) {
                Some(index) => {
                    self.pools[index].config = Arc::new(config);
                    self.reload(index);
                }
                None => self.add(config),
            }
        }
        // A pool that has left takes its schedules along.
        self.declare_apps();
        self.tick();
    }

    fn add(&mut self, config: PoolConfig) {
        let (pool, queues) = (&config.name, config.queues.join(", "));
        let at_once = config.policy.concurrency;
        tracing::info!(pool, "serving {queues}, up to {at_once} at once");
        self.pools.push(Pool {
            name: config.name.as_str().into(),
            main_id: self.state.add_pool(config.policy.clone()),
            solo_id: self.state.add_pool(config.solo_policy()),
            config: Arc::new(config),
            closed: false,
            open: false,
            paused: false,
            slots: 0,
            offered: None,
            kinds: None,
            chunks: HashMap::new(),
            takes_aliases: false,
            parent: None,
            can_fork: true,
            declared: None,
            is_reloaded: false,
            proven: false,
            failed_starts: 0,
            restarts: 0,
            unknown_kinds: HashSet::new(),
        });
    }

    pub(super) fn restart(&mut self, name: &str) {
        if let Some(index) = self.pool_named(name) {
            self.reload(index);
        }
    }

    fn reload(&mut self, index: usize) {
        let config = self.config_of(index);
        self.pools[index].offered = None;
        self.pools[index].parent = None;
        self.pools[index].can_fork = true;
        self.pools[index].is_reloaded = true;
        // No hello will replace the kinds of the children that it had.
        if !config.says_hello() && self.pools[index].kinds.take().is_some() {
            self.publish_kinds();
        }
        let policies = [config.policy.clone(), config.solo_policy()];
        for (pool, policy) in self.pools[index].ids().into_iter().zip(policies) {
            self.tell(Event::Reload { pool, policy });
        }
    }

    /// Does what a first SIGTERM does.
    pub(super) fn shut_down(&mut self) {
        self.around.control.shutdown();
        self.drain();
    }

    pub(super) fn drain(&mut self) {
        self.draining = true;
        for index in 0..self.pools.len() {
            self.close(index);
        }
    }

    fn close(&mut self, index: usize) {
        self.pools[index].closed = true;
        self.pools[index].parent = None;
        for pool in self.pools[index].ids() {
            self.tell(Event::Close { pool });
        }
    }

    pub(super) fn tend_gates(&mut self) {
        let is_ready = *self.around.control.watch_ready().borrow() > 0;
        for index in 0..self.pools.len() {
            let pool = &mut self.pools[index];
            let is_paused = |name: &String| self.around.control.is_paused(name);
            pool.paused = pool.config.queues.iter().all(is_paused);
            // The application runs already, and must be heard whatever the database does.
            let open = (is_ready && !pool.paused) || pool.config.policy.is_application;
            if std::mem::replace(&mut pool.open, open) != open {
                for pool in pool.ids() {
                    self.tell(Event::Gate { pool, open });
                }
            }
        }
    }

    pub(super) fn note_slots(&mut self, pool_id: PoolId, slots: usize) {
        let pool = &mut self.pools[Self::index_of(pool_id)];
        if pool_id == pool.main_id {
            pool.slots = slots;
        }
    }

    pub(super) fn offer_slots(&mut self) {
        for pool in self.pools.iter_mut().filter(|pool| !pool.closed) {
            let slots = pool.slots + self.state.jobs_in(pool.solo_id).min(MOST_SUSPECTS);
            // The worker learns of a resume only from a claim, and makes none without a slot.
            let slots = slots.max(pool.paused.into());
            match pool.offered.replace(slots) {
                Some(offered) if offered == slots => {}
                Some(_) => self.around.control.set_slots(&pool.name, slots),
                None => {
                    let queues: Vec<_> = pool.config.queues.iter().map(Queue::new).collect();
                    if let Err(cause) = self.around.control.set_group(&pool.name, slots, &queues) {
                        tracing::error!(pool = &*pool.name, "cannot serve its queues: {cause}");
                    }
                }
            }
        }
    }

    /// Tells the database which kinds run here, for `explain`.
    pub(super) fn publish_kinds(&self) {
        let each: Option<Vec<_>> = (self.pools.iter().filter(|pool| !pool.closed))
            .map(|pool| pool.kinds.as_deref())
            .collect();
        let all = each.map(|each| each.into_iter().flatten().cloned().collect::<BTreeSet<_>>());
        self.around.control.set_kinds(all.map(Vec::from_iter));
    }
}
