//! The set of databases that a worker serves, which may change while it runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use super::call::Tries;
use super::database::Source;
use super::run::{Run, lock};
use super::shared::Shared;
use crate::client::Client;
use crate::databases::Database;
use crate::error::Result;
use crate::worker::core::{Core, SourceId};

/// A server that was cloned from another has the same system identifier, but not the same start.
const INSTALLATION: &str = "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), \
                                             current_database(), 'pgrondo.ready'::regclass::oid)";

/// How long a new database waits for another to say which installation it is.
const OTHERS_PATIENCE: Duration = Duration::from_secs(3);

/// The sources at one moment.
pub type Roll = Arc<BTreeMap<SourceId, Arc<Source>>>;

/// A worker's databases, and the core that they all report to.
pub struct Sources {
    pub shared: Arc<Shared>,
    /// A source joins under the core's lock, and leaves only once the core starts none of its
    /// jobs. So a roll that is read under that lock has the source of every job that starts.
    roll: watch::Sender<Roll>,
    /// Held while an installation is compared with the others.
    comparing: Mutex<()>,
}

impl Sources {
    /// With a client, it has that one database, which has no name.
    pub fn new(only: Option<Client>) -> Self {
        let sources = Self {
            shared: Arc::new(Shared::new()),
            roll: watch::Sender::default(),
            comparing: Mutex::default(),
        };
        if let Some(client) = only {
            sources.add(&mut sources.shared.core(), client, None);
        }
        sources
    }

    pub fn roll(&self) -> Roll {
        Arc::clone(&self.roll.borrow())
    }

    pub fn watch(&self) -> watch::Receiver<Roll> {
        self.roll.subscribe()
    }

    fn add(&self, core: &mut Core<Run>, client: Client, database: Option<Database>) {
        // One connection is left for the finishes.
        let most_claims = (client.pool().max_size() - 1).clamp(1, 8);
        let name = database.as_ref().map(|database| Arc::clone(&database.name));
        let id = core.add_source(name, most_claims, Instant::now());
        let source = Arc::new(Source::new(id, &self.shared, client, database));
        (self.roll).send_modify(|roll| drop(Arc::make_mut(roll).insert(id, source)));
    }

    /// Keeps the sources that are among these, has the others drain, and adds the rest.
    pub fn set(&self, databases: Vec<Database>) -> Result<()> {
        Database::check_distinct(&databases)?;
        let mut missing: HashMap<_, _> = databases.iter().map(|it| (it.name(), it)).collect();
        self.shared.update(|core, now| {
            if core.draining {
                return;
            }
            for source in self.roll().values().filter(|it| !it.leaving.is_cancelled()) {
                let stays = |old: &&Database| {
                    !source.health.is_refused()
                        && missing.get(old.name()).is_some_and(|new| new.is_like(old))
                };
                if let Some(old) = source.database.as_ref().filter(stays) {
                    missing.remove(old.name());
                } else {
                    core.drain_source(source.id, now);
                    source.leaving.cancel();
                }
            }
            for new in databases
                .iter()
                .filter(|it| missing.contains_key(it.name()))
            {
                self.add(core, new.client().clone(), Some(new.clone()));
            }
        });
        Ok(())
    }

    /// Forgets a source that has drained, and whose tasks have ended.
    pub fn remove(&self, source: SourceId) {
        self.shared
            .update(|core, now| core.remove_source(source, now));
        (self.roll).send_modify(|roll| drop(Arc::make_mut(roll).remove(&source)));
    }

    /// Has every source send a heartbeat, as there is news.
    pub fn beat_soon(&self) {
        (self.roll().values()).for_each(|source| source.beat_soon.notify_one());
    }

    /// Refuses a named source that leads to the same installation as another, by whatever URL.
    pub async fn check_distinct(&self, source: &Source) -> Result<()> {
        let Some(name) = source.name() else {
            return Ok(());
        };
        let installation = Some(source.value(INSTALLATION, &[], Tries::default()).await?);
        // While a database is the only one, nothing else keeps its answer fresh.
        if let Some(other) = self.only_ready() {
            let _ = timeout(OTHERS_PATIENCE, other.identify_again()).await;
        }
        let (_comparing, roll) = (lock(&self.comparing), self.roll());
        let others = roll
            .values()
            .filter(|it| it.id != source.id && !it.leaving.is_cancelled());
        let mut same = others.filter(|other| *lock(&other.installation) == installation);
        if let Some(other) = same.find_map(|other| other.name()) {
            return Err(Database::named_twice(other.min(name), other.max(name)));
        }
        *lock(&source.installation) = installation;
        Ok(())
    }

    fn only_ready(&self) -> Option<Arc<Source>> {
        let roll = self.roll();
        let mut ready = roll.values().filter(|it| it.health.is_ready());
        ready.next().filter(|_| ready.next().is_none()).cloned()
    }
}

impl Source {
    /// A restart changes what tells its installation from one that is added later.
    pub async fn identify_again(&self) {
        if let Ok(installation) = self.chore(INSTALLATION, &[], Tries::default()).await {
            *lock(&self.installation) = Some(installation);
        }
    }
}
