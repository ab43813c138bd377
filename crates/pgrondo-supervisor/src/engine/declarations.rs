//! The schedules and subscriptions that pgrondo.toml or a child declares.
//!
//! With an app's name, the database removes what a declaration lacks. So one call must hold all
//! that this supervisor declares for that app, from every pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pgrondo::Client;
use pgrondo::worker::Control;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Mutex, mpsc};

use super::Engine;
use crate::config::{Declarations, Item, What, bad_config};
use crate::os::terminal::escape;
use crate::protocol::Hello;

/// What one child's hello declares, with each item as JSON text.
#[derive(Clone, Default, PartialEq)]
pub struct Declared {
    app: Option<String>,
    schedules: Vec<String>,
    subscriptions: Vec<String>,
}

/// The keys that the first release read. It ignored others, which `declare` would refuse.
#[derive(Deserialize, Serialize)]
struct UnnamedSchedule {
    name: String,
    spec: String,
    kind: String,
    args: Option<Box<RawValue>>,
    queue: Option<String>,
    options: Option<Box<RawValue>>,
}

impl Declared {
    pub fn from_hello(hello: &Hello) -> Self {
        let schedule = |raw: &RawValue| {
            let known = serde_json::from_str::<UnnamedSchedule>(raw.get()).ok();
            let known = known
                .filter(|_| hello.app.is_none())
                .and_then(|it| to_raw_value(&it).ok());
            known.as_deref().unwrap_or(raw).to_string()
        };
        Self {
            app: hello.app.clone(),
            schedules: hello
                .schedules
                .iter()
                .flatten()
                .map(|raw| schedule(raw))
                .collect(),
            subscriptions: hello
                .subscriptions
                .iter()
                .map(ToString::to_string)
                .collect(),
        }
    }

    /// Logs the warnings, and gives the problems.
    async fn save(&self, control: &Control, source: &str) -> Vec<String> {
        #[derive(Default, Deserialize)]
        struct Answer {
            problems: Vec<String>,
            warnings: Vec<String>,
        }
        if *self == Self::default() || !control.ready().await {
            return Vec::new();
        }
        let (schedules, subscriptions) = (self.schedules.join(","), self.subscriptions.join(","));
        let json = format!(r#"{{"schedules":[{schedules}],"subscriptions":[{subscriptions}]}}"#);
        let answer: Answer = match control.declare(self.app.as_deref(), source, &json).await {
            Ok(answer) => serde_json::from_value(answer).unwrap_or_default(),
            // Only the worker's end cuts short the wait for the database.
            Err(cause) if cause.is_transient() => return Vec::new(),
            Err(cause) => {
                return vec![format!(
                    "the schedules and subscriptions were not saved: {cause}"
                )];
            }
        };
        for warning in answer.warnings {
            tracing::warn!("{}", escape(&warning));
        }
        answer.problems
    }
}

/// Saves what children declare, in the order of their hellos.
pub async fn save_in_order(control: Control, mut queue: mpsc::UnboundedReceiver<Declared>) {
    while let Some(declared) = queue.recv().await {
        for problem in declared.save(&control, "code").await {
            tracing::error!("{}", escape(&problem));
        }
    }
}

impl Engine {
    pub(super) fn note_declared(&mut self, index: usize, declared: Declared) {
        let pool = &mut self.pools[index];
        let was_reloaded = std::mem::take(&mut pool.is_reloaded);
        if pool.declared.replace(declared.clone()).as_ref() == Some(&declared) && !was_reloaded {
            return;
        }
        if !self.declare_apps() || declared.app.is_none() {
            // With no app's name, items are saved and nothing is removed.
            let _ = self.around.declarations.send(Declared {
                app: None,
                ..declared
            });
        }
    }

    /// Declares nothing, and gives false, while a pool has yet to say what it declares.
    pub(super) fn declare_apps(&self) -> bool {
        let pools = self
            .pools
            .iter()
            .filter(|pool| !pool.closed && pool.config.says_hello());
        let Some(all) = pools
            .map(|pool| pool.declared.as_ref())
            .collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        for app in all
            .iter()
            .filter_map(|it| it.app.as_ref())
            .collect::<BTreeSet<_>>()
        {
            let join = |items: fn(&Declared) -> &Vec<String>| {
                let of_app = all.iter().filter(|it| it.app.as_ref() == Some(app));
                let distinct: BTreeSet<_> = of_app.flat_map(|it| items(it)).cloned().collect();
                Vec::from_iter(distinct)
            };
            let _ = self.around.declarations.send(Declared {
                app: Some(app.clone()),
                schedules: join(|it| &it.schedules),
                subscriptions: join(|it| &it.subscriptions),
            });
        }
        true
    }
}

/// Keeps the database in step with pgrondo.toml.
pub struct Keeper {
    client: Client,
    control: Control,
    /// What the last version of the file declared under no app's name, and so is ours to remove.
    /// The lock keeps versions in order.
    unowned: Arc<Mutex<Vec<Item>>>,
}

impl Keeper {
    pub fn new(client: &Client, control: &Control) -> Self {
        Self {
            client: client.clone(),
            control: control.clone(),
            unowned: Arc::default(),
        }
    }

    /// Saves every good item and removes those that have left the file. The error names the bad ones.
    pub fn save(&self, file: Declarations) -> BoxFuture<'static, Result<()>> {
        let (client, control) = (self.client.clone(), self.control.clone());
        let unowned = Arc::clone(&self.unowned);
        async move {
            let mut unowned = unowned.lock().await;
            let texts = |what| {
                let items = file.items.iter().filter(|item| item.what == what);
                items.map(|item| item.json.to_string()).collect()
            };
            let declared = Declared {
                app: file.app.clone(),
                schedules: texts(What::Schedule),
                subscriptions: texts(What::Subscription),
            };
            let problems = declared.save(&control, "file").await.into_iter();
            let mut mistakes: Vec<_> = problems.map(|it| with_place(it, &file.items)).collect();
            for Item { what, name, .. } in unowned.drain(..) {
                if file
                    .items
                    .iter()
                    .any(|item| item.what == what && item.name == name)
                {
                    continue;
                }
                let removed = match what {
                    What::Schedule => client.remove_schedule(&name).await,
                    What::Subscription => client.unsubscribe(&name).await,
                };
                if let Err(cause) = removed {
                    mistakes.push(format!("{} {name} was not removed: {cause}", what.noun()));
                }
            }
            if file.app.is_none() {
                *unowned = file.items;
            }
            match mistakes.is_empty() {
                true => Ok(()),
                false => Err(bad_config(mistakes.join("\n"))),
            }
        }
        .boxed()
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
