//! Runs the pools of pgrondo.toml beside `pgrondo dev`, and restarts them when their source changes.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream;
use pgrondo::{Client, Worker};
use tokio_util::sync::CancellationToken;

use super::{DEFAULT_FILE, DEFAULT_LEASE, Order, Plan, Supervisor, Watcher};

const GRACE: Duration = Duration::from_secs(5);

/// Children get `url` as their `DATABASE_URL`, unless their pool sets one.
pub async fn beside_dev(client: Client, url: String, stop: &CancellationToken) -> Result<()> {
    let mut watcher = Watcher::new(Some(DEFAULT_FILE.into()), move || {
        let mut plan = Plan::read(Path::new(""), Path::new(DEFAULT_FILE), DEFAULT_LEASE)?;
        for pool in &mut plan.pools {
            let variable = pool.env.entry("DATABASE_URL".to_owned());
            variable.or_insert_with(|| url.clone());
        }
        Ok(plan)
    });
    let Some(Order::Reload(plan)) = stop.run_until_cancelled(watcher.next()).await else {
        return Ok(());
    };
    let supervisor = Supervisor {
        schema: client.schema().clone(),
        worker: Worker::new(client).shutdown_grace(GRACE),
        plan: Plan::default(),
        probes: None,
        application: None,
        // The server is a child of this process too.
        adopts_orphans: false,
        gives_up: false,
    };
    let changes = stream::unfold(Some(watcher), async |watcher| {
        let mut watcher = watcher?;
        Some(match stop.run_until_cancelled(watcher.next()).await {
            Some(order) => (order, Some(watcher)),
            None => (Order::Stop, None),
        })
    });
    // As a reload, a mistake in a schedule is logged and stops nothing.
    let first = stream::iter([Order::Reload(plan)]);
    supervisor
        .run(stream::StreamExt::chain(first, changes))
        .await
}
