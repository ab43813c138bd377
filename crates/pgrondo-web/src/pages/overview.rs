//! What is wrong, then how things are going.

use askama::Template;
use pgrondo::admin::{LostWorker, ScheduleRecord, WorkerRecord};
use pgrondo::health::{self, Trouble};
use tokio::try_join;

use super::attention::Concerns;
use super::queues::QueueTable;
use super::summary::Summary;
use super::trends::{History, RANGES, Trends};
use crate::cache::Reading;
use crate::params::Params;
use crate::problem::Problem;
use crate::show::Count;
use crate::site::{Counts, Storage};
use crate::visit::{Answer, Visit};

pub const MOST_QUEUES: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    visit: &'a Visit,
    summary: Summary<'a>,
    table: QueueTable<'a>,
    workers: usize,
    completed: i64,
}

/// All that the overview reads of one database.
pub struct Overall {
    pub counts: Reading<Counts>,
    pub history: History,
    pub workers: Reading<Vec<WorkerRecord>>,
    schedules: Reading<Vec<ScheduleRecord>>,
    storage: Reading<Storage>,
    lost: Reading<Vec<LostWorker>>,
}

impl Overall {
    pub async fn read(visit: &Visit) -> Result<Self, Problem> {
        let site = &visit.site;
        let (counts, history, workers, schedules, storage, lost) = try_join!(
            site.counts(visit.patience()),
            History::read(visit),
            site.workers(),
            site.schedules(),
            site.storage(),
            site.lost_workers(),
        )?;
        Ok(Self {
            counts,
            history,
            workers,
            schedules,
            storage,
            lost,
        })
    }

    pub fn troubles(&self) -> Vec<Trouble<'_>> {
        let (counts, workers, storage) = (&self.counts, &self.workers, &self.storage);
        (health::of_dead(&counts.queues).into_iter())
            .chain(health::of_failures(&self.history.hour))
            .chain(counts.unknown_kinds.iter().map(Trouble::UnknownKind))
            .chain(health::of_silence(workers))
            .chain(health::of_lateness(workers))
            .chain(health::of_losses(&self.lost))
            .chain(health::of_storage(&storage.config, &storage.segments))
            .chain(counts.queues.iter().filter_map(health::of_queue))
            .chain(self.schedules.iter().filter_map(health::of_schedule))
            .chain(health::of_upkeep(workers, &self.schedules))
            .collect()
    }
}

pub async fn page(visit: Visit) -> Answer {
    let overall = Overall::read(&visit).await?;
    let (counts, history, workers) = (&overall.counts, &overall.history, &overall.workers);
    let content = Overview {
        visit: &visit,
        summary: Summary {
            base: visit.base(),
            concerns: Concerns::new(&visit, overall.troubles()),
            totals: counts.totals(None),
            scope: Params::default(),
            trends: Trends::new(&visit, history, counts, None),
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
