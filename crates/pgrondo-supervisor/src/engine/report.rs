//! What the supervisor measures and tells: children's memory, the heartbeat's `pools`, metrics.

use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Engine;
use super::children::Child;
use super::pools::Pool;
use crate::os::ProcessTable;
use crate::state::{Event, Phase};

/// A pool's report is written with every heartbeat. The worker's own list has all of the queues.
const MOST_QUEUES: usize = 1000;

const STUCK_AFTER: Duration = Duration::from_secs(30);
const TICKS_PER_REPORT: u64 = 4;
/// Reading every process is the dearest thing that an idle supervisor does.
const TICKS_PER_IDLE_WEIGHING: u64 = 40;
/// The heartbeat is written whole each time, so it lists no more than this for a pool or a child.
const MOST_LISTED: usize = 128;
const STATES: [&str; 5] = ["waiting", "starting", "idle", "busy", "stopping"];

type Labels = [(&'static str, String); 2];

#[derive(Clone, Default)]
pub struct Metrics {
    children: Family<Labels, Gauge>,
    restarts: Family<Labels, Counter>,
    vitals: watch::Sender<Vitals>,
}

#[derive(Default)]
struct Vitals {
    ticked_at: Option<Instant>,
    trouble: Option<String>,
}

fn labels(pool: &str, name: &'static str, value: &str) -> Labels {
    [("pool", pool.to_owned()), (name, value.to_owned())]
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let help = "Children of each pool, by state";
        registry.register("pgrondo_children", help, self.children.clone());
        let help = "Children that died unasked: in a crash, or in failing to start";
        registry.register("pgrondo_child_restarts", help, self.restarts.clone());
    }

    pub fn is_stuck(&self) -> bool {
        (self.vitals.borrow().ticked_at).is_some_and(|at| at.elapsed() > STUCK_AFTER)
    }

    /// Why the supervisor is not ready, if it is not the database.
    pub fn trouble(&self) -> Option<String> {
        self.vitals.borrow().trouble.clone()
    }

    /// A counter that appears with its first count hides that count from `rate`.
    pub(super) fn add_pool(&self, pool: &str) {
        for reason in ["crash", "start"] {
            drop(self.restarts.get_or_create(&labels(pool, "reason", reason)));
        }
    }

    pub(super) fn count_restart(&self, pool: &str, had_attached: bool) {
        let reason = if had_attached { "crash" } else { "start" };
        let labels = labels(pool, "reason", reason);
        self.restarts.get_or_create(&labels).inc();
    }
}

impl Engine {
    pub(super) fn tick(&mut self) {
        self.show_life();
        self.tend_gates();
        self.look_for_unreported_exits();
        self.look_for_application();
        let failing = (self.pools.iter()).find(|pool| !pool.closed && pool.failed_starts > 0);
        let failing = failing.map(|pool| format!("pool {} cannot start a child", pool.name));
        self.around.metrics.vitals.send_replace(Vitals {
            ticked_at: Some(Instant::now()),
            trouble: failing.or_else(|| self.draining.then(|| "stopping".to_owned())),
        });
        self.ticks += 1;
        if !self.ticks.is_multiple_of(TICKS_PER_REPORT) {
            return;
        }
        let has_limits = (self.pools.iter()).any(|pool| pool.config.max_memory.is_some());
        if has_limits || self.ticks % TICKS_PER_IDLE_WEIGHING == TICKS_PER_REPORT {
            self.weigh_children();
        }
        let pools: Vec<_> = (self.pools.iter().map(|pool| (pool, self.report(pool))))
            .filter_map(|(pool, report)| (!pool.has_ended(&self.state)).then_some(report))
            .collect();
        self.around.control.set_info("pools", pools.into());
    }

    fn weigh_children(&mut self) {
        if self.pids.is_empty() {
            return;
        }
        let table = ProcessTable::read();
        for (pid, id) in &self.pids {
            let child = self.children.get_mut(id).expect("a child with a process");
            let before = std::mem::replace(&mut child.memory, table.memory_of(*pid));
            let Some(limit) = child.config.max_memory else {
                continue;
            };
            // One that is too large before its first job would only be replaced by its like.
            if child.memory > Some(limit) && child.done > 0 {
                if before <= Some(limit) {
                    let (pool, pid, bytes) = (&child.config.name, pid.as_raw(), child.memory);
                    tracing::info!(
                        pool,
                        pid,
                        bytes,
                        "replacing a child that outgrew max_memory"
                    );
                }
                self.state.handle(self.now, Event::Recycle { child: *id });
            }
        }
    }

    fn report(&self, pool: &Pool) -> Value {
        let mut counts = STATES.map(|state| (state, 0));
        let mut children = Vec::new();
        let ids = pool.ids().into_iter();
        for (id, phase, jobs) in ids.flat_map(|pool_id| self.state.children_of(pool_id)) {
            let child = self.children.get(&id);
            let pid = child.and_then(Child::pid);
            let state = match phase {
                Phase::Due | Phase::Gated | Phase::BackingOff => "waiting",
                // A place in an exec pool, with no job in it.
                _ if pid.is_none() => continue,
                Phase::Starting => "starting",
                Phase::Serving if jobs.is_empty() => "idle",
                Phase::Serving => "busy",
                Phase::Retiring | Phase::Leaving { .. } | Phase::Killed { .. } => "stopping",
            };
            for (_, count) in counts.iter_mut().filter(|(name, _)| *name == state) {
                *count += 1;
            }
            if children.len() < MOST_LISTED {
                let jobs = jobs.iter().flat_map(|job| self.members_of(job));
                let runs = jobs.take(MOST_LISTED).filter_map(|job| self.runs.get(job));
                let jobs: Vec<Value> = runs
                    .map(|run| match run.slot.database() {
                        Some(database) => format!("{database}:{}", run.slot.id).into(),
                        None => run.slot.id.into(),
                    })
                    .collect();
                children.push(json!({
                    "pid": pid,
                    "state": state,
                    "jobs": jobs,
                    "done": child.map_or(0, |child| child.done),
                    "started_at": child.map(|child| child.started_at.to_string()),
                    "memory_bytes": child.and_then(|child| child.memory),
                }));
            }
        }
        for (state, count) in counts {
            let labels = labels(&pool.name, "state", state);
            self.around
                .metrics
                .children
                .get_or_create(&labels)
                .set(count);
        }
        let policy = &pool.config.policy;
        json!({
            "name": *pool.name,
            "queues": Vec::from_iter(pool.config.queues.iter().take(MOST_QUEUES)),
            "min": if pool.config.says_hello() { policy.min_children } else { 0 },
            "max": policy.max_children,
            "restarts": pool.restarts,
            "children": children,
        })
    }
}
