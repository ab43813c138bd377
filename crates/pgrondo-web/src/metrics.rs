//! `/metrics`: the state of the whole queue, from the readings that the pages use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use pgrondo::Client;
use pgrondo::admin::{Demand, Minute, Segment};
use pgrondo::health::{is_stuck, live_jobs};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tokio::try_join;

use super::many::Many;
use super::problem::Problem;
use super::sheet::Sheet;
use super::show::Moment;
use super::site::{Counts, HOUR, Site, by_state, oldest_wait};

const OTHER: &str = "(other)";
/// The most startable jobs that are counted in one queue.
const MOST_STARTABLE: u32 = 10_000;
const MEAN_OVER_SECONDS: f64 = 300.0;
/// Under Prometheus's default timeout.
const PATIENCE: Duration = Duration::from_secs(5);
/// Each of several databases may use it twice, and none must make the scrape late for the others.
const PATIENCE_OF_EACH: Duration = Duration::from_secs(3);
const LIMIT_OF_EACH: Duration = Duration::from_secs(7);

pub async fn scrape(State(site): State<Arc<Site>>) -> impl IntoResponse {
    send(with_up(measure(&site, PATIENCE).await))
}

/// There is no series for a total, which `sum` would count a second time.
pub async fn scrape_many(State(many): State<Arc<Many>>) -> impl IntoResponse {
    let patience = PATIENCE_OF_EACH.min(many.patience / 3);
    let answers = many.each(LIMIT_OF_EACH, |member| {
        let site = member.site.clone();
        async move { measure(&site, patience).await }
    });
    let mut sheet = Sheet::default();
    for (member, answer) in answers.await.0 {
        sheet.take_in(with_up(answer), &member.name);
    }
    send(sheet)
}

fn with_up(measured: Result<Sheet, Problem>) -> Sheet {
    let up = measured.is_ok();
    let mut sheet = measured.unwrap_or_default();
    sheet
        .gauge("database_up", "Whether the database could be read.")
        .add(&[], up);
    sheet
}

fn send(sheet: Sheet) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("pgrondo");
    registry.register_collector(Box::new(sheet));
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("a string takes any text");
    (
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        body,
    )
}

async fn measure(site: &Site, patience: Duration) -> Result<Sheet, Problem> {
    let counts = async {
        match site.counts(Some(patience)).await {
            Err(problem) if problem.is_pending() => site.counts(None).await,
            answer => answer,
        }
    };
    let (counts, history, storage, workers, schedules) = try_join!(
        counts,
        site.history(HOUR, None),
        site.storage(),
        site.workers(),
        site.schedules()
    )?;
    let with_jobs = counts.queues.iter().filter(|queue| live_jobs(queue) > 0);
    let names: Vec<String> = with_jobs.map(|queue| queue.queue.clone()).collect();
    let load = |db: Client| async move { db.demand(&names, MOST_STARTABLE).await };
    let demand = match site.count("", Some(patience), load.clone()).await {
        Err(problem) if problem.is_pending() => site.count("", None, load).await,
        answer => answer,
    }?;
    let mut memory = site.scrapes.lock().unwrap();
    memory.label(&counts.queues);
    let labelled = &memory.labelled;
    let label = |queue: &str| labelled.get(queue).map_or(OTHER, String::as_str);

    let mut sheet = Sheet::default();
    sheet
        .gauge("counts_age_seconds", "How long ago the jobs were counted.")
        .add(&[], counts.at.age());
    sheet.queues(&counts, label);
    sheet.demand(&counts, &demand, label);
    sheet.means(&history, label);
    sheet.storage(&storage.segments);
    sheet
        .gauge("upkeep_held", "Whether an operator holds pruning.")
        .add(&[], storage.is_held());
    let series = sheet.gauge("workers", "Workers, by whether they still beat.");
    for (state, alive) in [("alive", true), ("lapsed", false)] {
        let workers = workers
            .iter()
            .filter(|worker| worker.alive == alive)
            .count();
        series.add(&[("state", state)], workers as f64);
    }
    let due = schedules
        .iter()
        .filter(|one| !one.paused)
        .filter_map(|one| one.next_at);
    let series = sheet.gauge(
        "schedule_overdue_seconds",
        "How late the latest schedule is.",
    );
    series.add(&[], due.map(|at| at.age()).fold(0.0, f64::max));
    memory.keep_only_growth(&mut sheet, counts.at);
    Ok(sheet)
}

