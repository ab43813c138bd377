//! A desk, a database and handlers, in virtual time.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::worker::queue::Queue;
use crate::worker::run::Row;
use crate::worker::turn::Order;

pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const US: Duration = Duration::from_micros(1);
pub(super) const CLAIM_TIME: Duration = Duration::from_micros(1500);

#[derive(Clone)]
pub(super) struct Job {
    pub(super) queue: &'static str,
    pub(super) takes: Duration,
    pub(super) priority: u8,
    pub(super) bytes: usize,
    pub(super) options: &'static str,
}

pub(super) fn job(queue: &'static str, takes: Duration) -> Job {
    Job {
        queue,
        takes,
        priority: 3,
        bytes: 10,
        options: "",
    }
}

enum Step {
    Answer(Order, Claimed),
    End(Started),
}

pub(super) struct Simulation {
    pub(super) desk: Desk,
    pub(super) now: Instant,
    pub(super) claim_time: Duration,
    pub(super) limited: bool,
    pub(super) finishes_land: bool,
    pub(super) claims: usize,
    pub(super) released: usize,
    pub(super) most_ahead: usize,
    /// Each start's job, its time, and how many jobs the worker then held.
    pub(super) starts: Vec<(i64, Instant, usize)>,
    jobs: Vec<Job>,
    ready: BTreeMap<&'static str, BTreeSet<(u8, i64)>>,
    steps: BTreeMap<(Instant, i64), Step>,
    serial: i64,
}

impl Simulation {
    pub(super) fn new(slots: usize, queues: impl IntoIterator<Item = impl Into<Queue>>) -> Self {
        let now = Instant::now();
        let mut desk = Desk::new(now);
        desk.rules.most_claims = 3;
        desk.licensed_until = Some(now + 86_400_000 * MS);
        desk.set_slots(None, slots, now);
        for queue in queues {
            desk.add_queue(None, &queue.into(), now);
        }
        Self {
            desk,
            now,
            claim_time: CLAIM_TIME,
            limited: false,
            finishes_land: true,
            claims: 0,
            released: 0,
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
        self.desk.polled(&[job.queue.to_owned()], self.now);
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
            let deadline = self.turn();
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
                    self.desk
                        .claimed((order.lane, order.claim.lease), claimed, self.now);
                }
                Step::End(job) => {
                    let outcome = Outcome::Completed { result: None };
                    self.desk
                        .ended(&job, &outcome, Done::new(&job.run, &outcome), self.now);
                }
            }
        }
    }

    fn turn(&mut self) -> Option<Instant> {
        let turn = self.desk.turn(self.now, || {
            self.serial += 1;
            self.serial
        });
        self.most_ahead = self.most_ahead.max(self.desk.ahead_count());
        for job in turn.starts {
            let held = self.desk.leases.values().map(|lease| lease.jobs).sum();
            self.starts.push((job.run.id, self.now, held));
            self.after(self.jobs[job.run.id as usize].takes, Step::End(job));
        }
        for order in turn.orders {
            let claimed = self.claim(&order);
            self.after(self.claim_time, Step::Answer(order, claimed));
        }
        if self.desk.done.is_empty() || !self.finishes_land {
            return turn.deadline;
        }
        let done = std::mem::take(&mut self.desk.done);
        self.desk.landed(&done, done.iter().map(Done::bytes).sum());
        for released in done.iter().filter(|done| done.outcome.is_some()) {
            self.released += 1;
            self.make_ready(released.id);
        }
        self.turn()
    }

    fn after(&mut self, time: Duration, step: Step) {
        self.serial += 1;
        self.steps.insert((self.now + time, self.serial), step);
    }

    fn claim(&mut self, order: &Order) -> Claimed {
        self.claims += 1;
        let ready = self.ready.get_mut(&*order.claim.queue).into_iter();
        let taken = ready.flat_map(|ready| std::iter::from_fn(|| ready.pop_first()));
        let run = |(priority, id): (u8, i64)| {
            let job = &self.jobs[id as usize];
            let (args, options) = (&"0".repeat(job.bytes), job.options);
            let row = Row {
                id,
                priority,
                args,
                options,
                ..Row::default()
            };
            Arc::new(Run::new(Arc::clone(&order.claim), &row))
        };
        let runs: Vec<_> = taken.take(order.jobs).map(run).collect();
        let jobs = runs.len();
        let answer = Answer {
            jobs,
            full: jobs == order.jobs,
            more: jobs > 0,
            ..Answer::default()
        };
        Claimed {
            runs,
            answer,
            limited: self.limited,
            mark: None,
        }
    }
}
