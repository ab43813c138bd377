//! The four charts of the overview and of a queue's page.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pgrondo::admin::{BacklogChange, Minute};
use tokio::join;

use crate::cache::Reading;
use crate::chart::{Chart, Unit, Window};
use crate::problem::Problem;
use crate::samples::{self, KEPT_SECONDS, Sample, Samples};
use crate::show::Moment;
use crate::site::{Counts, HOUR};
use crate::visit::Visit;

/// The name in the address, and the label.
pub const RANGES: [(&str, &str); 3] = [("live", "Live"), ("hour", "1 hour"), ("day", "24 hours")];
/// With less history than this, the hour's charts would be mostly empty.
const ENOUGH_SECONDS: f64 = 600.0;
/// From one sample to the next, a rate of a few jobs a second would be all spikes.
const RATE_OVER_SECONDS: f64 = 10.0;

pub struct Trends {
    range: &'static str,
    pub charts: [Chart; 4],
}

#[derive(Default)]
struct Bucket {
    completed: i64,
    failures: i64,
    runs: i64,
    waited: f64,
    live: i64,
}

/// The last hour as it is now, and the day as it was up to a minute ago.
pub struct History {
    pub hour: Reading<Vec<Minute>>,
    day: Option<Reading<Vec<Minute>>>,
    /// What upkeep has yet to put in those, which is everything while no worker is up.
    changes: Reading<Vec<BacklogChange>>,
}

/// What the charts show of one database.
pub struct Source<'a> {
    pub history: &'a History,
    pub counts: &'a Counts,
    pub samples: &'a Samples,
}

/// What the backlog's chart needs besides the notes in the history.
struct Backlog {
    /// The jobs of the queues that have no note.
    still: i64,
    /// By minute, oldest first.
    changes: Vec<(Timestamp, i64)>,
    now: i64,
}

impl History {
    pub async fn read(visit: &Visit) -> Result<Self, Problem> {
        let (site, patience) = (&visit.site, visit.patience());
        let (hour, day, changes) = join!(
            site.history(HOUR, patience),
            site.day(patience),
            site.backlog_changes(patience)
        );
        // The other ranges need the day only for where the backlog stood, and can do without.
        let day = if visit.params.text("range") == "day" {
            Some(day?)
        } else {
            day.ok()
        };
        Ok(Self {
            hour: hour?,
            day,
            changes: changes?,
        })
    }

    /// Oldest first.
    fn rows(&self) -> impl Iterator<Item = &Minute> + Clone {
        let seam = self.hour.first().map_or(Timestamp::MAX, |row| row.minute);
        let day = self.day.iter().flat_map(|day| day.iter());
        day.take_while(move |row| row.minute < seam)
            .chain(self.hour.iter())
    }
}

impl<'a> Source<'a> {
    fn past(&self, queue: Option<&str>) -> (Vec<&'a Minute>, Backlog) {
        let (history, counts) = (self.history, self.counts);
        let is_wanted = |name: &str| queue.is_none_or(|wanted| wanted == name);
        let rows = history.rows().filter(|row| is_wanted(&row.queue));
        // The backlog is noted only when it changes, so a queue without a note has stood still.
        let noted: HashSet<_> = rows
            .clone()
            .filter(|row| row.live.is_some())
            .map(|row| &row.queue)
            .collect();
        let changes = history.changes.iter().filter(|one| is_wanted(&one.queue));
        let tally = counts.tally.iter().filter(|one| is_wanted(&one.queue));
        let backlog = Backlog {
            still: (changes.clone())
                .filter(|one| one.minute.is_none() && !noted.contains(&one.queue))
                .map(|one| one.jobs)
                .sum(),
            changes: (changes.filter_map(|one| Some((one.minute?, one.jobs)))).collect(),
            now: tally.map(|one| one.live).sum(),
        };
        (rows.collect(), backlog)
    }
}

impl Trends {
    pub fn new(visit: &Visit, history: &History, counts: &Counts, queue: Option<&str>) -> Self {
        let source = Source {
            history,
            counts,
            samples: &visit.site.samples,
        };
        Self::over(visit.params.text("range"), &[source], queue)
    }

    /// The sum of some databases.
    pub fn over(range: &str, sources: &[Source], queue: Option<&str>) -> Self {
        let pasts: Vec<_> = sources.iter().map(|source| source.past(queue)).collect();
        let mut oldest = pasts.iter().filter_map(|(rows, _)| rows.first());
        let (range, charts) = match (range, oldest.any(|it| it.minute.age() > ENOUGH_SECONDS)) {
            ("day", _) => ("day", past(&pasts, 24 * HOUR, 15)),
            ("hour", _) | ("", true) => ("hour", past(&pasts, HOUR, 1)),
            _ => {
                let of = |it: &Source| it.samples.of(queue, it.counts.sampled_at);
                let all = samples::together(sources.iter().map(of).collect());
                ("live", live(&all))
            }
        };
        Self { range, charts }
    }

    pub fn is(&self, range: &str) -> bool {
        self.range == range
    }
}

