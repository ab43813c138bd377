//! A worker from its start to its last word, as its databases come and go.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::core::Stop;
use super::declaration::Declaration;
use super::dispatch::dispatch;
use super::executor::Executor;
use super::serving::serve;
use super::source::{Heartbeats, Part, Source, Sources, poll};
use crate::db::Connector;
use crate::error::{Error, Result};

/// What matters only at the start and the end of a worker's time with a database.
pub(super) struct Plan {
    pub(super) sources: Arc<Sources>,
    pub(super) executor: Arc<dyn Executor>,
    /// For the database that has no name.
    pub(super) listener: Option<Arc<Connector>>,
    pub(super) declaration: Declaration,
    pub(super) poll: Option<Duration>,
    pub(super) shutdown_grace: Duration,
    pub(super) until_empty: bool,
}

/// Ends every task and handler, also when the worker's future is dropped.
pub(super) struct Ending(pub(super) Arc<Sources>);

impl Drop for Ending {
    fn drop(&mut self) {
        let sources = &self.0;
        sources.shared.update(|core, now| {
            core.drain(now);
            core.stop_all(Stop::Shutdown, now, now);
            for source in sources.roll().keys() {
                core.set_listening(*source, false, now);
            }
        });
        for source in sources.roll().values() {
            (source.health).set(Part::Lifecycle, Some("the worker has stopped".to_owned()));
        }
        sources.shared.ended.cancel();
    }
}

/// Notes that the worker stops for a mistake in its settings.
pub(super) fn gave_up(sources: &Sources, mistake: &Error) {
    let trouble = format!("the worker has stopped: {mistake}");
    log!(ERROR, "{trouble}");
    for source in sources.roll().values() {
        source.health.set(Part::Mistake, Some(trouble.clone()));
    }
}

pub(super) async fn run(plan: Plan) -> Result<()> {
    let (sources, shared) = (&plan.sources, &plan.sources.shared);
    let heartbeats = Heartbeats::start()?;
    let dispatcher = dispatch(Arc::clone(sources), Arc::clone(&plan.executor));
    tokio::spawn(shared.ended.clone().run_until_cancelled_owned(dispatcher));
    let shut_down = || {
        shared.update(|core, now| core.drain(now));
        shared.shutdown.cancel();
    };
    let mut changes = sources.watch();
    let at_start = sources.roll().keys().next_back().copied();
    let (mut lives, mut newest, mut mistake) = (FuturesUnordered::new(), None, None);
    let mut emptied = std::pin::pin!(until_empty(sources));
    loop {
        let is_stopping = shared.shutdown.is_cancelled();
        let roll = Arc::clone(&changes.borrow_and_update());
        for source in roll.values().filter(|it| Some(it.id) > newest) {
            let is_first = Some(source.id) <= at_start;
            lives.push(live(Arc::clone(source), &plan, &heartbeats, is_first));
        }
        newest = newest.max(roll.keys().next_back().copied());
        drop(roll);
        if is_stopping && lives.is_empty() {
            return mistake.map_or(Ok(()), Err);
        }
        tokio::select! {
            Some(lived) = lives.next() => if let Err(error) = lived {
                mistake.get_or_insert(error);
                shut_down();
            },
            _ = changes.changed() => {}
            () = shared.shutdown.cancelled(), if !is_stopping => {}
            () = &mut emptied, if plan.until_empty && !is_stopping => shut_down(),
        }
    }
}

/// A mistake stops the worker if the database was one of its first. A later one is only refused,
/// and stays in the status until it is removed or set again.
async fn live(
    source: Arc<Source>,
    plan: &Plan,
    heartbeats: &Heartbeats,
    is_first: bool,
) -> Result<()> {
    let served = serve(&source, plan, heartbeats).await;
    if let Err(mistake) = served {
        let Some(name) = source.name() else {
            return Err(mistake);
        };
        if is_first {
            return Err(mistake.context(format!("the database {name}")));
        }
        log!(
            ERROR,
            database = name,
            "the database is not served: {mistake}"
        );
        (source.health).set(Part::Mistake, Some(format!("not served: {mistake}")));
        source.client.pool().discard_idle();
        source.leaving.cancelled().await;
    }
    source.end().await;
    if !source.shared.shutdown.is_cancelled() {
        source.tasks.wait().await;
        plan.sources.remove(source.id);
        source.client.pool().discard_idle();
        log!(
            INFO,
            database = source.name(),
            "the database is no longer served"
        );
    }
    Ok(())
}

/// Returns once no job of the worker's queues runs anywhere or could start.
pub(super) async fn until_empty(sources: &Sources) {
    let attempts = || -> u64 {
        let core = sources.shared.core();
        core.counts.queues.iter().flat_map(|it| it.outcomes).sum()
    };
    loop {
        let (roll, before) = (sources.roll(), attempts());
        let each = roll
            .values()
            .map(|it| it.leaving.run_until_cancelled(poll::until_empty(it)));
        let each = join_all(each);
        each.await;
        // A job may have enqueued another in a database that had been found empty.
        if roll.keys().eq(sources.roll().keys()) && (roll.len() == 1 || attempts() == before) {
            return;
        }
    }
}
