//! The schedules and subscriptions that pgrondo.toml or a child declares.
//!
//! With an app's name, the database removes what a declaration lacks. So one call must hold all
//! that this supervisor declares for that app, from every pool.

use std::collections::{BTreeMap, BTreeSet};

use pgrondo::worker::Control;
use pgrondo::worker::executor::Served;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::Engine;
use crate::config::{Declarations, What};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    database: Option<String>,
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

    pub fn from_file(file: &Declarations) -> Self {
        let texts = |what| {
            let items = file.items.iter().filter(|item| item.what == what);
            items.map(|item| item.json.to_string()).collect()
        };
        Self {
            app: file.app.clone(),
            schedules: texts(What::Schedule),
            subscriptions: texts(What::Subscription),
        }
    }

    pub fn warn_of_unknown_databases(&self, control: &Control) {
        for placed in self.schedules.iter().filter_map(|text| Placed::read(text)) {
            control.warn_if_nowhere(&placed.name, Some(&placed.database));
        }
    }

    /// Saves what belongs in this database. Logs the warnings, and gives the problems.
    pub async fn save(&self, served: &Served, source: &str) -> Vec<String> {
        #[derive(Default, Deserialize)]
        struct Answer {
            problems: Vec<String>,
            warnings: Vec<String>,
        }
        if *self == Self::default() {
            return Vec::new();
        }
        let schedules: Vec<_> = (self.schedules.iter())
            .filter_map(|text| match Placed::read(text) {
                Some(it) => served
                    .takes_schedule_for(Some(&it.database))
                    .then_some(it.rest),
                None => Some(text.clone()),
            })
            .collect();
        let (schedules, subscriptions) = (schedules.join(","), self.subscriptions.join(","));
        let json = format!(r#"{{"schedules":[{schedules}],"subscriptions":[{subscriptions}]}}"#);
        let answer: Answer = match served.declare(self.app.as_deref(), source, &json).await {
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
            tracing::warn!(database = served.name(), "{}", escape(&warning));
        }
        answer.problems
    }
}

/// A schedule that is for one database.
struct Placed {
    name: String,
    database: String,
    /// The schedule as SQL takes it, which knows of no other database.
    rest: String,
}

impl Placed {
    fn read(text: &str) -> Option<Self> {
        let mut keys: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
        Some(Self {
            database: serde_json::from_str(keys.remove("database")?.get()).ok()?,
            name: serde_json::from_str(keys.get("name")?.get()).ok()?,
            rest: serde_json::to_string(&keys).ok()?,
        })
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

    pub(super) fn declare_again(&self) {
        let has_declared_apps = self.declare_apps();
        let open = self.pools.iter().filter(|pool| !pool.closed);
        for declared in open.filter_map(|pool| pool.declared.clone()) {
            if !has_declared_apps || declared.app.is_none() {
                let _ = self.around.declarations.send(Declared {
                    app: None,
                    ..declared
                });
            }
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
