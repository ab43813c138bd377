//! Workers, and the pools and children of those that are supervisors.

use askama::Template;
use pgrondo::admin::WorkerRecord;
use serde_json::Value;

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
}

pub async fn page(visit: Visit) -> Answer {
    let workers = visit.site.workers().await?;
    let mut sorted: Vec<_> = workers.iter().collect();
    sorted.sort_by_key(|worker| !worker.alive);
    let info =
        |worker: &WorkerRecord| Info(serde_json::from_str(worker.info.get()).unwrap_or_default());
    let content = Workers {
        visit: &visit,
        rows: sorted
            .into_iter()
            .take(MOST_ROWS)
            .map(|worker| (worker, info(worker)))
            .collect(),
        total: workers.len(),
        alive: workers.iter().filter(|worker| worker.alive).count(),
    };
    visit.page("workers", "Workers", content).send()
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