impl Sheet {
    fn queues<'a>(&mut self, counts: &Counts, label: impl Fn(&str) -> &'a str) {
        for queue in &counts.queues {
            let name = ("queue", label(&queue.queue));
            let series = self.gauge("queue_jobs", "Jobs that are live or dead, by state.");
            for (state, jobs) in by_state(queue) {
                series.add(&[name, ("state", state.as_str())], jobs as f64);
            }
            // The alerts cannot tell which of the queues under one label are paused.
            let is_hidden = name.1 == OTHER && queue.paused_at.is_some();
            self.gauge(
                "queue_oldest_ready_seconds",
                "How long the oldest ready job has waited.",
            )
            .raise(&[name], if is_hidden { 0.0 } else { oldest_wait(queue) });
            self.gauge("queue_workers", "Live workers that serve the queue.")
                .raise(&[name], queue.workers as f64);
            if name.1 != OTHER {
                self.gauge("queue_paused", "Whether the queue is paused.")
                    .add(&[name], queue.paused_at.is_some());
                self.gauge("queue_read_by_clients", "Whether it is a queue of pgmq.")
                    .add(&[name], queue.read_by_clients);
            }
        }
        let series = self.gauge(
            "queue_unknown_kind_jobs",
            "Jobs of kinds that no worker of the queue knows.",
        );
        for queue in &counts.queues {
            series.add(&[("queue", label(&queue.queue))], 0.0);
        }
        for unknown in &counts.unknown_kinds {
            series.add(&[("queue", label(&unknown.queue))], unknown.jobs as f64);
        }
        for tally in &counts.tally {
            let name = ("queue", label(&tally.queue));
            self.counter("queue_enqueued", "Jobs enqueued.")
                .add(&[name], tally.enqueued as f64);
            let series = self.counter("queue_ended", "Jobs that ended, by outcome.");
            for (outcome, jobs) in [
                ("completed", tally.completed),
                ("cancelled", tally.cancelled),
                ("dead", tally.dead),
            ] {
                series.add(&[name, ("outcome", outcome)], jobs as f64);
            }
            self.counter("queue_failures", "Attempts that failed.")
                .add(&[name], tally.failures as f64);
            self.counter("queue_rescues", "Jobs taken back from a worker.")
                .add(&[name], tally.rescues as f64);
        }
    }

    fn demand<'a>(&mut self, counts: &Counts, demand: &[Demand], label: impl Fn(&str) -> &'a str) {
        let series = self.gauge("queue_startable", "Jobs that could start now.");
        for queue in &counts.queues {
            series.add(&[("queue", label(&queue.queue))], 0.0);
        }
        for queue in demand {
            series.add(&[("queue", label(&queue.queue))], queue.startable as f64);
        }
    }

    fn means<'a>(&mut self, history: &[Minute], label: impl Fn(&str) -> &'a str) {
        let mut sums = BTreeMap::<_, (f64, f64, f64)>::new();
        for minute in history
            .iter()
            .filter(|row| row.runs > 0 && row.minute.age() < MEAN_OVER_SECONDS)
        {
            let sum = sums.entry(label(&minute.queue)).or_default();
            *sum = (
                sum.0 + minute.runs as f64,
                sum.1 + minute.wait_seconds,
                sum.2 + minute.run_seconds,
            );
        }
        for (queue, (runs, waited, ran)) in sums {
            self.gauge(
                "queue_mean_wait_seconds",
                "From due to started, over five minutes.",
            )
            .add(&[("queue", queue)], waited / runs);
            self.gauge(
                "queue_mean_run_seconds",
                "From started to ended, over five minutes.",
            )
            .add(&[("queue", queue)], ran / runs);
        }
    }

    fn storage(&mut self, segments: &[Segment]) {
        let series = self.gauge("segments", "Segments, by state.");
        for state in ["free", "open", "sealed", "retired", "overflow"] {
            let found = segments
                .iter()
                .filter(|segment| segment.state == state)
                .count();
            series.add(&[("state", state)], found as f64);
        }
        for segment in segments {
            self.gauge("segments_blocked", "Segments whose prune is blocked.")
                .add(&[], is_stuck(segment));
            self.gauge("segments_bytes", "The size of all segments.")
                .add(&[], segment.bytes.unwrap_or(0) as f64);
            let series = self.counter("prunes", "Attempts to prune a segment, by outcome.");
            for (outcome, count) in [
                ("pruned", segment.pruned),
                ("blocked", segment.blocked),
                ("revived", segment.revived),
            ] {
                series.add(&[("outcome", outcome)], count as f64);
            }
        }
    }
}
