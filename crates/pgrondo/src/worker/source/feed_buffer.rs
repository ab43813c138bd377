//! The entries of feeds that wait to be written, and the bound on their size.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::run::lock;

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
    pub fn bytes(&self) -> usize {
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

    /// They count against the bound until they are reported as [written](Self::written).
    pub(super) fn take(&self) -> Vec<Entry> {
        std::mem::take(&mut *lock(&self.waiting))
    }

    pub(super) fn written(&self, bytes: usize) {
        self.totals.send_modify(|totals| totals.written += bytes);
    }
}
