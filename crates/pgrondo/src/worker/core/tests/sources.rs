//! Two databases, whose ids and leases collide, behind one set of slots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::simulation::{MS, weighing};
use crate::worker::core::sleeper::{Answer, Event};
use crate::worker::core::{
    Claimed, Core, Done, Job, Look, Order, Outcome, Row, Share, SourceId, Started,
};

const BOTH: [SourceId; 2] = [SourceId(0), SourceId(1)];

/// Each source's job 7 runs, under lease 1.
fn running_twins(now: Instant) -> Core<Arc<Job>> {
    let mut core = Core::new(2, now);
    core.set_slots(None, 4, now);
    for source in BOTH {
        core.source(source).may_work_until = Some(now + 1000 * MS);
        core.add_queue((source, None, "q"), weighing(1), now);
    }
    for order in core.pass(now, 0, || 1).orders {
        let row = Row {
            id: 7,
            ..Row::default()
        };
        let claimed = Claimed {
            jobs: vec![Arc::new(Job::new(Arc::clone(&order.claim), &row))],
            answer: Answer {
                jobs: 1,
                more: true,
                ..Answer::default()
            },
            limited: false,
            hint: None,
        };
        core.claimed(&order.claim, claimed, now);
    }
    core.source(BOTH[0]).schema_is_wrong = true;
    core.source(BOTH[1]).schema_is_wrong = true;
    let starts = core.pass(now, 0, || 2).starts;
    assert_ne!(starts[0].job.run_id(), starts[1].job.run_id());
    core
}

#[test]
fn news_from_one_source_stops_only_its_own_jobs() {
    let now = Instant::now();
    let mut core = running_twins(now);
    core.cancel(BOTH[1], vec![7], now);
    core.lose(BOTH[1], vec![1], now + MS, now + MS);
    core.fence(BOTH[1], now, now);
    let stopped: Vec<_> = core
        .stops
        .iter()
        .map(|(job, ..)| job.claim.source)
        .collect();
    assert_eq!(stopped, [BOTH[1]; 3]);
}

#[test]
fn a_source_that_may_not_claim_holds_up_no_other() {
    for source in BOTH {
        let now = Instant::now();
        let mut core = running_twins(now);
        core.source(source).schema_is_wrong = false;
        let orders = core.pass(now, 0, || 3).orders;
        assert!(matches!(&orders[..], [order] if order.claim.source == source));
    }
}

enum Step {
    Answer(Order),
    Look(Look),
    End(Started<Arc<Job>>),
}

/// Databases that never run out of jobs, in virtual time.
struct Fleet {
    core: Core<Arc<Job>>,
    now: Instant,
    steps: BTreeMap<(Instant, i64), Step>,
    serial: i64,
    /// How long each database's jobs take.
    takes: Vec<Duration>,
    /// Its claims are not answered, and its outcomes do not land.
    stalled: Option<SourceId>,
    /// The next claim there brings a job that must run alone.
    solo: Option<SourceId>,
    /// The databases from this one on are far away and empty, and have `notify` off.
    first_idle: usize,
    /// How long the first database takes to answer.
    first_trip: Duration,
    started: Vec<usize>,
    most_running: usize,
}

impl Fleet {
    fn new(slots: Option<usize>, concurrency: Option<usize>, takes: &[Duration]) -> Self {
        let now = Instant::now();
        let mut core = Core::new(0, now);
        slots.inspect(|slots| core.set_slots(None, *slots, now));
        core.serve(
            None,
            "q",
            Share {
                concurrency,
                weight: 1,
            },
            now,
        );
        for _ in takes {
            let source = core.add_source(None, 3, now);
            core.source(source).may_work_until = Some(now + 86_400_000 * MS);
        }
        Self {
            core,
            now,
            steps: BTreeMap::new(),
            serial: 0,
            takes: takes.to_vec(),
            stalled: None,
            solo: None,
            first_idle: takes.len(),
            first_trip: MS,
            started: vec![0; takes.len()],
            most_running: 0,
        }
    }

