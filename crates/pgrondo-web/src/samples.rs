//! The last minutes in fine grain, for the live charts. The database's own history is by the minute.
//!
//! A sample is taken whenever the counts are read, so there are none while nobody looks.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};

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

impl Sample {
    fn plus(self, other: &Self) -> Self {
        Self {
            completed: self.completed + other.completed,
            failures: self.failures + other.failures,
            ready: self.ready + other.ready,
            oldest: self.oldest.max(other.oldest),
        }
    }
}

type Series = Vec<(Timestamp, Sample)>;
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
    pub fn of(&self, queue: Option<&str>, until: Timestamp) -> Series {
        let rounds = self.0.lock().unwrap();
        let pick = |queues: &HashMap<String, Sample>| match queue {
            Some(name) => queues.get(name).copied().unwrap_or_default(),
            None => queues.values().fold(Sample::default(), Sample::plus),
        };
        rounds
            .iter()
            .filter(|(at, _)| *at <= until)
            .map(|(at, queues)| (*at, pick(queues)))
            .collect()
    }
}

/// The sum of several databases, at the times of the one that has most samples. Where another has
/// no sample its nearest stands in, or its running totals would look like a burst of work.
pub fn together(mut all: Vec<Series>) -> Series {
    // One request samples them all, though not at the same instant.
    const SKEW: SignedDuration = SignedDuration::from_millis(50);
    all.sort_by_key(Vec::len);
    let mut sums = all.pop().unwrap_or_default();
    for series in &all {
        for (at, sum) in &mut sums {
            let after = series.partition_point(|(then, _)| *then <= *at + SKEW);
            if let Some((_, sample)) = series.get(after.saturating_sub(1)) {
                *sum = sum.plus(sample);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_that_was_sampled_late_or_not_at_all_makes_no_burst() {
        let series = |points: &[(i64, i64)]| -> Series {
            let point = |&(millis, completed): &(i64, i64)| {
                let sample = Sample {
                    completed,
                    ..Sample::default()
                };
                (Timestamp::from_millisecond(millis).unwrap(), sample)
            };
            points.iter().map(point).collect()
        };
        let sums = together(vec![
            series(&[(0, 1), (2000, 2), (4000, 3), (6000, 4)]),
            series(&[(2010, 500), (4010, 510)]),
            series(&[]),
        ]);
        let sums: Vec<_> = sums.iter().map(|(_, sum)| sum.completed).collect();
        assert_eq!(sums, [501, 502, 513, 514]);
    }
}