fn live(samples: &[(Timestamp, Sample)]) -> [Chart; 4] {
    let end = samples.last().map_or_else(Timestamp::now, |(at, _)| *at);
    let covered = samples
        .first()
        .map_or(0.0, |(at, _)| end.duration_since(*at).as_secs_f64());
    let window = Window {
        end,
        seconds: ((covered / 20.0).ceil() * 20.0).clamp(60.0, KEPT_SECONDS),
    };
    let rate = |total: fn(&Sample) -> i64| {
        samples.iter().skip(1).map(move |(at, after)| {
            let since = |then: &Timestamp| at.duration_since(*then).as_secs_f64();
            let old_enough = samples.partition_point(|(then, _)| since(then) >= RATE_OVER_SECONDS);
            let (then, before) = &samples[old_enough.saturating_sub(1)];
            (
                *at,
                Some((total(after) - total(before)).max(0) as f64 / since(then)),
            )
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
fn past(pasts: &[(Vec<&Minute>, Backlog)], length: Duration, minutes: i64) -> [Chart; 4] {
    let moment = Timestamp::now();
    let now = moment.as_second();
    let end = Timestamp::from_second(now - now % 60).expect("it is about now");
    let window = Window {
        end,
        seconds: length.as_secs_f64(),
    };
    let step = SignedDuration::from_mins(minutes);
    let each = (pasts.iter())
        .map(|(rows, backlog)| buckets(rows.iter().copied(), backlog, end - length, end, step));
    let buckets = each.reduce(add_up).unwrap_or_default();
    let chart = |name, caption, unit, value: &dyn Fn(&Bucket) -> Option<f64>| {
        Chart::new(
            name,
            caption,
            unit,
            window,
            buckets.iter().map(|(at, bucket)| (*at, value(bucket))),
        )
    };
    let rate = |count: i64| Some(count as f64 / step.as_secs_f64());
    [
        chart("throughput", "completed", Unit::PerSecond, &|one| {
            rate(one.completed)
        }),
        // A level does not dip in the minute under way, so this one goes up to the present.
        Chart::new(
            "backlog",
            "unfinished",
            Unit::Jobs,
            Window {
                end: moment,
                ..window
            },
            (buckets.iter().map(|(at, bucket)| (*at, bucket.live)))
                .chain([(moment, pasts.iter().map(|(_, it)| it.now).sum::<i64>())])
                .map(|(at, jobs)| (at, Some(jobs.max(0) as f64))),
        ),
        chart("wait", "on average", Unit::Seconds, &|one| {
            (one.runs > 0).then(|| one.waited / one.runs as f64)
        }),
        chart("failures", "failed", Unit::PerSecond, &|one| {
            rate(one.failures)
        }),
    ]
}

fn add_up(
    mut sums: Vec<(Timestamp, Bucket)>,
    more: Vec<(Timestamp, Bucket)>,
) -> Vec<(Timestamp, Bucket)> {
    for ((_, sum), (_, one)) in sums.iter_mut().zip(more) {
        sum.completed += one.completed;
        sum.failures += one.failures;
        sum.runs += one.runs;
        sum.waited += one.waited;
        sum.live += one.live;
    }
    sums
}

/// Each with the time at which it ends.
fn buckets<'a>(
    rows: impl Iterator<Item = &'a Minute>,
    backlog: &Backlog,
    start: Timestamp,
    end: Timestamp,
    step: SignedDuration,
) -> Vec<(Timestamp, Bucket)> {
    let (mut rows, mut noted) = (rows.peekable(), HashMap::new());
    let (mut live, mut changes) = (backlog.still, backlog.changes.iter().peekable());
    let ends = std::iter::successors(Some(start + step), |at| Some(*at + step));
    ends.take_while(|at| *at <= end)
        .map(|at| {
            let mut bucket = Bucket::default();
            while let Some(row) = rows.next_if(|row| row.minute < at) {
                if let Some(jobs) = row.live {
                    live += jobs - noted.insert(&row.queue, jobs).unwrap_or(0);
                }
                if row.minute >= start {
                    bucket.completed += row.completed;
                    bucket.failures += row.failures;
                    bucket.runs += row.runs;
                    bucket.waited += row.wait_seconds;
                }
            }
            while let Some((_, jobs)) = changes.next_if(|(minute, _)| *minute < at) {
                live += jobs;
            }
            (at, Bucket { live, ..bucket })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_queue_keeps_its_backlog_and_older_rows_add_no_throughput() {
        let at = |minute: i64| Timestamp::from_second(minute * 60).unwrap();
        let rows = [
            (0, "a", 9, 100),
            (5, "b", 2, 7),
            (6, "b", 3, 1),
            (9, "a", 4, 50),
            (11, "a", 9, 0),
        ];
        let rows = rows.map(|(minute, queue, completed, live)| {
            let row = serde_json::json!({
                "minute": at(minute), "queue": queue, "completed": completed, "live": live, "cancelled": 0,
                "dead": 0, "failures": 0, "rescues": 0, "runs": 0, "wait_seconds": 0, "run_seconds": 0,
            });
            serde_json::from_value::<Minute>(row).unwrap()
        });
        let found = buckets(
            rows.iter(),
            &Backlog {
                still: 1000,
                changes: vec![(at(8), 20)],
                now: 0,
            },
            at(5),
            at(11),
            SignedDuration::from_mins(2),
        );
        let found: Vec<_> = found
            .iter()
            .map(|(at, one)| (*at, one.completed, one.live))
            .collect();
        assert_eq!(
            found,
            [(at(7), 5, 1101), (at(9), 0, 1121), (at(11), 4, 1071)]
        );
    }
}