    /// Returns how many jobs of each database started.
    fn run(&mut self, time: Duration) -> Vec<usize> {
        let end = self.now + time;
        self.started.fill(0);
        while self.now < end {
            let due = self.pass();
            let next = self.steps.first_key_value().map(|((at, _), _)| *at);
            self.now = due.into_iter().chain(next).fold(end, Instant::min);
            if next == Some(self.now) {
                let (_, step) = self.steps.pop_first().unwrap();
                self.take(step);
            }
        }
        self.started.clone()
    }

    fn pass(&mut self) -> Option<Instant> {
        for source in (0..self.takes.len())
            .map(SourceId)
            .filter(|it| Some(*it) != self.stalled)
        {
            let done = std::mem::take(&mut self.core.source(source).done);
            self.core.source(source).landed(&done);
        }
        let pass = self.core.pass(self.now, 0, || {
            self.serial += 1;
            self.serial
        });
        self.most_running = self.most_running.max(self.core.running_count());
        let mut steps = Vec::new();
        for started in pass.starts {
            let source = started.job.claim.source.0;
            assert!(!started.job.is_solo() || self.core.running_count() == 1);
            self.started[source] += 1;
            steps.push((self.takes[source], Step::End(started)));
        }
        let answered = pass
            .orders
            .into_iter()
            .filter(|it| Some(it.claim.source) != self.stalled);
        let trip = |source: SourceId| match source.0 {
            0 => self.first_trip,
            nth if nth < self.first_idle => MS,
            _ => 20 * MS,
        };
        steps.extend(answered.map(|order| (trip(order.claim.source), Step::Answer(order))));
        steps.extend((pass.looks.into_iter()).map(|look| (trip(look.source), Step::Look(look))));
        for (time, step) in steps {
            self.serial += 1;
            self.steps.insert((self.now + time, self.serial), step);
        }
        let has_outcomes = |id| Some(id) != self.stalled && !self.core.source(id).done.is_empty();
        match (0..self.takes.len()).map(SourceId).any(has_outcomes) {
            true => Some(self.now + MS / 10),
            false => pass.deadline,
        }
    }

