//! Rescue, storage upkeep and schedules. Each has a task of its own, so that none waits for another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use super::call::{Tries, in_time, seconds};
use super::engine::Engine;
use super::health::Part;

const RESCUE_INTERVAL: Duration = Duration::from_secs(10);

/// However long the database says to wait, a setting may change or a message go unheard.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT_UNHEARD: Duration = Duration::from_secs(5);

pub(super) async fn rescue(engine: Arc<Engine>) {
    let interval = RESCUE_INTERVAL.min(engine.rules.lease);
    loop {
        let is_asked = timeout(interval, engine.rescue_now.notified())
            .await
            .is_ok();
        if !is_asked && !*engine.holds_turn.borrow() {
            continue;
        }
        loop {
            let sql = "SELECT pgrondo.rescue($1::uuid)::bigint";
            let params: &crate::db::Params<'_> = &[(&engine.id, Type::TEXT)];
            let step = engine.value::<i64>(sql, params, Tries::default()).await;
            let Some(jobs @ 1..) = engine.health.note(Part::Rescue, step) else {
                break;
            };
            tracing::warn!("rescued {jobs} jobs from workers that lapsed");
            engine.desk().tallies.rescues += jobs.unsigned_abs();
        }
    }
}

pub(super) async fn upkeep(engine: Arc<Engine>) {
    let mut turn = engine.holds_turn.subscribe();
    let mut tries = Tries::default();
    while turn.wait_for(|held| *held).await.is_ok() {
        // Steps that were given up on cannot pile up: each only tries the upkeep lock.
        let step = in_time(tries.stretch(engine.patience()), async {
            let connection = engine.client.connection().await?;
            let sql = "SELECT pgrondo.upkeep_step()::float8";
            Ok(connection.query_to_the_end(sql).await?.try_get(0)?)
        });
        let step = step.await.inspect_err(|error| engine.suspect(error));
        match engine.health.note(Part::Upkeep, step).map(seconds) {
            Some(wait) => {
                tries = Tries::default();
                sleep(wait.min(LONGEST_WAIT)).await;
            }
            None => tries.pause().await,
        }
    }
}

pub(super) async fn schedules(engine: Arc<Engine>) {
    let mut tries = Tries::default();
    loop {
        let fired = engine
            .value("SELECT pgrondo.fire_schedules()::float8", &[], tries)
            .await;
        let Some::<Option<f64>>(next) = engine.health.note(Part::Schedules, fired) else {
            tries.pause().await;
            continue;
        };
        tries = Tries::default();
        let longest = match engine.desk().listener {
            Some(_) => LONGEST_WAIT,
            None => LONGEST_WAIT_UNHEARD,
        };
        let wait = next
            .map_or(longest, seconds)
            .clamp(Duration::from_millis(5), longest);
        let _ = timeout(wait, engine.schedules_changed.notified()).await;
    }
}
