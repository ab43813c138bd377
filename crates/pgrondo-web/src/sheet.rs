//! The series of one scrape of `/metrics`, and what it remembers of earlier ones.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use pgrondo::admin::QueueRecord;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

const MOST_LABELS: usize = 200;

/// What one scrape remembers of those before it.
#[derive(Default)]
pub struct Memory {
    /// The queues that have a label of their own. None ever loses it, or counters would jump.
    pub labelled: HashSet<String>,
    /// The tally falls when ended jobs are run again or moved, and Prometheus would take that for a
    /// restart from zero. So each counter has its last reading here, and the value that it showed.
    counters: HashMap<(&'static str, Labels), (f64, f64)>,
    counted_at: Timestamp,
}

impl Memory {
    /// The busiest queues get the labels that are left.
    pub fn label(&mut self, queues: &[QueueRecord]) {
        let mut queues: Vec<_> = queues.iter().collect();
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.ready + queue.running + queue.workers));
        for queue in queues {
            if self.labelled.len() < MOST_LABELS {
                self.labelled.insert(queue.queue.clone());
            }
        }
    }

    pub fn keep_only_growth(&mut self, sheet: &mut Sheet, counted_at: Timestamp) {
        // A scrape that was overtaken would make the next one count the same growth again.
        let is_newest = counted_at >= self.counted_at;
        self.counted_at = self.counted_at.max(counted_at);
        for series in sheet
            .0
            .iter_mut()
            .filter(|series| matches!(series.kind, MetricType::Counter))
        {
            for (labels, value) in &mut series.values {
                let (last, shown) = self
                    .counters
                    .entry((series.name, labels.clone()))
                    .or_default();
                if is_newest {
                    *shown += (*value - *last).max(0.0);
                    *last = *value;
                }
                *value = *shown;
            }
        }
    }
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Sheet(Vec<Series>);

#[derive(Debug)]
pub struct Series {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    values: BTreeMap<Labels, f64>,
}

impl Sheet {
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Series {
        self.series(name, help, MetricType::Gauge)
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Series {
        self.series(name, help, MetricType::Counter)
    }

    /// Adds the series of one database, with its name as their first label.
    pub fn take_in(&mut self, other: Self, database: &str) {
        for theirs in other.0 {
            let ours = self.series(theirs.name, theirs.help, theirs.kind);
            for (mut labels, value) in theirs.values {
                labels.insert(0, ("database", database.to_owned()));
                ours.values.insert(labels, value);
            }
        }
    }

    fn series(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Series {
        let index = self
            .0
            .iter()
            .position(|series| series.name == name)
            .unwrap_or_else(|| {
                self.0.push(Series {
                    name,
                    help,
                    kind,
                    values: BTreeMap::new(),
                });
                self.0.len() - 1
            });
        &mut self.0[index]
    }
}

impl Series {
    pub fn add(&mut self, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        *self.value(labels) += value.into();
    }

    pub fn raise(&mut self, labels: &[(&'static str, &str)], to: f64) {
        let value = self.value(labels);
        *value = value.max(to);
    }

    fn value(&mut self, labels: &[(&'static str, &str)]) -> &mut f64 {
        let labels = labels
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()));
        self.values.entry(labels.collect()).or_default()
    }
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for series in &self.0 {
            let mut family =
                encoder.encode_descriptor(series.name, series.help, None, series.kind)?;
            for (labels, value) in &series.values {
                let mut one = family.encode_family(labels)?;
                match series.kind {
                    MetricType::Counter => one.encode_counter::<Labels, _, f64>(value, None)?,
                    _ => one.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
