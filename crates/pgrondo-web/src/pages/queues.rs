//! The list of queues, and one queue with its limits.

use std::cmp::Reverse;

use askama::Template;
use pgrondo::admin::{HeldKey, QueueRecord, RateLimit, Tally};
use pgrondo::health::{self, Trouble};
use tokio::try_join;

use super::MOST_ROWS;
use super::attention::Concerns;
use super::summary::Summary;
use super::trends::{History, RANGES, Trends};
use crate::problem::Problem;
use crate::show::{Count, Moment, OrBlank, Text, span};
use crate::site::{COUNTED, Counts, by_state, oldest_wait};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "queue_table.html")]
pub struct QueueTable<'a> {
    visit: &'a Visit,
    rows: Vec<&'a QueueRecord>,
    pub total: usize,
}

impl<'a> QueueTable<'a> {
    /// By name, so that rows stay put. If there are too many, the busiest are kept.
    pub fn new(
        visit: &'a Visit,
        queues: impl Iterator<Item = &'a QueueRecord>,
        most: usize,
    ) -> Self {
        let mut rows: Vec<_> = queues.collect();
        let total = rows.len();
        rows.sort_by_key(|queue| {
            Reverse(by_state(queue).iter().map(|(_, jobs)| jobs).sum::<u64>())
        });
        rows.truncate(most);
        rows.sort_by_key(|queue| &queue.queue);
        Self { visit, rows, total }
    }

    fn limits(&self, queue: &QueueRecord) -> Vec<String> {
        let own = [
            queue.rate.clone(),
            queue.max_running.map(|most| format!("{most} at once")),
            queue.key_limit.map(|most| format!("{most} per key")),
            queue
                .key_rate
                .as_ref()
                .map(|rate| format!("{rate} per key")),
        ];
        own.into_iter()
            .flatten()
            .chain(queue.rate_limits.iter().flatten().map(|name| name.cut(30)))
            .collect()
    }

    fn oldest(&self, queue: &QueueRecord) -> Option<String> {
        queue.oldest_ready_at.map(|_| span(oldest_wait(queue)))
    }
}

#[derive(Template)]
#[template(path = "held_keys.html")]
struct HeldKeys<'a> {
    visit: &'a Visit,
    keys: &'a [HeldKey],
}

impl HeldKeys<'_> {
    fn has_back_off(&self) -> bool {
        self.keys.iter().any(|held| held.reason == "back_off")
    }

    /// The badge's class and words.
    fn reason(&self, held: &HeldKey) -> (&str, String) {
        match held.reason.as_str() {
            "key_limit" => (
                "running",
                format!("at its limit of {}", held.key_limit.or_blank()),
            ),
            "key_rate" => (
                "scheduled",
                format!("at its rate {}", held.key_rate.or_blank()),
            ),
            _ => ("warning", "backs off".to_owned()),
        }
    }
}

#[derive(Template)]
#[template(path = "queues.html")]
struct List<'a> {
    visit: &'a Visit,
    table: QueueTable<'a>,
    shared: &'a [RateLimit],
    held: HeldKeys<'a>,
}

pub async fn list(visit: Visit) -> Answer {
    let (counts, shared, keys) = try_join!(
        visit.site.counts(visit.patience()),
        visit.site.rate_limits(),
        visit.site.held_keys(None, visit.patience())
    )?;
    let wanted = visit.params.text("name").trim().to_lowercase();
    let queues = counts
        .queues
        .iter()
        .filter(|queue| queue.queue.to_lowercase().contains(&wanted));
    let content = List {
        visit: &visit,
        table: QueueTable::new(&visit, queues, MOST_ROWS),
        shared: &shared,
        held: HeldKeys {
            visit: &visit,
            keys: &keys,
        },
    };
    visit
        .page("queues", "Queues", content)
        .counted(counts.at)
        .send()
}

#[derive(Template)]
#[template(path = "queue.html")]
struct One<'a> {
    visit: &'a Visit,
    queue: &'a QueueRecord,
    query: String,
    summary: Summary<'a>,
    tally: Option<&'a Tally>,
    held: HeldKeys<'a>,
    /// Each shared limit, and whether this queue is under it.
    shared: Vec<(&'a RateLimit, bool)>,
}

pub async fn one(visit: Visit) -> Answer {
    let (site, name) = (&visit.site, visit.params.required("queue")?);
    let (counts, history, shared, keys) = try_join!(
        site.counts(visit.patience()),
        History::read(&visit),
        site.rate_limits(),
        site.held_keys(Some(name), visit.patience())
    )?;
    let queue = counts
        .queues
        .iter()
        .find(|queue| queue.queue == name)
        .ok_or_else(|| unknown(name))?;
    let scope = visit.params.only(&["queue"]);
    let content = One {
        held: HeldKeys {
            visit: &visit,
            keys: &keys,
        },
        visit: &visit,
        queue,
        query: scope.query(),
        summary: Summary {
            base: visit.base(),
            concerns: Concerns::new(&visit, troubles(&counts, &history, name)),
            totals: counts.totals(Some(name)),
            scope,
            trends: Trends::new(&visit, &history, &counts, Some(name)),
        },
        tally: counts.tally.iter().find(|tally| tally.queue == name),
        shared: shared
            .iter()
            .map(|limit| (limit, limit.queues.contains(&queue.queue)))
            .collect(),
    };
    visit
        .page("queues", name, content)
        .counted(counts.at)
        .send()
}

pub fn unknown(name: &str) -> Problem {
    Problem::not_found(format!("no job, worker or setting names a queue {name:?}"))
}

pub fn troubles<'a>(counts: &'a Counts, history: &'a History, name: &str) -> Vec<Trouble<'a>> {
    let queue = counts.queues.iter().find(|queue| queue.queue == name);
    let is_failing =
        |trouble: &Trouble| matches!(trouble, Trouble::Failing { queue, .. } if *queue == name);
    let unknown = counts.unknown_kinds.iter().filter(|it| it.queue == name);
    (queue.and_then(health::of_queue).into_iter())
        .chain(health::of_failures(&history.hour).filter(is_failing))
        .chain(unknown.map(Trouble::UnknownKind))
        .collect()
}
