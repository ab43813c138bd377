//! A core, a database and handlers, in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::worker::core::sleeper::{Answer, Event};
use crate::worker::core::{
    self, Claimed, Core, Done, Look, Order, Outcome, Row, Scope, Share, SourceId, Started,
};

pub(super) const HOME: SourceId = SourceId(0);
pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const US: Duration = Duration::from_micros(1);
pub(super) const CLAIM_TIME: Duration = Duration::from_micros(1500);

#[derive(Clone)]
pub(super) struct Job {
    pub(super) queue: &'static str,
    pub(super) kind: &'static str,
    pub(super) takes: Duration,
    pub(super) priority: u8,
    pub(super) bytes: usize,
    pub(super) options: &'static str,
}

pub(super) fn job(queue: &'static str, takes: Duration) -> Job {
    Job {
        queue,
        kind: "",
        takes,
        priority: 3,
        bytes: 10,
        options: "",
    }
}

type Held = Arc<core::Job>;

enum Step {
    Answer(Order, Claimed<Held>),
    Look(Look),
    End(Started<Held>),
}

pub(super) struct Simulation {
    pub(super) core: Core<Held>,
    pub(super) now: Instant,
    pub(super) claim_time: Duration,
    pub(super) limited: bool,
    /// Claims take nothing until then, as another worker has locked the tickets.
    /// To a look they seem locked for good.
    pub(super) locked_until: Option<Instant>,
    pub(super) finishes_land: bool,
    /// Every job that ends is snoozed, with this scope.
    pub(super) backs_off: Option<Scope>,
    /// The jobs of each chunk that started.
    pub(super) chunks: Vec<Vec<i64>>,
    pub(super) claims: usize,
    pub(super) looks: usize,
    pub(super) most_watched: usize,
    pub(super) released: usize,
    /// The size of the large args that the worker holds.
    pub(super) large_args: usize,
    pub(super) most_ahead: usize,
    /// Each start's job, its time, and how many jobs the worker then held.
    pub(super) starts: Vec<(i64, Instant, usize)>,
    jobs: Vec<Job>,
    ready: BTreeMap<&'static str, BTreeSet<(u8, i64)>>,
    steps: BTreeMap<(Instant, i64), Step>,
    serial: i64,
}

/// A queue with no limit of its own.
pub(super) fn weighing(weight: u32) -> Share {
    Share {
        concurrency: None,
        weight,
    }
}

