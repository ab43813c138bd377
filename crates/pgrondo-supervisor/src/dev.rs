//! Runs the pools of pgrondo.toml beside `pgrondo dev`, and restarts them when their source changes.
//!
//! It polls, which also works on the mounted folders of containers and virtual machines.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::stream;
use pgrondo::{Client, Worker};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::config::PoolConfig;
use super::{DEFAULT_FILE, DEFAULT_LEASE, Order, Plan, Supervisor};

const PERIOD: Duration = Duration::from_millis(400);
const GRACE: Duration = Duration::from_secs(5);
/// By default only source files count, since jobs write other files.
const SOURCES: &[&str] = &[
    "py", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "sh", "bash", "rb", "php", "pl",
    "lua", "exs",
];
const NOT_SOURCE: &[&str] = &["node_modules", "__pycache__", "target"];

/// Children get `url` as their `DATABASE_URL`, unless their pool sets one.
pub async fn beside_dev(client: Client, url: String, stop: &CancellationToken) -> Result<()> {
    let mut watcher = Watcher {
        url,
        file: None,
        pools: Vec::new(),
        pause: Duration::ZERO,
    };
    let Some(Order::Reload(plan)) = stop.run_until_cancelled(watcher.next()).await else {
        return Ok(());
    };
    let supervisor = Supervisor {
        worker: Worker::new(client.clone()).shutdown_grace(GRACE),
        client,
        plan: Plan::default(),
        probes: None,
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

struct Watcher {
    url: String,
    file: Option<Vec<u8>>,
    pools: Vec<(PoolConfig, u64)>,
    pause: Duration,
}

impl Watcher {
    async fn next(&mut self) -> Order {
        loop {
            tokio::time::sleep(self.pause).await;
            let began = Instant::now();
            let order = block_in_place(|| self.reload().or_else(|| self.restart()));
            // A huge tree is looked at less often.
            self.pause = PERIOD.max(began.elapsed() * 10);
            if let Some(order) = order {
                return order;
            }
        }
    }

    fn reload(&mut self) -> Option<Order> {
        let text = std::fs::read(DEFAULT_FILE)
            .ok()
            .filter(|text| !text.is_empty())?;
        if self.file.as_ref() == Some(&text) {
            return None;
        }
        self.file = Some(text);
        let mut plan = Plan::read(Path::new(DEFAULT_FILE), DEFAULT_LEASE)
            .inspect_err(|cause| tracing::error!("{cause:#}"))
            .ok()?;
        for pool in &mut plan.pools {
            let url = pool.env.entry("DATABASE_URL".to_owned());
            url.or_insert_with(|| self.url.clone());
        }
        // An exec pool reads its source for each job.
        let lasting = plan.pools.iter().filter(|pool| !pool.exec);
        self.pools = lasting
            .map(|pool| (pool.clone(), fingerprint(pool)))
            .collect();
        Some(Order::Reload(plan))
    }

    fn restart(&mut self) -> Option<Order> {
        self.pools.iter_mut().find_map(|(pool, seen)| {
            let now = fingerprint(pool);
            (std::mem::replace(seen, now) != now).then(|| {
                tracing::info!(
                    pool = pool.name,
                    "the source has changed; replacing the children"
                );
                Order::Restart(pool.name.clone())
            })
        })
    }
}

fn fingerprint(pool: &PoolConfig) -> u64 {
    match &pool.watch {
        Some(paths) => sum(paths.iter().map(|path| stamp_tree(path, false))),
        None => {
            let program = pool.dir.join(&pool.command[0]);
            sum([stamp_tree(&pool.dir, true), stamp_file(&program)])
        }
    }
}

/// The order in which a directory is listed must not matter.
fn sum(stamps: impl IntoIterator<Item = u64>) -> u64 {
    stamps.into_iter().fold(0, u64::wrapping_add)
}

fn stamp_file(path: &Path) -> u64 {
    let Some(metadata) = path.metadata().ok().filter(|it| it.is_file()) else {
        return 0;
    };
    let mut hasher = DefaultHasher::new();
    (path, metadata.len(), metadata.modified().ok()).hash(&mut hasher);
    hasher.finish()
}

fn stamp_tree(root: &Path, only_sources: bool) -> u64 {
    let Ok(entries) = root.read_dir() else {
        return stamp_file(root);
    };
    sum(entries.flatten().map(|entry| {
        let (path, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        let is_source = (name.rsplit_once('.')).is_some_and(|(_, end)| SOURCES.contains(&end));
        if name.starts_with('.') || NOT_SOURCE.contains(&&*name) {
            0
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let is_virtualenv = path.join("pyvenv.cfg").exists();
            if is_virtualenv {
                0
            } else {
                stamp_tree(&path, only_sources)
            }
        } else if is_source || !only_sources {
            stamp_file(&path)
        } else {
            0
        }
    }))
}
