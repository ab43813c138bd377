//! Rescue, storage upkeep and schedules. Each has a task of its own, so that none waits for another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::call::{Tries, in_time, seconds};
use super::database::Source;
use super::health::Part;

const RESCUE_INTERVAL: Duration = Duration::from_secs(10);

/// However long the database says to wait, a setting may change or a message go unheard.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT_UNHEARD: Duration = Duration::from_secs(5);

pub async fn rescue(source: Arc<Source>) {
    let interval = RESCUE_INTERVAL.min(source.lease_period());
    loop {
        let is_asked = timeout(interval, source.rescue_now.notified())
            .await
            .is_ok();
        if !is_asked && !*source.leads_upkeep.borrow() {
            continue;
        }
        loop {
            let sql = "SELECT pgrondo.rescue($1::uuid)::bigint";
            let params: &crate::db::Params<'_> = &[source.worker_param()];
            let step = source.chore::<i64>(sql, params, Tries::default()).await;
            let Some(jobs @ 1..) = source.health.note(Part::Rescue, step) else {
                break;
            };
            log!(
                WARN,
                database = source.name(),
                "rescued {jobs} jobs from workers that lapsed"
            );
            source.shared.core().source(source.id).rescues += jobs.unsigned_abs();
        }
    }
}

pub async fn upkeep(source: Arc<Source>) {
    let mut leads = source.leads_upkeep.subscribe();
    let mut tries = Tries::default();
    while leads.wait_for(|leads| *leads).await.is_ok() {
        // Steps that were given up on cannot pile up: each only tries the upkeep lock.
        let step = source.as_chore(async {
            let connection = source.client.connection().await?;
            let sql = "SELECT pgrondo.upkeep_step()::float8";
            Ok(connection.query_to_the_end(sql).await?.try_get(0)?)
        });
        let step = in_time(tries.stretch(source.patience()), step);
        let step = step.await.inspect_err(|error| source.suspect(error));
        match source.health.note(Part::Upkeep, step).map(seconds) {
            Some(wait) => {
                tries = Tries::default();
                sleep(wait.min(LONGEST_WAIT)).await;
            }
            None => tries.pause().await,
        }
    }
}

pub async fn schedules(source: Arc<Source>) {
    let mut tries = Tries::default();
    loop {
        let fired = source
            .chore("SELECT pgrondo.fire_schedules()::float8", &[], tries)
            .await;
        let Some::<Option<f64>>(next) = source.health.note(Part::Schedules, fired) else {
            tries.pause().await;
            continue;
        };
        tries = Tries::default();
        let longest = match source.shared.core().source(source.id).is_listening {
            true => LONGEST_WAIT,
            false => LONGEST_WAIT_UNHEARD,
        };
        let wait = next
            .map_or(longest, seconds)
            .clamp(Duration::from_millis(5), longest);
        let _ = timeout(wait, source.schedules_changed.notified()).await;
    }
}
