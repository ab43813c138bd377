//! The last minutes in fine grain, for the live charts. The database's own history is by the minute.
//!
//! A sample is taken whenever the counts are read, so there are none while nobody looks.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use jiff::Timestamp;

pub const KEPT_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Running totals, of which only the growth matters.
    pub completed: i64,
    pub failures: i64,
    pub ready: i64,
    /// Seconds that the oldest ready job has waited.
    pub oldest: f64,
}

type Round = (Timestamp, HashMap<String, Sample>);

#[derive(Default)]
pub struct Samples(Mutex<VecDeque<Round>>);

impl Samples {
    pub fn record(&self, at: Timestamp, queues: HashMap<String, Sample>) {
        let mut rounds = self.0.lock().unwrap();
        let since = |then| at.duration_since(then).as_secs_f64();
        // A slow count can end after a later one.
        if rounds.back().is_some_and(|(last, _)| at <= *last) {
            return;
        }
        // However short the refresh, about two a second are kept.
        if rounds
            .iter()
            .nth_back(1)
            .is_some_and(|(before, _)| since(*before) < 1.0)
        {
            rounds.pop_back();
        }
        rounds.retain(|(then, _)| since(*then) <= KEPT_SECONDS);
        rounds.push_back((at, queues));
    }

    /// Oldest first, for one queue or for all together. `until` keeps a chart from running ahead of
    /// the counts beside it.
    pub fn of(&self, queue: Option<&str>, until: Timestamp) -> Vec<(Timestamp, Sample)> {
        let rounds = self.0.lock().unwrap();
        let pick = |queues: &HashMap<String, Sample>| match queue {
            Some(name) => queues.get(name).copied().unwrap_or_default(),
            None => queues.values().fold(Sample::default(), |sum, one| Sample {
                completed: sum.completed + one.completed,
                failures: sum.failures + one.failures,
                ready: sum.ready + one.ready,
                oldest: sum.oldest.max(one.oldest),
            }),
        };
        rounds
            .iter()
            .filter(|(at, _)| *at <= until)
            .map(|(at, queues)| (*at, pick(queues)))
            .collect()
    }
}
