//! Batches, newest first.

use askama::Template;
use axum::extract::Path;
use pgrondo::admin::{BatchRecord, BatchState};

use super::paging::Paging;
use crate::params::{Params, whole_number};
use crate::problem::Problem;
use crate::show::{Count, Moment};
use crate::visit::{Answer, Visit};

const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "batches.html")]
struct Batches<'a> {
    visit: &'a Visit,
    batches: &'a [BatchRecord],
    paging: Paging,
}

#[derive(Template)]
#[template(path = "cancel_batch.html")]
struct Cancel<'a> {
    visit: &'a Visit,
    batch: &'a BatchRecord,
}

fn is_live(batch: &BatchRecord) -> bool {
    matches!(batch.state, BatchState::Open | BatchState::Running)
}

pub async fn confirm(visit: Visit, Path(id): Path<String>) -> Answer {
    let id: i64 = whole_number("batch's id", &id)?;
    let load = |db: pgrondo::Client| async move { db.batch(id).await };
    let found = visit.site.lookup(&id.to_string(), load).await?;
    let batch =
        (found.as_ref()).ok_or_else(|| Problem::not_found(format!("there is no batch {id}")))?;
    let content = Cancel {
        visit: &visit,
        batch,
    };
    visit.page("batches", "Confirm", content).send()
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
                paging: Paging::new(&visit, "/batches", &Params::default(), next),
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
