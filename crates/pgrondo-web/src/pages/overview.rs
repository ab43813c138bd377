//! What is wrong, then how things are going.

use askama::Template;
use pgrondo::admin::JobState;
use tokio::try_join;

use super::attention::{Concern, Concerns};
use super::queues::QueueTable;
use super::trends::{History, RANGES, Trends};
use crate::params::Params;
use crate::show::Count;
use crate::visit::{Answer, Visit};

const MOST_CONCERNS: usize = 6;
const MOST_QUEUES: usize = 10;

/// The top of the overview and of a queue's page.
#[derive(Template)]
#[template(path = "summary.html")]
pub struct Summary<'a> {
    pub visit: &'a Visit,
    pub concerns: Vec<Concern>,
    pub totals: [(JobState, u64); 6],
    /// Narrows the links to one queue, if any.
    pub scope: Params,
    pub trends: Trends,
}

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
    let (counts, history, workers, schedules, storage) = try_join!(
        site.counts(visit.patience()),
        History::read(&visit),
        site.workers(),
        site.schedules(),
        site.storage(),
    )?;
    let mut concerns = Concerns::default();
    concerns.of_dead(&counts.queues);
    concerns.of_failures(&history.hour);
    concerns.of_workers(&workers);
    concerns.of_storage(&storage);
    counts
        .queues
        .iter()
        .for_each(|queue| concerns.of_queue(queue));
    concerns.of_schedules(&schedules);
    let content = Overview {
        visit: &visit,
        summary: Summary {
            visit: &visit,
            concerns: concerns.worst_first(),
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