    fn take(&mut self, step: Step) {
        let nothing = Answer {
            wait: Some(200 * MS),
            ..Answer::default()
        };
        match step {
            Step::Look(look) => {
                let news = (look.queues.iter()).map(|(index, _)| (*index, Event::Claimed(nothing)));
                self.core.looked(look.source, news.collect(), self.now);
            }
            Step::Answer(order) if order.claim.source.0 >= self.first_idle => {
                let claimed = Claimed {
                    jobs: Vec::new(),
                    answer: nothing,
                    limited: false,
                    hint: None,
                };
                self.core.claimed(&order.claim, claimed, self.now);
            }
            Step::End(started) => {
                let done = Done::new(&started.job, Outcome::Completed { result: None });
                self.core.ended(&started, done, self.now);
            }
            Step::Answer(order) => {
                let is_solo = self.solo.take_if(|it| *it == order.claim.source).is_some();
                let options = if is_solo { r#"{"solo": true}"# } else { "" };
                let row = Row {
                    options,
                    ..Row::default()
                };
                let job = |_| Arc::new(Job::new(Arc::clone(&order.claim), &row));
                let claimed = Claimed {
                    jobs: (0..order.jobs).map(job).collect(),
                    answer: Answer {
                        jobs: order.jobs,
                        full: true,
                        more: true,
                        ..Answer::default()
                    },
                    limited: false,
                    hint: None,
                };
                self.core.claimed(&order.claim, claimed, self.now);
            }
        }
    }
}

#[test]
fn databases_share_the_slots_and_a_queues_limit_evenly() {
    let takes = [MS, 5 * MS, 40 * MS];
    for (slots, concurrency, limit) in [
        (Some(6), None, 6),
        (None, Some(6), 6),
        (Some(6), Some(6), 6),
        (Some(50), Some(6), 6),
        (Some(50), Some(1), 1),
    ] {
        let mut fleet = Fleet::new(slots, concurrency, &takes);
        let started = fleet.run(4000 * MS);
        assert_eq!(fleet.most_running, limit);
        for (jobs, takes) in started.iter().zip(takes) {
            let share = *jobs as f64 * takes.as_secs_f64() / (4.0 * limit as f64);
            assert!(
                (0.2..0.45).contains(&share),
                "{slots:?}, {concurrency:?}: {started:?}"
            );
        }
    }
}

#[test]
fn a_stalled_claim_keeps_no_slot_idle() {
    for slots in [1, 8] {
        let mut fleet = Fleet::new(Some(slots), None, &[20 * MS; 2]);
        fleet.stalled = Some(BOTH[0]);
        assert!(fleet.run(2000 * MS)[1] > 85 * slots);
    }
}

#[test]
fn a_database_whose_every_claim_is_slow_is_not_starved_by_a_backlog_elsewhere() {
    for (slots, trip) in [(1, 300), (2, 300), (8, 400), (8, 1500)] {
        let mut fleet = Fleet::new(Some(slots), None, &[10_000 * MS; 2]);
        fleet.first_trip = trip * MS;
        let started = fleet.run(600_000 * MS);
        let neither_starves = started.iter().all(|jobs| *jobs > 20);
        assert!(neither_starves, "{slots}, {trip}: {started:?}");
    }
}

#[test]
fn databases_that_are_away_take_no_share() {
    let mut fleet = Fleet::new(Some(200), None, &[20 * MS; 50]);
    for away in 1..50 {
        fleet.core.source(SourceId(away)).may_work_until = None;
    }
    assert!(fleet.run(200 * MS)[0] > 1600);
}

#[test]
fn the_outcomes_of_databases_that_lost_their_leases_spend_no_budget() {
    let mut fleet = Fleet::new(Some(4), None, &[20 * MS; 80]);
    fleet.core.rules.byte_budget = Some(33 << 20);
    for away in (1..80).map(SourceId) {
        fleet.core.source(away).done_bytes = 500_000;
        fleet.core.fence(away, fleet.now, fleet.now);
    }
    assert!(fleet.run(200 * MS)[0] > 30);
}

#[test]
fn the_polls_of_idle_databases_keep_no_slot_idle() {
    let mut fleet = Fleet::new(Some(4), None, &[20 * MS; 80]);
    fleet.first_idle = 1;
    fleet.run(1000 * MS);
    let started = fleet.run(1000 * MS)[0];
    assert!(started > 180, "{started} of 200");
}

#[test]
fn a_solo_job_waits_only_briefly_for_a_stalled_database() {
    let mut fleet = Fleet::new(Some(4), None, &[20 * MS; 2]);
    fleet.run(110 * MS);
    (fleet.stalled, fleet.solo) = (Some(BOTH[0]), Some(BOTH[1]));
    fleet.run(100 * MS);
    assert_eq!(fleet.run(800 * MS), [0, 0]);
    assert_eq!(fleet.run(700 * MS), [0, 1]);
    fleet.run(700 * MS);
    assert!(fleet.run(1000 * MS)[1] > 150);
}

#[test]
fn outcomes_wait_for_company_longer_only_among_busy_databases_and_within_a_bound() {
    let waits = |databases: usize, takes: Duration| {
        let mut fleet = Fleet::new(Some(400), None, &[takes]);
        fleet.run(30 * MS);
        for _ in 1..databases {
            let rival = fleet.core.add_source(None, 3, fleet.now);
            fleet.core.source(rival).running = 1;
        }
        let job = Arc::clone(fleet.core.running().next().unwrap());
        (fleet.core.source(BOTH[0])).push_done(Done::new(&job, Outcome::Released));
        let pauses = (0..).map_while(|nth| fleet.core.pause_before_finish(BOTH[0], nth));
        pauses.sum::<Duration>()
    };
    assert_eq!(
        [1, 2, 12].map(|n| waits(n, 2 * MS)),
        [2, 6, 30].map(|n| n * MS)
    );
    assert_eq!([1, 12].map(|n| waits(n, 500 * MS)), [MS / 2; 2]);
}
