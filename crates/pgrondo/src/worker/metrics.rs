//! Shows the core's counts as Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::core::{self, BOUNDS, Outcome, QueueCounts};
use super::source::Sources;

pub(super) struct Metrics(pub(super) Arc<Sources>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Metrics").field(&self.0.shared.id).finish()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};

        let mut core = self.0.shared.core();
        let counts = core.counts.clone();
        let mut running = vec![0; counts.queues.len()];
        for (queue, _) in core.queues() {
            running[queue.counts] += queue.running as i64;
        }
        let roll = self.0.roll();
        // While a database drains under its old URL, the newer source speaks for the name.
        let mut databases = BTreeMap::new();
        for source in roll.values() {
            let state = core.source(source.id);
            let (ready, listening) = (source.health.is_ready(), state.is_listening);
            databases.insert(
                source.name(),
                [state.rescues, state.fences, ready.into(), listening.into()],
            );
        }
        let slots = core.slots();
        drop(core);
        let is_served =
            |(_, it): &(usize, &QueueCounts)| databases.contains_key(&it.database.as_deref());
        let queues: Vec<_> = counts.queues.iter().enumerate().filter(is_served).collect();

        type Encode<'a> = &'a dyn Fn(usize, MetricEncoder<'_>) -> fmt::Result;
        #[rustfmt::skip]
        let by_queue: [(&str, &str, MetricType, Encode<'_>); 6] = [
            ("pgrondo_worker_wait_seconds", "Time from when a job was due until it started.",
             Histogram, &|queue, to| histogram(to, &counts.queues[queue].waits)),
            ("pgrondo_worker_run_seconds", "Time for which a job held its slot.",
             Histogram, &|queue, to| histogram(to, &counts.queues[queue].runs)),
            ("pgrondo_worker_running", "Jobs that are running.",
             Gauge, &|queue, mut to| to.encode_gauge(&running[queue])),
            ("pgrondo_worker_claims", "Claims that were answered.",
             Counter, &|queue, to| count(to, counts.queues[queue].claims)),
            ("pgrondo_worker_bells", "Times that the doorbell rang.",
             Counter, &|queue, to| count(to, counts.queues[queue].bells)),
            ("pgrondo_worker_given_back", "Jobs that were claimed, and released unstarted.",
             Counter, &|queue, to| count(to, counts.queues[queue].given_back)),
        ];

        for (name, help, kind, encode) in by_queue {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (index, queue) in &queues {
                encode(*index, family.encode_family(&labels(queue, None))?)?;
            }
        }

        let help = "Attempts that ended, by outcome.";
        let mut family = encoder.encode_descriptor("pgrondo_worker_jobs", help, None, Counter)?;
        for (_, queue) in &queues {
            for (outcome, jobs) in Outcome::NAMES.into_iter().zip(queue.outcomes) {
                count(family.encode_family(&labels(queue, Some(outcome)))?, jobs)?;
            }
        }

        #[rustfmt::skip]
        let by_database = [
            ("pgrondo_worker_rescues", "Jobs taken back from lapsed workers.", Counter),
            ("pgrondo_worker_fences", "Times that all jobs were stopped for lack of a heartbeat.", Counter),
            ("pgrondo_worker_ready", "1 if the worker can take jobs.", Gauge),
            ("pgrondo_worker_listening", "1 if the worker hears the doorbell.", Gauge),
        ];
        for (nth, (name, help, kind)) in by_database.into_iter().enumerate() {
            let encode = |mut to: MetricEncoder<'_>, value: u64| match kind {
                Counter => count(to, value),
                _ => to.encode_gauge(&(value as i64)),
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            // A label set that is empty would still be written, as `{}`.
            if let (1, Some(values)) = (databases.len(), databases.get(&None)) {
                encode(family, values[nth])?;
                continue;
            }
            for (database, values) in &databases {
                let labels = [("database", database.unwrap_or_default())];
                encode(family.encode_family(&labels)?, values[nth])?;
            }
        }
        let (name, help) = ("pgrondo_worker_slots", "Jobs that may run at once.");
        (encoder.encode_descriptor(name, help, None, Gauge)?).encode_gauge(&(slots as i64))
    }
}

fn labels<'a>(of: &'a QueueCounts, outcome: Option<&'a str>) -> Vec<(&'static str, &'a str)> {
    let all = [
        ("database", of.database.as_deref()),
        ("queue", Some(&*of.label)),
        ("outcome", outcome),
    ];
    all.into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn histogram(mut encoder: MetricEncoder<'_>, of: &core::Histogram) -> fmt::Result {
    let buckets: Vec<_> = BOUNDS.into_iter().zip(of.counts).collect();
    encoder.encode_histogram::<NoLabelSet>(of.sum, of.counts.iter().sum(), &buckets, None)
}

fn count(mut encoder: MetricEncoder<'_>, value: u64) -> fmt::Result {
    encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
}
