//! Batches, newest first.

use askama::Template;
use pgrondo::admin::BatchRecord;

use crate::show::{Count, Moment};
use crate::visit::{Answer, Visit};

const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "batches.html")]
struct Batches<'a> {
    visit: &'a Visit,
    batches: &'a [BatchRecord],
    next: Option<i64>,
}

pub async fn page(visit: Visit) -> Answer {
    let before = visit.params.number("before")?;
    let load = |db: pgrondo::Client| async move { db.batches(before, PAGE as u32 + 1).await };
    let found = visit
        .site
        .count(&format!("{before:?}"), visit.patience(), load)
        .await?;
    let batches = &found[..found.len().min(PAGE)];
    let next = batches
        .last()
        .filter(|_| found.len() > PAGE)
        .map(|batch| batch.id);
    visit
        .page(
            "batches",
            "Batches",
            Batches {
                visit: &visit,
                batches,
                next,
            },
        )
        .counted(found.at)
        .send()
}

impl Batches<'_> {
    /// The class, start and width of each part of the bar, in jobs.
    fn parts(&self, batch: &BatchRecord) -> [(&str, i64, i64); 3] {
        let BatchRecord {
            completed,
            dead,
            cancelled,
            ..
        } = *batch;
        [
            ("completed", 0, completed),
            ("dead", completed, dead),
            ("cancelled", completed + dead, cancelled),
        ]
    }
}
