//! What the worker is waiting for. Each change is logged once, however often a call is retried.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;

use super::run::lock;
use crate::error::{Error, ErrorKind};

/// The one trouble that is neither logged when it begins nor when it ends.
const FIRST_BEAT: &str = "waiting for the first heartbeat";

/// A part of the worker that can be in trouble, the most telling first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Lifecycle,
    Mistake,
    Schema,
    Heartbeat,
    Finish,
    Feed,
    Claim,
    // Jobs run without the rest.
    Listener,
    Poll,
    Rescue,
    Upkeep,
    Schedules,
}

impl Part {
    fn task(self) -> &'static str {
        match self {
            Self::Lifecycle | Self::Mistake => "start",
            Self::Schema => "use the schema",
            Self::Heartbeat => "send a heartbeat",
            Self::Finish => "finish jobs",
            Self::Feed => "write feeds",
            Self::Claim => "claim jobs",
            Self::Listener => "listen for jobs",
            Self::Poll => "poll for jobs",
            Self::Rescue => "rescue jobs",
            Self::Upkeep => "do upkeep",
            Self::Schedules => "fire schedules",
        }
    }
}

#[derive(Debug)]
pub struct Health {
    troubles: Mutex<BTreeMap<Part, String>>,
    ready: watch::Sender<bool>,
    database: Option<Arc<str>>,
    /// How many of the worker's sources are ready.
    all_ready: watch::Sender<usize>,
}

impl Health {
    pub fn new(database: Option<Arc<str>>, all_ready: watch::Sender<usize>) -> Self {
        let starting = (Part::Lifecycle, "the worker has not started".to_owned());
        Self {
            troubles: Mutex::new([starting].into()),
            ready: watch::Sender::new(false),
            database,
            all_ready,
        }
    }

    fn troubles(&self) -> MutexGuard<'_, BTreeMap<Part, String>> {
        lock(&self.troubles)
    }

    /// Returns whether that changed anything.
    pub fn set(&self, part: Part, trouble: Option<String>) -> bool {
        let mut troubles = self.troubles();
        if troubles.get(&part) == trouble.as_ref() {
            return false;
        }
        match trouble {
            Some(trouble) => troubles.insert(part, trouble),
            None => troubles.remove(&part),
        };
        let ready = troubles.range(..Part::Listener).next().is_none();
        if (self.ready).send_if_modified(|was| std::mem::replace(was, ready) != ready) {
            (self.all_ready)
                .send_modify(|count| *count = if ready { *count + 1 } else { *count - 1 });
        }
        true
    }

    pub fn failed(&self, part: Part, error: &Error) {
        let awaited = match (error.kind(), error.sqlstate()) {
            (ErrorKind::SchemaMissing | ErrorKind::SchemaTooOld, _) => "a migration",
            (ErrorKind::SchemaTooNew, _) => "an upgrade of this program",
            (_, Some("25006")) => "a writable server",
            _ => "the database",
        };
        let trouble = format!("waiting for {awaited}, to {}: {error}", part.task());
        if self.set(part, Some(trouble.clone())) {
            log!(WARN, database = self.database.as_deref(), "{trouble}");
        }
    }

    pub fn started(&self) {
        self.set(Part::Heartbeat, Some(FIRST_BEAT.to_owned()));
        self.set(Part::Lifecycle, None);
    }

    pub fn succeeded(&self, part: Part) {
        let was_logged = self.troubles().get(&part).map(|text| text != FIRST_BEAT);
        if self.set(part, None) && was_logged == Some(true) {
            log!(
                INFO,
                database = self.database.as_deref(),
                "the worker can {} now",
                part.task()
            );
        }
    }

    /// Notes how a call went, and hands back its value.
    pub fn note<T>(&self, part: Part, outcome: Result<T, Error>) -> Option<T> {
        match &outcome {
            Ok(_) => self.succeeded(part),
            Err(error) => self.failed(part, error),
        }
        outcome.ok()
    }

    pub fn is_refused(&self) -> bool {
        self.troubles().contains_key(&Part::Mistake)
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    pub fn waiting_for(&self) -> Option<String> {
        let troubles = self.troubles();
        // That it has not started says less than why.
        let mut telling = troubles.range(Part::Mistake..=Part::Listener);
        let first = telling.next().map(|(_, trouble)| trouble);
        first.or(troubles.get(&Part::Lifecycle)).cloned()
    }
}
