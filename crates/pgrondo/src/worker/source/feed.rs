//! Writes the feeds of many jobs in one commit.
//!
//! The task that sends steps and outcomes does this first, so whatever a handler emitted is stored
//! before the step or the outcome that followed it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_postgres::types::Type;

use super::call::{Batches, JsonText, Tries, is_refusal};
use super::database::Source;
use super::health::Part;
use super::run::lock;
use crate::db::Params;
use crate::error::Result;

const APPEND: &str = "SELECT FROM pgrondo.append_feed($1, $2, $3, $4, $5)";

/// Handlers wait while entries of this size are not written.
const MOST_BYTES: usize = 4 << 20;

/// How long an entry waits for company, so that a stream of small ones shares few commits.
const LINGER: Duration = Duration::from_millis(10);

pub struct Entry {
    pub lease: i64,
    pub id: i64,
    /// Its number within its run, by which the database knows an entry that is sent again.
    pub nth: i32,
    pub kind: &'static str,
    pub json: Box<str>,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.json.len()
    }
}

/// Running totals of bytes.
#[derive(Default, Clone, Copy)]
struct Totals {
    added: usize,
    written: usize,
}

/// One source's entries on their way to the database.
#[derive(Default)]
pub struct Feeds {
    waiting: Mutex<Vec<Entry>>,
    totals: watch::Sender<Totals>,
    added: Notify,
}

impl Feeds {
    pub fn add(&self, entry: Entry) {
        let mut waiting = lock(&self.waiting);
        // Only a write wakes those who watch the totals.
        self.totals.send_if_modified(|totals| {
            totals.added += entry.bytes();
            false
        });
        waiting.push(entry);
        self.added.notify_one();
    }

    pub fn is_full(&self) -> bool {
        let totals = self.totals.borrow();
        totals.added - totals.written >= MOST_BYTES
    }

    pub async fn room(&self) {
        let has_room = |totals: &Totals| totals.added - totals.written < MOST_BYTES;
        let _ = self.totals.subscribe().wait_for(has_room).await;
    }

    /// Waits until the entries that were added before have been written.
    pub async fn flushed(&self) {
        let mut totals = self.totals.subscribe();
        let added = totals.borrow().added;
        let _ = totals.wait_for(|totals| totals.written >= added).await;
    }

    /// Waits until a write is due.
    pub(super) async fn due(&self) {
        self.added.notified().await;
        tokio::time::sleep(LINGER).await;
    }
}

/// Writes every entry that waits, through any outage.
pub async fn write_waiting(source: &Source) {
    let waiting = std::mem::take(&mut *lock(&source.feeds.waiting));
    let mut batches = Batches::new(waiting, Entry::bytes);
    while let Some((batch, bytes)) = batches.next() {
        match send(source, &batch, bytes).await {
            Ok(()) => {}
            Err(error) if is_refusal(&error) && batch.len() > 1 => {
                batches.halve(batch);
                continue;
            }
            // Outcomes wait behind this, so a feed that cannot be written must not stop them.
            Err(error) => {
                let (job, entries) = (batch[0].id, batch.len());
                tracing::warn!(job, "{entries} entries of feeds are lost: {error}");
            }
        }
        (source.feeds.totals).send_modify(|totals| totals.written += bytes);
    }
}

async fn send(source: &Source, batch: &[Entry], bytes: usize) -> Result<()> {
    let leases: Vec<_> = batch.iter().map(|entry| entry.lease).collect();
    let ids: Vec<_> = batch.iter().map(|entry| entry.id).collect();
    let kinds: Vec<_> = batch.iter().map(|entry| entry.kind).collect();
    let values: Vec<_> = batch.iter().map(|entry| JsonText(&entry.json)).collect();
    let nths: Vec<_> = batch.iter().map(|entry| entry.nth).collect();
    let params: &Params<'_> = &[
        (&leases, Type::INT8_ARRAY),
        (&ids, Type::INT8_ARRAY),
        (&kinds, Type::TEXT_ARRAY),
        (&values, Type::JSONB_ARRAY),
        (&nths, Type::INT4_ARRAY),
    ];
    let mut tries = Tries::default();
    loop {
        match source.send(APPEND, params, bytes, tries).await {
            Err(error) if error.is_transient() => source.health.failed(Part::Feed, &error),
            answer => {
                source.health.succeeded(Part::Feed);
                return answer.map(drop);
            }
        }
        tries.pause().await;
    }
}
