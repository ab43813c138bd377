//! Looks for work without being rung: as a safety net, behind a pooler, and to tell when the
//! queues are empty.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::call::Tries;
use super::database::Source;
use super::health::Part;
use crate::error::Result;

/// The longest interval where `LISTEN` does not work.
const WITHOUT_LISTENER: Duration = Duration::from_secs(1);

const HAS_WORK: &str = "SELECT pgrondo.has_work($1)";

/// Jobs of other workers count, since they may fail, be rescued or have children.
const IS_BUSY: &str = "SELECT EXISTS (SELECT FROM pgrondo.queues WHERE queue = ANY ($1) \
                                      AND (running > 0 OR ready > 0 AND paused_at IS NULL))";

pub async fn poll(source: Arc<Source>, every: Option<Duration>) {
    loop {
        let interval = match source.polling.load(Relaxed) {
            true => Some(every.map_or(WITHOUT_LISTENER, |poll| poll.min(WITHOUT_LISTENER))),
            false => every,
        };
        let asked = source.poll_now.notified();
        match interval {
            Some(interval) => drop(tokio::time::timeout(interval, asked).await),
            None => asked.await,
        }
        let queues = queue_names(&source);
        if !queues.is_empty() {
            source
                .health
                .note(Part::Poll, has_work(&source, &queues).await);
        }
    }
}

fn queue_names(source: &Source) -> Vec<String> {
    let names = source.shared.core().queue_names(source.id);
    names.iter().map(ToString::to_string).collect()
}

/// Has the queues that are worth a claim make one. Returns whether there are any.
async fn has_work(source: &Source, queues: &[String]) -> Result<bool> {
    let params: &crate::db::Params<'_> = &[(&queues, Type::TEXT_ARRAY)];
    let found: Vec<String> = source.chore(HAS_WORK, params, Tries::default()).await?;
    source.shared.update(|core, now| {
        found
            .iter()
            .for_each(|name| core.polled(source.id, name, now))
    });
    Ok(!found.is_empty())
}

/// Returns once no job of the worker's queues runs anywhere or could start.
pub async fn until_empty(source: &Source) {
    let mut tries = Tries::default();
    loop {
        let _ = source.health.watch().wait_for(|ready| *ready).await;
        (source
            .shared
            .until(|core| core.source(source.id).leases.is_empty()))
        .await;
        // The worker's end would cut a declaration short, and hide a mistake in it.
        drop(source.declaring.write().await);
        let queues = queue_names(source);
        let is_busy = async {
            let params: &crate::db::Params<'_> = &[(&queues, Type::TEXT_ARRAY)];
            // The first poll spares the costly count. The second sees what a job left behind that
            // ended just before it.
            Ok(has_work(source, &queues).await?
                || source.value(IS_BUSY, params, tries).await?
                || has_work(source, &queues).await?)
        };
        if source.health.note(Part::Poll, is_busy.await) == Some(false) {
            return;
        }
        tries.pause().await;
    }
}
