//! Shows the core's counts as Prometheus metrics.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::core::{self, BOUNDS, Outcome};
use super::source::Source;

pub(super) struct Metrics(pub(super) Arc<Source>);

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
        let (slots, listening) = (core.slots(), core.source(self.0.id).is_listening);
        drop(core);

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
        let labels: Vec<_> = counts.queues.iter().map(|queue| &*queue.label).collect();
        for (name, help, kind, encode) in by_queue {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (queue, label) in labels.iter().enumerate() {
                encode(queue, family.encode_family(&[("queue", *label)])?)?;
            }
        }

        let help = "Attempts that ended, by outcome.";
        let mut family = encoder.encode_descriptor("pgrondo_worker_jobs", help, None, Counter)?;
        for (queue, label) in counts.queues.iter().zip(&labels) {
            for (outcome, jobs) in Outcome::NAMES.into_iter().zip(queue.outcomes) {
                let labels = [("queue", *label), ("outcome", outcome)];
                count(family.encode_family(&labels)?, jobs)?;
            }
        }

        #[rustfmt::skip]
        let counters = [
            ("pgrondo_worker_rescues", "Jobs taken back from lapsed workers.", counts.rescues),
            ("pgrondo_worker_fences", "Times that all jobs were stopped for lack of a heartbeat.", counts.fences),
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

fn histogram(mut encoder: MetricEncoder<'_>, of: &core::Histogram) -> fmt::Result {
    let buckets: Vec<_> = BOUNDS.into_iter().zip(of.counts).collect();
    encoder.encode_histogram::<NoLabelSet>(of.sum, of.counts.iter().sum(), &buckets, None)
}

fn count(mut encoder: MetricEncoder<'_>, value: u64) -> fmt::Result {
    encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
}
