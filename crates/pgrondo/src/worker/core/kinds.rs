//! Counts of attempts by kind, kept until a heartbeat hands them over.
//!
//! The counters are those of `sql/functions/4_features/17_kind_counts.sql`.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::outcome::Outcome;

/// Between two heartbeats, kinds beyond this many are counted together.
const MOST_KINDS: usize = 2000;
const OTHER: &str = "(other)";
/// The last one holds all times from eleven days up.
const BUCKETS: usize = 160;
const WAITS: usize = 256;
const RUNS: usize = 512;

#[derive(Debug)]
struct Kind {
    name: Box<str>,
    /// Completed, failed, and ended otherwise.
    outcomes: [u32; 3],
    waits: [u32; BUCKETS],
    runs: [u32; BUCKETS],
}

#[derive(Debug, Default)]
pub struct KindCounts {
    kinds: Vec<Kind>,
    by_name: HashMap<Box<str>, usize>,
    /// Jobs of a kind tend to come together, and then need no hashing.
    latest: usize,
}

impl KindCounts {
    /// `outcome` is a place in [`Outcome::NAMES`].
    pub fn add(&mut self, kind: &str, outcome: usize, wait: Duration, run: Duration) {
        let counter = match Outcome::NAMES[outcome] {
            "completed" => 0,
            "failed" | "crashed" => 1,
            // These were no attempts, and their run times would pass for those of quick jobs.
            "released" | "unknown_kind" => return,
            _ => 2,
        };
        if (self.kinds.get(self.latest)).is_none_or(|latest| &*latest.name != kind) {
            self.latest = self.index_of(kind);
        }
        let counts = &mut self.kinds[self.latest];
        counts.outcomes[counter] += 1;
        counts.waits[bucket(wait)] += 1;
        counts.runs[bucket(run)] += 1;
    }

    fn index_of(&mut self, kind: &str) -> usize {
        if let Some(&index) = self.by_name.get(kind) {
            return index;
        }
        if self.kinds.len() >= MOST_KINDS && kind != OTHER {
            return self.index_of(OTHER);
        }
        self.by_name.insert(kind.into(), self.kinds.len());
        self.kinds.push(Kind {
            name: kind.into(),
            outcomes: [0; 3],
            waits: [0; BUCKETS],
            runs: [0; BUCKETS],
        });
        self.kinds.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// As a heartbeat's `kind_counts`.
    pub fn to_json(&self) -> Value {
        let describe = |kind: &Kind| {
            let (counters, counts): (Vec<usize>, Vec<u32>) = ((0..).zip(kind.outcomes))
                .chain((WAITS..).zip(kind.waits))
                .chain((RUNS..).zip(kind.runs))
                .filter(|(_, count)| *count > 0)
                .unzip();
            json!({ "kind": kind.name, "counters": counters, "counts": counts })
        };
        self.kinds.iter().map(describe).collect()
    }
}

/// Four to each doubling of the microseconds. The cast takes all under a microsecond to 0.
fn bucket(time: Duration) -> usize {
    (((time.as_secs_f32() * 1e6).log2() * 4.0) as usize).min(BUCKETS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_are_counted_under_a_bounded_number_of_kinds() {
        let mut counts = KindCounts::default();
        for kind in 0..MOST_KINDS + 2 {
            counts.add(&kind.to_string(), 1, Duration::ZERO, Duration::MAX);
        }
        let second = Duration::from_secs(1);
        counts.add("0", 0, second, second);
        counts.add("0", Outcome::Released.index(), second, second);
        let all = counts.to_json();
        assert_eq!(all[0]["counters"], json!([0, 1, 256, 335, 591, 671]));
        assert_eq!(all[0]["counts"], json!([1, 1, 1, 1, 1, 1]));
        assert_eq!(
            all[MOST_KINDS],
            json!({"kind": OTHER, "counters": [1, 256, 671], "counts": [2, 2, 2]})
        );
    }
}