impl Simulation {
    pub(super) fn new<'a>(slots: usize, queues: impl IntoIterator<Item = &'a str>) -> Self {
        Self::sharing(slots, queues.into_iter().map(|name| (name, weighing(1))))
    }

    pub(super) fn sharing<'a>(
        slots: usize,
        queues: impl IntoIterator<Item = (&'a str, Share)>,
    ) -> Self {
        let now = Instant::now();
        let mut core = Core::new(1, now);
        core.rules.most_claims = 3;
        core.source(HOME).may_work_until = Some(now + 86_400_000 * MS);
        core.set_slots(None, slots, now);
        for (name, share) in queues {
            core.add_queue((HOME, None, name), share, now);
        }
        Self {
            core,
            now,
            claim_time: CLAIM_TIME,
            limited: false,
            locked_until: None,
            finishes_land: true,
            backs_off: None,
            chunks: Vec::new(),
            claims: 0,
            looks: 0,
            most_watched: 0,
            released: 0,
            large_args: 0,
            most_ahead: 0,
            starts: Vec::new(),
            jobs: Vec::new(),
            ready: BTreeMap::new(),
            steps: BTreeMap::new(),
            serial: 0,
        }
    }

    /// Returns the last one's id.
    pub(super) fn enqueue(&mut self, count: usize, job: Job) -> i64 {
        for _ in 0..count {
            self.jobs.push(job.clone());
            self.make_ready(self.jobs.len() as i64 - 1);
        }
        self.jobs.len() as i64 - 1
    }

    fn make_ready(&mut self, id: i64) {
        let job = &self.jobs[id as usize];
        self.ready
            .entry(job.queue)
            .or_default()
            .insert((job.priority, id));
        self.core.polled(HOME, job.queue, self.now);
    }

    pub(super) fn started(&self, queue: &str) -> usize {
        let is_in = |start: &&(i64, _, _)| self.jobs[start.0 as usize].queue == queue;
        self.starts.iter().filter(is_in).count()
    }

    pub(super) fn start_of(&self, id: i64) -> Option<Instant> {
        self.starts
            .iter()
            .find(|start| start.0 == id)
            .map(|start| start.1)
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            let deadline = self.pass();
            let next = self.steps.first_key_value().map(|((at, _), _)| *at);
            self.now = deadline.into_iter().chain(next).fold(end, Instant::min);
            if next != Some(self.now) {
                if self.now == end {
                    return;
                }
                continue;
            }
            match self.steps.pop_first().unwrap().1 {
                Step::Answer(order, claimed) => {
                    self.core.claimed(&order.claim, claimed, self.now);
                }
                Step::Look(look) => {
                    let see = |(index, name): (usize, Arc<str>)| match self.ready.get(&*name) {
                        Some(ready) if !ready.is_empty() && self.locked_until.is_some() => (
                            index,
                            Event::Claimed(Answer {
                                more: true,
                                ..Answer::default()
                            }),
                        ),
                        Some(ready) if !ready.is_empty() => (index, Event::Sighted),
                        _ => (index, Event::Claimed(Answer::default())),
                    };
                    let news = look.queues.into_iter().map(see).collect();
                    self.core.looked(HOME, news, self.now);
                }
                Step::End(started) => {
                    let outcome = match self.backs_off {
                        None => Outcome::Completed { result: None },
                        scope => Outcome::Snoozed { delay: MS, scope },
                    };
                    self.core
                        .ended(&started, Done::new(&started.job, outcome), self.now);
                }
            }
        }
    }

    fn pass(&mut self) -> Option<Instant> {
        let pass = self.core.pass(self.now, self.large_args, || {
            self.serial += 1;
            self.serial
        });
        self.most_ahead = self.most_ahead.max(self.core.ahead_count());
        let ids = |chunk: &Vec<Started<Held>>| chunk.iter().map(|one| one.job.id).collect();
        self.chunks.extend(pass.chunks.iter().map(ids));
        for started in pass
            .starts
            .into_iter()
            .chain(pass.chunks.into_iter().flatten())
        {
            let held = self
                .core
                .source(HOME)
                .leases
                .values()
                .map(|lease| lease.jobs)
                .sum();
            self.starts.push((started.job.id, self.now, held));
            self.after(self.jobs[started.job.id as usize].takes, Step::End(started));
        }
        self.most_watched = self.most_watched.max(self.core.watched.len());
        for look in pass.looks {
            self.looks += 1;
            self.after(self.claim_time, Step::Look(look));
        }
        for order in pass.orders {
            let claimed = self.claim(&order);
            self.after(self.claim_time, Step::Answer(order, claimed));
        }
        if self.core.source(HOME).done.is_empty() || !self.finishes_land {
            return pass.deadline;
        }
        let done = std::mem::take(&mut self.core.source(HOME).done);
        self.core.source(HOME).landed(&done);
        for released in done.iter().filter(|done| done.outcome.is_some()) {
            self.released += 1;
            self.make_ready(released.id);
        }
        self.pass()
    }

    fn after(&mut self, time: Duration, step: Step) {
        self.serial += 1;
        self.steps.insert((self.now + time, self.serial), step);
    }

    fn claim(&mut self, order: &Order) -> Claimed<Held> {
        self.claims += 1;
        let is_locked = self.locked_until.is_some_and(|until| self.now < until);
        let ready = self.ready.get_mut(&*order.claim.queue).into_iter();
        let taken = ready.flat_map(|ready| std::iter::from_fn(|| ready.pop_first()));
        let run = |(priority, id): (u8, i64)| {
            let job = &self.jobs[id as usize];
            let (args, options) = (&"0".repeat(job.bytes), job.options);
            let row = Row {
                id,
                kind: job.kind,
                priority,
                args,
                args_len: job.bytes,
                options,
                ..Row::default()
            };
            Arc::new(core::Job::new(Arc::clone(&order.claim), &row))
        };
        let runs: Vec<_> = taken
            .take(if is_locked { 0 } else { order.jobs })
            .map(run)
            .collect();
        let jobs = runs.len();
        let answer = Answer {
            jobs,
            full: jobs == order.jobs,
            more: jobs > 0 || is_locked,
            ..Answer::default()
        };
        Claimed {
            jobs: runs,
            answer,
            limited: self.limited,
            hint: None,
        }
    }
}
