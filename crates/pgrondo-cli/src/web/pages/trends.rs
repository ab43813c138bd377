//! The four charts of the overview and of a queue's page.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pgrondo::admin::Minute;

use crate::web::chart::{Chart, Unit, Window};
use crate::web::problem::Problem;
use crate::web::samples::{KEPT_SECONDS, Sample};
use crate::web::show::Moment;
use crate::web::site::HOUR;
use crate::web::visit::Visit;

/// The name in the address, and the label.
pub const RANGES: [(&str, &str); 3] = [("live", "Live"), ("hour", "1 hour"), ("day", "24 hours")];
/// With less history than this, the hour's charts would be mostly empty.
const ENOUGH_SECONDS: f64 = 600.0;

pub struct Trends {
    range: &'static str,
    pub charts: [Chart; 4],
}

#[derive(Clone, Default)]
struct Bucket {
    completed: i64,
    failures: i64,
    runs: i64,
    waited: f64,
    ready: Option<f64>,
}

impl Trends {
    /// The rows that [`Self::new`] needs.
    pub async fn history(
        visit: &Visit,
    ) -> Result<crate::web::cache::Reading<Vec<Minute>>, Problem> {
        let last = if visit.params.text("range") == "day" {
            24 * HOUR
        } else {
            HOUR
        };
        visit.site.history(last, visit.patience()).await
    }

    pub fn is(&self, range: &str) -> bool {
        self.range == range
    }

    pub fn new(visit: &Visit, history: &[Minute], queue: Option<&str>) -> Self {
        let rows = history
            .iter()
            .filter(|row| queue.is_none_or(|name| name == row.queue));
        let has_past = rows
            .clone()
            .next()
            .is_some_and(|row| row.minute.age() > ENOUGH_SECONDS);
        let (range, charts) = match (visit.params.text("range"), has_past) {
            ("day", _) => ("day", past(rows, 24 * HOUR, 15)),
            ("hour", _) | ("", true) => ("hour", past(rows, HOUR, 1)),
            _ => ("live", live(&visit.site.samples.of(queue))),
        };
        Self { range, charts }
    }
}

fn live(samples: &[(Timestamp, Sample)]) -> [Chart; 4] {
    let end = samples.last().map_or_else(Timestamp::now, |(at, _)| *at);
    let covered = samples
        .first()
        .map_or(0.0, |(at, _)| end.duration_since(*at).as_secs_f64());
    let window = Window {
        end,
        seconds: ((covered / 60.0).ceil() * 60.0).clamp(60.0, KEPT_SECONDS),
    };
    let rate = |total: fn(&Sample) -> i64| {
        samples.windows(2).map(move |pair| {
            let ((then, before), (at, after)) = (pair[0], pair[1]);
            let growth = (total(&after) - total(&before)).max(0) as f64;
            (at, Some(growth / at.duration_since(then).as_secs_f64()))
        })
    };
    let level = |value: fn(&Sample) -> f64| {
        samples
            .iter()
            .map(move |(at, sample)| (*at, Some(value(sample))))
    };
    [
        Chart::new(
            "throughput",
            "completed",
            Unit::PerSecond,
            window,
            rate(|one| one.completed),
        ),
        Chart::new(
            "backlog",
            "ready",
            Unit::Jobs,
            window,
            level(|one| one.ready as f64),
        ),
        Chart::new(
            "wait",
            "for the oldest",
            Unit::Seconds,
            window,
            level(|one| one.oldest),
        ),
        Chart::new(
            "failures",
            "failed",
            Unit::PerSecond,
            window,
            rate(|one| one.failures),
        ),
    ]
}

/// Whole minutes only, since the one under way would always dip.
fn past<'a>(rows: impl Iterator<Item = &'a Minute>, length: Duration, minutes: i64) -> [Chart; 4] {
    let end =
        Timestamp::from_second(Timestamp::now().as_second() / 60 * 60).expect("it is about now");
    let window = Window {
        end,
        seconds: length.as_secs_f64(),
    };
    let step = minutes * 60;
    let mut buckets = vec![Bucket::default(); length.as_secs() as usize / step as usize];
    for row in rows.filter(|row| row.minute < end) {
        let back = (end.as_second() - row.minute.as_second() - 1) / step;
        if let Some(bucket) = buckets.get_mut(back as usize) {
            bucket.completed += row.completed;
            bucket.failures += row.failures;
            bucket.runs += row.runs;
            bucket.waited += row.wait_seconds;
            if let Some(ready) = row.ready {
                *bucket.ready.get_or_insert(0.0) += ready as f64 / minutes as f64;
            }
        }
    }
    let chart = |name, caption, unit, value: &dyn Fn(&Bucket) -> Option<f64>| {
        let at = |back: usize| end - SignedDuration::from_secs(back as i64 * step);
        let values = buckets
            .iter()
            .enumerate()
            .rev()
            .map(|(back, bucket)| (at(back), value(bucket)));
        Chart::new(name, caption, unit, window, values)
    };
    [
        chart("throughput", "completed", Unit::PerSecond, &|one| {
            Some(one.completed as f64 / step as f64)
        }),
        chart("backlog", "ready", Unit::Jobs, &|one| one.ready),
        chart("wait", "on average", Unit::Seconds, &|one| {
            (one.runs > 0).then(|| one.waited / one.runs as f64)
        }),
        chart("failures", "failed", Unit::PerSecond, &|one| {
            Some(one.failures as f64 / step as f64)
        }),
    ]
}
