//! Workers, and the pools and children of those that are supervisors.

use askama::Template;
use pgrondo::admin::{LostWorker, WorkerJob, WorkerRecord};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::try_join;

use super::MOST_ROWS;
use crate::show::{Count, Markup, Moment, Text};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "workers.html")]
struct Workers<'a> {
    visit: &'a Visit,
    rows: Vec<(&'a WorkerRecord, Info)>,
    total: usize,
    alive: usize,
    late: usize,
    lost: Vec<(&'a LostWorker, Info)>,
    jobs: &'a [WorkerJob],
}

pub async fn page(visit: Visit) -> Answer {
    let site = &visit.site;
    let (workers, lost, jobs) = try_join!(site.workers(), site.lost_workers(), site.worker_jobs())?;
    let is_listed_as_lost = |id: &str| lost.iter().any(|lost| lost.id == id);
    let mut sorted: Vec<_> = (workers.iter())
        .filter(|worker| worker.alive || !is_listed_as_lost(&worker.id))
        .collect();
    sorted.sort_by_key(|worker| (worker.alive, !worker.late));
    let info = |json: &RawValue| Info(serde_json::from_str(json.get()).unwrap_or_default());
    let content = Workers {
        visit: &visit,
        total: sorted.len(),
        alive: sorted.iter().filter(|it| it.alive && !it.late).count(),
        late: sorted.iter().filter(|it| it.alive && it.late).count(),
        rows: (sorted.into_iter().take(MOST_ROWS))
            .map(|worker| (worker, info(&worker.info)))
            .collect(),
        lost: lost.iter().map(|it| (it, info(&it.info))).collect(),
        jobs: &jobs,
    };
    let page = visit.page("workers", "Workers", content);
    page.counted(workers.at).send()
}

impl Workers<'_> {
    fn jobs_of(&self, worker: &WorkerRecord) -> Vec<&WorkerJob> {
        (self.jobs.iter().filter(|job| job.worker == worker.id)).collect()
    }

    fn lost_count(&self) -> usize {
        self.total - self.alive - self.late + self.lost.len()
    }
}

/// What a worker says of itself. Anyone can write a worker, so no shape is taken for granted.
struct Info(Value);

impl Info {
    fn text(&self, key: &str) -> Option<String> {
        match &self.0[key] {
            Value::Null => None,
            Value::String(text) => Some(text.cut(100)),
            other => Some(other.to_string().cut(100)),
        }
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.0[key].as_i64()
    }

    fn since(&self, key: &str) -> Option<Markup> {
        Some(
            self.0[key]
                .as_str()?
                .parse::<jiff::Timestamp>()
                .ok()?
                .relative(),
        )
    }

    fn list(&self, key: &str) -> Vec<Self> {
        self.0[key]
            .as_array()
            .into_iter()
            .flatten()
            .take(MOST_ROWS)
            .cloned()
            .map(Self)
            .collect()
    }
}
