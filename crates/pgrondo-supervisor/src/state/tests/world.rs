//! Processes, a worker and a clock around the real state machine, with what must always hold.
//! The property test walks this world at random, and the model checker walks all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pgrondo::worker::Stop;

use super::super::child::Role;
use super::super::*;

const POOL: PoolId = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process {
    pub launched_at: Time,
    pub concurrency: usize,
    /// Those past `concurrency` have not started.
    pub jobs: Vec<JobId>,
    pub start_by: BTreeMap<JobId, Time>,
    pub taken_back: BTreeSet<JobId>,
    pub asked: BTreeSet<JobId>,
    pub recalled: BTreeSet<JobId>,
    /// Jobs that it stopped when it had no other. Their subprocesses last until it exits.
    pub leftovers: BTreeSet<JobId>,
    pub dismissed: bool,
    pub killed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Arrive(Job),
    Hello(ChildId),
    Answer(ChildId, JobId, Answer),
    HangUp(ChildId),
    Exit(ChildId),
    Cancel(JobId),
    Recycle(ChildId),
    /// An event about a dead child, which was on its way when the child was removed.
    Echo(Event),
    Gate(bool),
    Reload(Policy),
    Close,
    /// Time passes, but never beyond the next turn.
    Wait(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub state: State,
    pub processes: BTreeMap<ChildId, Process>,
    pub last_dead: Option<ChildId>,
    /// Jobs that have no verdict yet.
    pub jobs: BTreeMap<JobId, Job>,
    pub slots: usize,
    /// What the next child to say hello offers.
    pub shares_clock: bool,
    /// No child of a pool of one may be launched before this.
    pub rest_until: Time,
    pub broken: Option<&'static str>,
}

impl World {
    pub fn new(policy: Policy, without: Option<Protection>) -> Self {
        let mut world = Self {
            state: State {
                without,
                ..State::default()
            },
            processes: BTreeMap::new(),
            last_dead: None,
            jobs: BTreeMap::new(),
            slots: 0,
            shares_clock: true,
            rest_until: Time::ZERO,
            broken: None,
        };
        world.state.add_pool(policy);
        world.take(Step::Gate(true));
        world
    }

    pub fn policy(&self) -> &Policy {
        &self.state.pools[POOL].policy
    }

    pub fn is_open(&self) -> bool {
        self.state.pools[POOL].open
    }

    pub fn is_closed(&self) -> bool {
        self.state.pools[POOL].closed
    }

    /// What the children could do next if they kept the protocol.
    pub fn child_steps(&self, steps: &mut Vec<Step>) {
        for (&id, process) in &self.processes {
            if process.killed || process.dismissed {
                steps.push(Step::Exit(id));
                continue;
            }
            if process.concurrency == 0 {
                steps.push(Step::Hello(id));
            }
            let late = process.taken_back.first();
            steps.extend(late.map(|job| Step::Answer(id, *job, Answer::Returned)));
            for (index, job) in process.jobs.iter().enumerate() {
                let answer = if process.asked.contains(job) {
                    Answer::Failed
                } else if index < process.concurrency {
                    Answer::Done
                } else if process.recalled.contains(job) {
                    Answer::Returned
                } else {
                    continue;
                };
                steps.push(Step::Answer(id, *job, answer));
            }
        }
    }

    fn require(&mut self, holds: bool, rule: &'static str) {
        if !holds {
            self.broken.get_or_insert(rule);
        }
    }

    pub fn take(&mut self, step: Step) {
        let (now, pool) = (self.state.now, POOL);
        let mut chargeable = Vec::new();
        let event = match step {
            Step::Wait(span) => return self.wait(span),
            Step::Echo(event) => {
                let before = self.state.clone();
                self.state.handle(now, event);
                return self.require(self.state == before, "a late event touches no successor");
            }
            Step::Arrive(job) => {
                self.jobs.insert(job.id, job);
                Event::Job { pool, job }
            }
            Step::Hello(child) => {
                let concurrency = self.policy().jobs_per_child;
                self.processes.get_mut(&child).unwrap().concurrency = concurrency;
                Event::Hello {
                    child,
                    concurrency,
                    ahead: true,
                    shares_clock: self.shares_clock,
                    announces_starts: false,
                }
            }
            Step::Answer(child, job, answer)
                if self.processes[&child].taken_back.contains(&job) =>
            {
                self.processes
                    .get_mut(&child)
                    .unwrap()
                    .taken_back
                    .remove(&job);
                Event::Answer { child, job, answer }
            }
            Step::Answer(child, job, answer) => {
                let process = self.processes.get_mut(&child).unwrap();
                let index = process.jobs.iter().position(|id| *id == job).unwrap();
                process.jobs.remove(index);
                process.recalled.remove(&job);
                process.start_by.remove(&job);
                if process.asked.remove(&job) && index == 0 && process.jobs.is_empty() {
                    process.leftovers.insert(job);
                }
                Event::Answer { child, job, answer }
            }
            Step::HangUp(child) => {
                self.processes.get_mut(&child).unwrap().dismissed = true;
                Event::HungUp { child }
            }
            Step::Exit(child) => {
                let process = self.processes.remove(&child).unwrap();
                self.last_dead = Some(child);
                if !process.killed && !process.dismissed && self.is_a_pool_of_one() {
                    self.rest_until = process.launched_at + self.policy().retry_interval;
                }
                chargeable.extend(process.jobs.into_iter().take(process.concurrency));
                let blame = Blame::Jobs;
                Event::Exited { child, blame }
            }
            Step::Cancel(job) => {
                let holder = (self.processes.iter()).find(|(_, it)| it.jobs.contains(&job));
                let at = holder.map_or(Place::Pool(pool), |(id, _)| Place::Child(*id));
                let reason = Stop::Cancel;
                Event::Stop {
                    job,
                    at,
                    reason,
                    deadline: None,
                }
            }
            Step::Recycle(child) => Event::Recycle { child },
            Step::Gate(open) => Event::Gate { pool, open },
            Step::Reload(policy) => {
                self.rest_until = Time::ZERO;
                Event::Reload { pool, policy }
            }
            Step::Close => Event::Close { pool },
        };
        let running = self.running();
        self.state.handle(now, event);
        self.obey(&chargeable);
        let is_within = self.running() <= self.policy().concurrency.max(running);
        self.require(is_within, "no more jobs start than the concurrency allows");
        self.check();
    }

    /// With no other child and no successor, the next launch can only be the retry.
    fn is_a_pool_of_one(&self) -> bool {
        self.policy().max_children == 1 && self.state.pools[POOL].children.len() == 1
    }

    fn running(&self) -> usize {
        let started = |process: &Process| process.jobs.len().min(process.concurrency);
        self.processes.values().map(started).sum()
    }

    fn wait(&mut self, span: Duration) {
        let now = self.state.now;
        let until = (self.state.next_turn().unwrap_or(Time::MAX)).clamp(now, now + span);
        let before = self.processes.len();
        self.state.turn(until);
        self.obey(&[]);
        self.require(
            self.processes.len() <= before + 1,
            "one child starts per turn",
        );
        let is_served = self
            .state
            .time_queue
            .first()
            .is_none_or(|(at, _)| *at > until);
        self.require(is_served, "a turn leaves no deadline behind");
        self.check();
    }

    fn obey(&mut self, chargeable: &[JobId]) {
        while let Some(command) = self.state.poll_command() {
            match command {
                Command::Launch { child, .. } => self.launch(child),
                Command::Send { child, job } => self.send(child, job, None),
                Command::SendAhead {
                    child,
                    job,
                    start_by,
                } => self.send(child, job, Some(start_by)),
                Command::DrainSocket { child } => {
                    self.state
                        .handle(self.state.now, Event::SocketDrained { child });
                }
                Command::TakeBack { child, job } => {
                    let process = self.processes.get_mut(&child).unwrap();
                    let index = process.jobs.iter().position(|id| *id == job).unwrap();
                    process.jobs.remove(index);
                    process.asked.remove(&job);
                    process.recalled.remove(&job);
                    process.taken_back.insert(job);
                    let start_by = process.start_by.remove(&job);
                    let is_late = start_by.is_some_and(|at| at <= self.state.now);
                    let is_safe = is_late && index >= process.concurrency;
                    self.require(is_safe, "a job that is taken back can never start");
                }
                Command::Ask { child, job, reason } => {
                    let process = self.processes.get_mut(&child).unwrap();
                    process.asked.insert(job);
                    let has_started = process
                        .jobs
                        .iter()
                        .take(process.concurrency)
                        .any(|id| *id == job);
                    let is_fair = has_started || reason != Stop::Timeout;
                    self.require(is_fair, "a job that has not started does not time out");
                }
                Command::Recall { child } => {
                    let process = self.processes.get_mut(&child).unwrap();
                    process
                        .recalled
                        .extend(process.jobs.iter().skip(process.concurrency));
                }
                Command::Dismiss { child } => {
                    let process = self.processes.get_mut(&child).unwrap();
                    process.dismissed = true;
                    let is_idle = process.jobs.is_empty() && process.taken_back.is_empty();
                    self.require(is_idle, "a busy child is not dismissed");
                }
                Command::Kill { child } => self.processes.get_mut(&child).unwrap().killed = true,
                Command::Finish { job, verdict } => self.finish(job, verdict, chargeable),
                Command::Slots { slots, .. } => self.slots = slots,
                Command::ReportDeath { .. } => {}
            }
        }
    }

    fn send(&mut self, child: ChildId, job: JobId, start_by: Option<Time>) {
        let is_elsewhere = self.processes.values().any(|it| it.jobs.contains(&job));
        let is_here = self.processes[&child].taken_back.contains(&job);
        self.require(!is_elsewhere && !is_here, "a job is in one child, once");
        let Job {
            may_go_ahead,
            latest_start,
            ..
        } = self.jobs[&job];
        let process = self.processes.get_mut(&child).unwrap();
        process.jobs.push(job);
        process.start_by.extend(start_by.map(|at| (job, at)));
        let starts_now = process.jobs.len() <= process.concurrency;
        let listens = process.concurrency > 0 && !process.dismissed && !process.killed;
        let can_take = (starts_now || may_go_ahead) && listens;
        self.require(can_take, "a job goes to a child that can take it");
        let starts_by = if starts_now {
            Some(self.state.now)
        } else {
            start_by
        };
        let is_in_time = latest_start.is_none_or(|latest| starts_by.is_some_and(|at| at <= latest));
        self.require(is_in_time, "no job can start after its latest start");
    }

    fn launch(&mut self, child: ChildId) {
        let is_taken = self.processes.keys().any(|other| other.slot == child.slot);
        self.require(!is_taken, "no slot is used twice");
        self.require(
            self.is_open() && !self.is_closed(),
            "a shut gate holds children back",
        );
        let launched_at = self.state.now;
        self.require(
            launched_at >= self.rest_until,
            "a retry comes no sooner than its interval",
        );
        let process = Process {
            launched_at,
            ..Process::default()
        };
        self.processes.insert(child, process);
    }

    fn finish(&mut self, job: JobId, verdict: Verdict, chargeable: &[JobId]) {
        let was_open = self.jobs.remove(&job).is_some();
        self.require(was_open, "a job has one verdict");
        let lingers = |it: &Process| it.jobs.contains(&job) || it.leftovers.contains(&job);
        let lingers = self.processes.values().any(lingers);
        self.require(!lingers, "a job is dead before its verdict");
        if let Verdict::Crashed { only_job } = verdict {
            let is_fair = chargeable.contains(&job) && only_job == (chargeable.len() == 1);
            self.require(is_fair, "a crash is laid on the jobs that had started");
        }
    }

    fn check(&mut self) {
        let (state, pool) = (&self.state, &self.state.pools[POOL]);
        let mut placed: Vec<_> = pool.pending.iter().map(|held| held.job.id).collect();
        let (mut is_queued_once, mut is_watched, mut members) = (true, true, 0);
        for &id in &pool.children {
            let child = &state.children[id];
            placed.extend(child.jobs.iter().map(|held| held.job.id));
            placed.extend(child.owed.map(|(job, _)| job));
            members += usize::from(child.role == Role::Member);
            let count = |queue: &VecDeque<ChildId>| queue.iter().filter(|it| **it == id).count();
            let alarm =
                (child.alarm).filter(|at| state.time_queue.contains(&(*at, Alarm::Child(id))));
            let queues = (
                count(&state.start_queue),
                count(&pool.state_queue),
                alarm.is_some(),
            );
            is_queued_once &= match child.phase {
                Phase::Due => queues == (1, 0, false),
                Phase::Gated => queues == (0, 1, false) && !pool.open,
                Phase::BackingOff => queues == (0, 0, true),
                _ => queues.0 + queues.1 == 0 && self.processes.contains_key(&id),
            };
            let deadline = match child.phase {
                Phase::BackingOff => Some(state.now + pool.policy.backoff(u32::MAX)),
                Phase::Starting => Some(child.launched_at + pool.policy.start_timeout),
                Phase::Leaving { kill_at, .. } => Some(kill_at),
                Phase::Serving | Phase::Retiring => (child.started())
                    .filter_map(|held| {
                        let (timeout, grace) = (held.job.timeout, pool.policy.kill_after);
                        Some(held.stop.next(Some(held.since), timeout, grace)?.1)
                    })
                    .min(),
                _ => None,
            };
            is_watched &= deadline.is_none_or(|deadline| alarm.is_some_and(|at| at <= deadline));
        }
        placed.sort_unstable();
        let has_all = placed.iter().eq(self.jobs.keys()) && pool.held == placed.len();
        let is_sized =
            members == pool.members && (pool.closed || members >= pool.policy.min_children);
        let could_start = !pool.free.is_empty() && pool.running < pool.policy.concurrency;
        let is_waiting = pool.pending.is_empty() || (!could_start && pool.alarm.is_some());
        let is_counted = pool.running == self.running();
        let is_deaf = pool.slots == 0 && pool.children.is_empty() && !pool.closed;
        self.require(has_all, "no job is dropped");
        self.require(
            is_queued_once,
            "a child that is not running is in exactly one queue",
        );
        self.require(is_watched, "no child waits past its deadline");
        self.require(is_sized, "the pool keeps its least size");
        self.require(is_waiting, "no job waits beside a free child, or for ever");
        self.require(is_counted, "the supervisor knows which jobs have started");
        self.require(!is_deaf, "a pool with no child still hears of work");
    }
}
