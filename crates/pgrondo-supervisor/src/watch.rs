//! Notices changes to pgrondo.toml and to the pools' source, for `dev` and `run --watch`.
//!
//! It polls, which also works on the mounted folders of containers and virtual machines.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::config::PoolConfig;
use super::{Order, Plan};

const PERIOD: Duration = Duration::from_millis(400);
/// By default only source files count, since jobs write other files.
const SOURCES: &[&str] = &[
    "py", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "sh", "bash", "rb", "php", "pl",
    "lua", "exs",
];
const NOT_SOURCE: &[&str] = &["node_modules", "__pycache__", "target"];

pub struct Watcher<F> {
    file: Option<PathBuf>,
    text: Option<Vec<u8>>,
    read_plan: F,
    pools: Vec<(PoolConfig, u64)>,
    next_look: Instant,
}

impl<F: Fn() -> Result<Plan>> Watcher<F> {
    /// Its first order is a reload, once the file is there, unless it is told what runs already.
    pub fn new(file: Option<PathBuf>, read_plan: F) -> Self {
        Self {
            file,
            text: None,
            read_plan,
            pools: Vec::new(),
            next_look: Instant::now(),
        }
    }

    /// Watches for changes from the files as they are now.
    pub fn follow(&mut self, plan: &Plan) {
        self.text = self.read_file();
        self.follow_sources(plan);
    }

    fn follow_sources(&mut self, plan: &Plan) {
        // An exec pool reads its source for each job.
        let lasting = plan.pools.iter().filter(|pool| pool.says_hello());
        self.pools = lasting
            .map(|pool| (pool.clone(), fingerprint(pool)))
            .collect();
    }

    pub async fn next(&mut self) -> Order {
        loop {
            tokio::time::sleep_until(self.next_look).await;
            let began = Instant::now();
            let order = block_in_place(|| self.reload().or_else(|| self.restart()));
            // A huge tree is looked at less often.
            self.next_look = Instant::now() + PERIOD.max(began.elapsed() * 10);
            if let Some(order) = order {
                return order;
            }
        }
    }

    /// An editor may empty the file before it writes it.
    fn read_file(&self) -> Option<Vec<u8>> {
        std::fs::read(self.file.as_ref()?)
            .ok()
            .filter(|text| !text.is_empty())
    }

    fn reload(&mut self) -> Option<Order> {
        let text = self
            .read_file()
            .filter(|text| self.text.as_ref() != Some(text))?;
        self.text = Some(text);
        let plan = (self.read_plan)()
            .inspect_err(|cause| tracing::error!("{cause:#}"))
            .ok()?;
        self.follow_sources(&plan);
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
