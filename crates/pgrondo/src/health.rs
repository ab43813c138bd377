//! The rules by which `pgrondo doctor` and the dashboard judge a queue's health. They decide what is
//! wrong and how much it matters; each of the two finds its own words for it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::admin::{
    LostWorker, Minute, QueueRecord, ScheduleRecord, Segment, Setting, UnknownKind, WorkerRecord,
};

/// How much history [`of_failures`] looks at.
pub const RECENT: Duration = Duration::from_secs(300);
const FEWEST_FAILURES: i64 = 10;
const LONG_WAIT: Duration = Duration::from_secs(300);
const LATELY_LOST: Duration = Duration::from_secs(900);
const OVERDUE: Duration = Duration::from_secs(60);

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Problem,
    Warning,
    /// Worth knowing, and no job suffers from it.
    Notice,
}

#[derive(Debug)]
pub enum Trouble<'a> {
    Paused(&'a QueueRecord),
    /// It has live jobs, and neither a worker nor clients that read it.
    Unserved(&'a QueueRecord),
    /// Its oldest due job has waited this long.
    Behind(&'a QueueRecord, Duration),
    Dead {
        jobs: u64,
        most_in: &'a QueueRecord,
    },
    /// Over half of the queue's recent attempts failed.
    Failing {
        queue: &'a str,
        failed: i64,
        attempts: i64,
    },
    /// Workers have let their leases lapse while they held jobs.
    Silent {
        workers: usize,
        jobs: u64,
    },
    /// So many workers have missed a heartbeat, though their leases still hold.
    LateWorkers(usize),
    /// Workers were lost lately, and their jobs have been taken back.
    Lost {
        workers: usize,
        rescued: u64,
    },
    UnknownKind(&'a UnknownKind),
    NoUpkeep,
    CannotFire(&'a ScheduleRecord, &'a str),
    Late(&'a ScheduleRecord, Duration),
    /// Pruning is held until this time, as the setting spells it.
    Held(&'a str),
    PruneBlocked(&'a Segment),
}

impl Trouble<'_> {
    pub fn level(&self) -> Level {
        match self {
            // With no worker, a job whose time has come is never moved to ready.
            Self::Unserved(queue) if queue.oldest_ready_at.is_some() || queue.running > 0 => {
                Level::Problem
            }
            Self::Failing { .. } | Self::UnknownKind(_) => Level::Problem,
            Self::Lost { .. } => Level::Notice,
            Self::Paused(queue) if live_jobs(queue) == 0 => Level::Notice,
            _ => Level::Warning,
        }
    }
}

pub fn live_jobs(queue: &QueueRecord) -> u64 {
    queue.ready + queue.scheduled + queue.retrying + queue.blocked + queue.running
}

/// Whether a segment still waits for the prune that was last refused its lock.
pub fn is_stuck(segment: &Segment) -> bool {
    segment.state == "retired" && segment.last_outcome.as_deref() == Some("blocked")
}

fn age(time: Timestamp) -> Duration {
    let age = Timestamp::now().duration_since(time);
    age.try_into().unwrap_or_default()
}

pub fn of_queue(queue: &QueueRecord) -> Option<Trouble<'_>> {
    if queue.paused_at.is_some() {
        return Some(Trouble::Paused(queue));
    }
    if queue.workers == 0 && !queue.read_by_clients && live_jobs(queue) > 0 {
        return Some(Trouble::Unserved(queue));
    }
    let waited = age(queue.oldest_ready_at?);
    (waited > LONG_WAIT).then_some(Trouble::Behind(queue, waited))
}

pub fn of_dead(queues: &[QueueRecord]) -> Option<Trouble<'_>> {
    let jobs = queues.iter().map(|queue| queue.dead).sum();
    let most_in = queues.iter().max_by_key(|queue| queue.dead)?;
    (jobs > 0).then_some(Trouble::Dead { jobs, most_in })
}

pub fn of_failures(history: &[Minute]) -> impl Iterator<Item = Trouble<'_>> {
    let mut sums = BTreeMap::<_, (i64, i64)>::new();
    for row in history.iter().filter(|row| age(row.minute) < RECENT) {
        let sum = sums.entry(&row.queue).or_default();
        *sum = (sum.0 + row.failures, sum.1 + row.completed);
    }
    sums.into_iter()
        .filter(|(_, (failed, completed))| *failed >= FEWEST_FAILURES && failed > completed)
        .map(|(queue, (failed, completed))| Trouble::Failing {
            queue,
            failed,
            attempts: failed + completed,
        })
}

pub fn of_silence(workers: &[WorkerRecord]) -> Option<Trouble<'static>> {
    let silent = workers.iter().filter(|w| !w.alive && w.running > 0);
    let jobs = silent.clone().map(|worker| worker.running).sum();
    let workers = silent.count();
    (workers > 0).then_some(Trouble::Silent { workers, jobs })
}

pub fn of_lateness(workers: &[WorkerRecord]) -> Option<Trouble<'static>> {
    let late = workers.iter().filter(|w| w.alive && w.late).count();
    (late > 0).then_some(Trouble::LateWorkers(late))
}

pub fn of_losses(lost: &[LostWorker]) -> Option<Trouble<'static>> {
    let lately = lost.iter().filter(|w| age(w.lost_at) < LATELY_LOST);
    let rescued = lately.clone().map(|worker| worker.rescued).sum();
    let workers = lately.count();
    (workers > 0).then_some(Trouble::Lost { workers, rescued })
}

/// The line of an error that says what went wrong. Python puts it after a traceback's last frame.
pub fn telling_line(error: &str) -> &str {
    let mut lines = error.trim().lines();
    if !error.contains("Traceback (most recent call last)") {
        return lines.next().unwrap_or_default();
    }
    let is_flush = |line: &&str| line.starts_with(|c: char| !c.is_whitespace());
    (error.rsplit_once("\n  File "))
        .and_then(|(_, rest)| rest.lines().skip(1).find(is_flush))
        .or_else(|| lines.next_back())
        .unwrap_or_default()
}

/// Upkeep is needed as soon as a worker runs or a schedule is to fire.
pub fn of_upkeep(
    workers: &[WorkerRecord],
    schedules: &[ScheduleRecord],
) -> Option<Trouble<'static>> {
    let is_needed = workers.iter().any(|w| w.alive) || schedules.iter().any(|s| !s.paused);
    let is_done = workers.iter().any(|worker| worker.alive && worker.upkeep);
    (is_needed && !is_done).then_some(Trouble::NoUpkeep)
}

pub fn of_schedule(schedule: &ScheduleRecord) -> Option<Trouble<'_>> {
    if schedule.paused {
        return None;
    }
    if let Some(error) = &schedule.error {
        return Some(Trouble::CannotFire(schedule, error));
    }
    let late = age(schedule.next_at?);
    (late > OVERDUE).then_some(Trouble::Late(schedule, late))
}

pub fn of_storage<'a>(
    config: &'a [Setting],
    segments: &'a [Segment],
) -> impl Iterator<Item = Trouble<'a>> {
    let hold = config.iter().filter(|setting| setting.name == "held_until");
    let stuck = segments.iter().filter(|segment| is_stuck(segment));
    hold.map(|until| Trouble::Held(&until.value))
        .chain(stuck.map(Trouble::PruneBlocked))
}
