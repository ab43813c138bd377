//! Prometheus metrics. Jobs are counted on the desk, under the lock that they take anyway.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::engine::Shared;
use super::outcome::Outcome;

/// Queues beyond this many are counted together, under [`OTHER`].
const MOST_QUEUES: usize = 200;
const OTHER: &str = "(other)";

/// The upper bounds of the histograms, in seconds.
const BOUNDS: [f64; 14] = [
    0.001,
    0.005,
    0.025,
    0.1,
    0.25,
    1.0,
    2.5,
    10.0,
    30.0,
    60.0,
    300.0,
    900.0,
    3600.0,
    f64::INFINITY,
];

#[derive(Debug, Clone, Default)]
struct Histogram {
    counts: [u64; BOUNDS.len()],
    sum: f64,
}

impl Histogram {
    fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }

    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let buckets: Vec<_> = BOUNDS.into_iter().zip(self.counts).collect();
        encoder.encode_histogram::<NoLabelSet>(self.sum, self.counts.iter().sum(), &buckets, None)
    }
}

/// One queue's counts.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    queue: String,
    outcomes: [u64; Outcome::NAMES.len()],
    waits: Histogram,
    runs: Histogram,
    pub(super) claims: u64,
    pub(super) bells: u64,
    pub(super) given_back: u64,
}

impl Tally {
    pub(super) fn add_run(&mut self, outcome: &Outcome, waited: Duration, ran: Duration) {
        self.outcomes[outcome.index()] += 1;
        self.waits.add(waited);
        self.runs.add(ran);
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Tallies {
    queues: Vec<Tally>,
    pub(super) rescues: u64,
    pub(super) fences: u64,
}

impl Tallies {
    pub(super) fn index_of(&mut self, queue: &str) -> usize {
        let find = |name| self.queues.iter().position(|tally| tally.queue == name);
        let is_full = self.queues.len() >= MOST_QUEUES;
        let label = if is_full { OTHER } else { queue };
        find(queue).or_else(|| find(label)).unwrap_or_else(|| {
            self.queues.push(Tally {
                queue: label.to_owned(),
                ..Tally::default()
            });
            self.queues.len() - 1
        })
    }
}

impl Index<usize> for Tallies {
    type Output = Tally;

    fn index(&self, index: usize) -> &Tally {
        &self.queues[index]
    }
}

impl IndexMut<usize> for Tallies {
    fn index_mut(&mut self, index: usize) -> &mut Tally {
        &mut self.queues[index]
    }
}

pub(super) struct Metrics(pub(super) Arc<Shared>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Metrics").field(&self.0.id).finish()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};

        let desk = self.0.desk();
        let tallies = desk.tallies.clone();
        let mut running = vec![0; tallies.queues.len()];
        for lane in &desk.lanes {
            running[lane.tally] += lane.running as i64;
        }
        let slots: usize = desk.groups.iter().map(|group| group.slots).sum();
        let listening = desk.listener.is_some();
        drop(desk);

        type Encode<'a> = &'a dyn Fn(usize, MetricEncoder<'_>) -> fmt::Result;
        #[rustfmt::skip]
        let by_queue: [(&str, &str, MetricType, Encode<'_>); 6] = [
            ("pgrondo_worker_wait_seconds", "Time from when a job was due until it started.",
             Histogram, &|queue, to| tallies[queue].waits.encode(to)),
            ("pgrondo_worker_run_seconds", "Time for which a job held its slot.",
             Histogram, &|queue, to| tallies[queue].runs.encode(to)),
            ("pgrondo_worker_running", "Jobs that are running.",
             Gauge, &|queue, mut to| to.encode_gauge(&running[queue])),
            ("pgrondo_worker_claims", "Claims that were answered.",
             Counter, &|queue, to| count(to, tallies[queue].claims)),
            ("pgrondo_worker_bells", "Times that the doorbell rang.",
             Counter, &|queue, to| count(to, tallies[queue].bells)),
            ("pgrondo_worker_given_back", "Jobs that were claimed, and released unstarted.",
             Counter, &|queue, to| count(to, tallies[queue].given_back)),
        ];
        let labels: Vec<_> = tallies.queues.iter().map(|tally| &tally.queue).collect();
        for (name, help, kind, encode) in by_queue {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (queue, label) in labels.iter().enumerate() {
                encode(queue, family.encode_family(&[("queue", label.as_str())])?)?;
            }
        }

        let help = "Attempts that ended, by outcome.";
        let mut family = encoder.encode_descriptor("pgrondo_worker_jobs", help, None, Counter)?;
        for (tally, label) in tallies.queues.iter().zip(&labels) {
            for (outcome, jobs) in Outcome::NAMES.into_iter().zip(tally.outcomes) {
                let labels = [("queue", label.as_str()), ("outcome", outcome)];
                count(family.encode_family(&labels)?, jobs)?;
            }
        }

        #[rustfmt::skip]
        let counters = [
            ("pgrondo_worker_rescues", "Jobs taken back from lapsed workers.", tallies.rescues),
            ("pgrondo_worker_fences", "Times that all jobs were stopped for lack of a heartbeat.", tallies.fences),
        ];
        for (name, help, value) in counters {
            count(encoder.encode_descriptor(name, help, None, Counter)?, value)?;
        }
        #[rustfmt::skip]
        let gauges = [
            ("pgrondo_worker_slots", "Jobs that may run at once.", slots as i64),
            ("pgrondo_worker_ready", "1 if the worker can take jobs.", self.0.health.is_ready().into()),
            ("pgrondo_worker_listening", "1 if the worker hears the doorbell.", listening.into()),
        ];
        for (name, help, value) in gauges {
            encoder
                .encode_descriptor(name, help, None, Gauge)?
                .encode_gauge(&value)?;
        }
        Ok(())
    }
}

fn count(mut encoder: MetricEncoder<'_>, value: u64) -> fmt::Result {
    encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
}
