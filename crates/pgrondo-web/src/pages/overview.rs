//! What is wrong, then how things are going.

use askama::Template;
use pgrondo::health;
use tokio::try_join;

use super::attention::Concerns;
use super::queues::QueueTable;
use super::summary::Summary;
use super::trends::{History, RANGES, Trends};
use crate::params::Params;
use crate::show::Count;
use crate::visit::{Answer, Visit};

const MOST_QUEUES: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    visit: &'a Visit,
    summary: Summary<'a>,
    table: QueueTable<'a>,
    workers: usize,
    completed: i64,
}

pub async fn page(visit: Visit) -> Answer {
    let site = &visit.site;
    let (counts, history, workers, schedules, storage, lost) = try_join!(
        site.counts(visit.patience()),
        History::read(&visit),
        site.workers(),
        site.schedules(),
        site.storage(),
        site.lost_workers(),
    )?;
    let troubles = (health::of_dead(&counts.queues).into_iter())
        .chain(health::of_failures(&history.hour))
        .chain(
            counts
                .unknown_kinds
                .iter()
                .map(health::Trouble::UnknownKind),
        )
        .chain(health::of_silence(&workers))
        .chain(health::of_lateness(&workers))
        .chain(health::of_losses(&lost))
        .chain(health::of_storage(&storage.config, &storage.segments))
        .chain(counts.queues.iter().filter_map(health::of_queue))
        .chain(schedules.iter().filter_map(health::of_schedule))
        .chain(health::of_upkeep(&workers, &schedules));
    let content = Overview {
        visit: &visit,
        summary: Summary {
            visit: &visit,
            concerns: Concerns::new(&visit, troubles),
            totals: counts.totals(None),
            scope: Params::default(),
            trends: Trends::new(&visit, &history, &counts, None),
        },
        table: QueueTable::new(&visit, counts.queues.iter(), MOST_QUEUES),
        workers: workers.iter().filter(|worker| worker.alive).count(),
        completed: counts.tally.iter().map(|tally| tally.completed).sum(),
    };
    visit
        .page("overview", "Overview", content)
        .counted(counts.at)
        .send()
}
