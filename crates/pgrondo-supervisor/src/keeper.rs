//! Keeps each database in step with what pgrondo.toml and the children declare.
//!
//! Each database has a task that saves in order, so one that is away holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pgrondo::worker::Control;
use pgrondo::worker::executor::{Served, SourceId};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::config::{Declarations, Item, What, bad_config};
use crate::engine::declarations::Declared;
use crate::engine::{Inbox, Input};
use crate::os::terminal::escape;

/// How long a save may hold up the exit.
const LAST_SAVES: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Version {
    /// The file as it was at the start, when a mistake in it stops the supervisor.
    FirstFile(Arc<Declarations>),
    File(Arc<Declarations>),
    Code(Arc<Declared>),
}

/// The way to one database's task.
struct Line {
    versions: UnboundedSender<Version>,
    task: AbortHandle,
}

impl Drop for Line {
    /// What the task has yet to remove may be declared by now under the database's new name or URL.
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Keeper {
    control: Control,
    engine: Inbox,
    file: Arc<Declarations>,
    lines: HashMap<SourceId, Line>,
    tasks: JoinSet<Result<()>>,
}

impl Keeper {
    pub fn new(control: &Control, engine: &Inbox, file: Declarations) -> Self {
        Declared::from_file(&file).warn_of_unknown_databases(control);
        let mut keeper = Self {
            control: control.clone(),
            engine: engine.clone(),
            file: Arc::new(file),
            lines: HashMap::new(),
            tasks: JoinSet::new(),
        };
        keeper.follow();
        keeper.send(&Version::FirstFile(Arc::clone(&keeper.file)));
        keeper
    }

    /// Takes up the databases that the worker serves now.
    pub fn follow_databases(&mut self) {
        let new = self.follow();
        for id in &new {
            let _ = (self.lines[id].versions).send(Version::File(Arc::clone(&self.file)));
        }
        self.tell_of(&new);
    }

    /// The same, and then saves a new file in each.
    pub fn save_file(&mut self, file: Declarations) {
        Declared::from_file(&file).warn_of_unknown_databases(&self.control);
        let new = self.follow();
        self.file = Arc::new(file);
        self.send(&Version::File(Arc::clone(&self.file)));
        self.tell_of(&new);
    }

    /// Returns the databases that are new.
    fn follow(&mut self) -> Vec<SourceId> {
        let (mut old, mut new) = (std::mem::take(&mut self.lines), Vec::new());
        for served in self.control.served() {
            let id = served.id();
            let line = old.remove(&id).unwrap_or_else(|| {
                new.push(id);
                // It may have had the file so far under another name or URL.
                let unowned = unowned_in(&served, &self.file);
                let (versions, received) = mpsc::unbounded_channel();
                let task = self.tasks.spawn(keep(served, unowned, received));
                Line { versions, task }
            });
            self.lines.insert(id, line);
        }
        new
    }

    fn tell_of(&self, new: &[SourceId]) {
        if !new.is_empty() {
            let _ = self.engine.send(Input::DeclareAgain);
        }
    }

    pub fn save_code(&self, declared: Declared) {
        declared.warn_of_unknown_databases(&self.control);
        self.send(&Version::Code(Arc::new(declared)));
    }

    fn send(&self, version: &Version) {
        for line in self.lines.values() {
            let _ = line.versions.send(version.clone());
        }
    }

    /// Waits until a database finds a mistake in the file as it was at the start.
    pub async fn mistake(&mut self) -> anyhow::Error {
        match self.join().await {
            Err(mistake) => mistake,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Lets each task act on its last answer, which a run on empty queues may only just outlast.
    pub async fn finish(mut self) -> Result<()> {
        for line in self.lines.values_mut() {
            line.versions = mpsc::unbounded_channel().0;
        }
        (timeout(LAST_SAVES, self.join()).await).unwrap_or(Ok(()))
    }

    async fn join(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            ended.unwrap_or(Ok(()))?;
        }
        Ok(())
    }
}

/// What the versions of the file so far have left in one database.
struct Saved {
    /// What they declared under no app's name, and so is ours to remove.
    unowned: Vec<Item>,
    /// The last one, if it has an app's name and a bad item. `declare` finds no fault with a repeat.
    refused: Option<Declared>,
}

async fn keep(
    served: Served,
    unowned: Vec<Item>,
    mut versions: UnboundedReceiver<Version>,
) -> Result<()> {
    let database = served.name();
    let mut saved = Saved {
        unowned,
        refused: None,
    };
    while let Some(version) = versions.recv().await {
        match version {
            Version::FirstFile(file) => save_file(&served, &file, &mut saved).await?,
            Version::File(file) => {
                if let Err(cause) = save_file(&served, &file, &mut saved).await {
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

fn items_in<'a>(served: &'a Served, file: &'a Declarations) -> impl Iterator<Item = &'a Item> {
    (file.items.iter()).filter(|item| served.takes_schedule_for(item.json["database"].as_str()))
}

fn unowned_in(served: &Served, file: &Declarations) -> Vec<Item> {
    match file.app {
        Some(_) => Vec::new(),
        None => items_in(served, file).cloned().collect(),
    }
}

/// Saves every good item, and the error names the bad ones. Those that have left the file are removed
/// only if none is bad, since it may be one of them under a new name.
async fn save_file(served: &Served, file: &Declarations, saved: &mut Saved) -> Result<()> {
    let declared = Declared::from_file(file);
    let problems = declared.save(served, "file").await;
    let is_refused = !problems.is_empty() || saved.refused.as_ref() == Some(&declared);
    saved.refused = (is_refused && file.app.is_some()).then_some(declared);
    let mut mistakes: Vec<_> = (problems.into_iter())
        .map(|it| with_place(it, &file.items))
        .collect();
    let mut left = std::mem::replace(&mut saved.unowned, unowned_in(served, file));
    left.retain(|old| !items_in(served, file).any(|it| it.what == old.what && it.name == old.name));
    if is_refused {
        saved.unowned.append(&mut left);
    }
    for Item { what, name, .. } in left {
        let removed = match what {
            What::Schedule => served.client().remove_schedule(&name).await,
            What::Subscription => served.client().unsubscribe(&name).await,
        };
        if let Err(cause) = removed {
            mistakes.push(format!("{} {name} was not removed: {cause}", what.noun()));
        }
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
