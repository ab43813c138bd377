//! What the metrics show. Jobs are counted in the core, under the lock that they take anyway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::Outcome;

/// Queues beyond this many are counted together, under [`OTHER`].
const MOST_QUEUES: usize = 200;
/// The same for the queues of all named databases together.
const MOST_IN_DATABASES: usize = 2000;
const OTHER: &str = "(other)";

/// The upper bounds of the histograms, in seconds.
#[rustfmt::skip]
pub const BOUNDS: [f64; 14] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, f64::INFINITY,
];

#[derive(Debug, Clone, Default)]
pub struct Histogram {
    pub counts: [u64; BOUNDS.len()],
    pub sum: f64,
}

impl Histogram {
    pub fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }
}

#[derive(Debug, Clone, Default)]
pub struct QueueCounts {
    pub database: Option<Arc<str>>,
    pub label: Arc<str>,
    pub outcomes: [u64; Outcome::NAMES.len()],
    pub waits: Histogram,
    pub runs: Histogram,
    pub claims: u64,
    pub bells: u64,
    pub given_back: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub queues: Vec<QueueCounts>,
    by_label: HashMap<(Option<Arc<str>>, Arc<str>), usize>,
}

impl Counts {
    /// Where in `queues` a queue is counted.
    pub fn index_of(&mut self, database: Option<Arc<str>>, queue: &str) -> usize {
        let most = database.as_ref().map_or(MOST_QUEUES, |_| MOST_IN_DATABASES);
        let mut key = (database, Arc::from(queue));
        if self.queues.len() >= most && !self.by_label.contains_key(&key) {
            key.1 = OTHER.into();
        }
        *self.by_label.entry(key.clone()).or_insert_with(|| {
            self.queues.push(QueueCounts {
                database: key.0,
                label: key.1,
                ..QueueCounts::default()
            });
            self.queues.len() - 1
        })
    }
}
