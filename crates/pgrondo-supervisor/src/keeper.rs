//! Keeps each database in step with what pgrondo.toml and the children declare.
//!
//! Each database has a task that saves in order, so one that is away holds up no other.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use pgrondo::worker::Control;
use pgrondo::worker::executor::{Served, SourceId};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use crate::config::{Declarations, Item, What, bad_config};
use crate::engine::declarations::Declared;
use crate::os::terminal::escape;

#[derive(Clone)]
enum Version {
    /// The file as it was at the start, when a mistake in it stops the supervisor.
    FirstFile(Arc<Declarations>),
    File(Arc<Declarations>),
    Code(Arc<Declared>),
}

pub struct Keeper {
    control: Control,
    file: Arc<Declarations>,
    lines: HashMap<SourceId, UnboundedSender<Version>>,
    tasks: JoinSet<Result<()>>,
}

impl Keeper {
    pub fn new(control: &Control, file: Declarations) -> Self {
        Declared::from_file(&file).warn_of_unknown_databases(control);
        let mut keeper = Self {
            control: control.clone(),
            file: Arc::new(file),
            lines: HashMap::new(),
            tasks: JoinSet::new(),
        };
        keeper.follow_with(&Version::FirstFile(Arc::clone(&keeper.file)));
        keeper
    }

    /// Takes up the databases that the worker serves now. Returns whether any is new.
    pub fn follow_databases(&mut self) -> bool {
        self.follow_with(&Version::File(Arc::clone(&self.file)))
    }

    fn follow_with(&mut self, file: &Version) -> bool {
        let (mut old, mut has_new) = (std::mem::take(&mut self.lines), false);
        for served in self.control.served() {
            let id = served.id();
            let line = old.remove(&id).unwrap_or_else(|| {
                let (line, versions) = mpsc::unbounded_channel();
                let _ = line.send(file.clone());
                self.tasks.spawn(keep(served, versions));
                has_new = true;
                line
            });
            self.lines.insert(id, line);
        }
        has_new
    }

    pub fn save_file(&mut self, file: Declarations) {
        Declared::from_file(&file).warn_of_unknown_databases(&self.control);
        self.file = Arc::new(file);
        self.send(&Version::File(Arc::clone(&self.file)));
    }

    pub fn save_code(&self, declared: Declared) {
        declared.warn_of_unknown_databases(&self.control);
        self.send(&Version::Code(Arc::new(declared)));
    }

    fn send(&self, version: &Version) {
        for line in self.lines.values() {
            let _ = line.send(version.clone());
        }
    }

    /// Waits until a database finds a mistake in the file as it was at the start.
    pub async fn mistake(&mut self) -> anyhow::Error {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Err(mistake)) = ended {
                return mistake;
            }
        }
        std::future::pending().await
    }
}

async fn keep(served: Served, mut versions: UnboundedReceiver<Version>) -> Result<()> {
    let (database, mut unowned) = (served.name(), Vec::new());
    while let Some(version) = versions.recv().await {
        match version {
            Version::FirstFile(file) => save_file(&served, &file, &mut unowned).await?,
            Version::File(file) => {
                if let Err(cause) = save_file(&served, &file, &mut unowned).await {
                    tracing::error!("{cause:#}");
                }
            }
            Version::Code(declared) => {
                for problem in declared.save(&served, "code").await {
                    tracing::error!(database, "{}", escape(&problem));
                }
            }
        }
    }
    Ok(())
}

/// Saves every good item and removes those that have left the file. The error names the bad ones.
/// `unowned` is what the last version declared under no app's name, and so is ours to remove.
async fn save_file(served: &Served, file: &Declarations, unowned: &mut Vec<Item>) -> Result<()> {
    let problems = Declared::from_file(file).save(served, "file").await;
    let mut mistakes: Vec<_> = (problems.into_iter())
        .map(|it| with_place(it, &file.items))
        .collect();
    let belongs = |item: &&Item| served.takes_schedule_for(item.json["database"].as_str());
    let items: Vec<_> = file.items.iter().filter(belongs).cloned().collect();
    for Item { what, name, .. } in std::mem::take(unowned) {
        if items
            .iter()
            .any(|item| item.what == what && item.name == name)
        {
            continue;
        }
        let removed = match what {
            What::Schedule => served.client().remove_schedule(&name).await,
            What::Subscription => served.client().unsubscribe(&name).await,
        };
        if let Err(cause) = removed {
            mistakes.push(format!("{} {name} was not removed: {cause}", what.noun()));
        }
    }
    if file.app.is_none() {
        *unowned = items;
    }
    match (mistakes.join("\n"), served.name()) {
        (none, _) if none.is_empty() => Ok(()),
        (all, None) => Err(bad_config(all)),
        (all, Some(name)) => Err(bad_config(format!("in the database {name}: {all}"))),
    }
}

/// Puts the file and line before a problem that `declare` found with one item.
fn with_place(problem: String, items: &[Item]) -> String {
    let placed = items.iter().find_map(
        |Item {
             what, name, place, ..
         }| {
            let what = what.noun();
            let cause =
                problem.strip_prefix(&format!("the {what} {} was not saved: ", json!(name)))?;
            Some(format!("{place}: {what} {name}: {cause}"))
        },
    );
    placed.unwrap_or(problem)
}
