//! Who waits for which job's result or feed, and when each is next asked about.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::error::Result;
use crate::feed_entry::FeedEntry;

pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A row of SQL's `results`.
#[derive(Clone, Deserialize)]
pub(crate) struct Ended {
    pub id: i64,
    pub state: Option<String>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<String>,
}

/// What comes next for the follower of a feed.
#[derive(Clone)]
pub(crate) enum Page {
    Entries(Vec<FeedEntry>),
    End,
    Unknown,
}

#[derive(Default)]
pub(crate) struct AllWaiters {
    pub results: Waiters<i64, Ended>,
    pub feeds: Waiters<(i64, i64), Page>,
}

/// Those who wait for an `A`, by what they wait for.
pub(crate) struct Waiters<K, A> {
    state: Mutex<State<K, A>>,
    pub added: Notify,
}

struct State<K, A> {
    watches: HashMap<K, Watch<A>>,
    polling: bool,
}

impl<K, A> Default for Waiters<K, A> {
    fn default() -> Self {
        let state = State {
            watches: HashMap::new(),
            polling: false,
        };
        Self {
            state: Mutex::new(state),
            added: Notify::new(),
        }
    }
}

struct Watch<A> {
    senders: Vec<oneshot::Sender<Result<A>>>,
    due: Instant,
    pause: Duration,
}

impl<K: Copy + Eq + Hash, A: Clone> Waiters<K, A> {
    fn lock(&self) -> MutexGuard<'_, State<K, A>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also says whether a task is polling already. If not, the caller must start one.
    pub fn add(&self, key: K) -> (oneshot::Receiver<Result<A>>, bool) {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.lock();
        let watch = state.watches.entry(key).or_insert_with(|| Watch {
            senders: Vec::new(),
            due: Instant::now(),
            pause: SHORTEST_PAUSE,
        });
        watch.senders.push(sender);
        (receiver, std::mem::replace(&mut state.polling, true))
    }

    /// Drops every waiter's sender, once the lock is released.
    pub fn clear(&self) {
        let mut state = self.lock();
        let orphans = std::mem::take(&mut state.watches);
        state.polling = false;
        drop(state);
        drop(orphans);
    }

    /// The keys to ask about now and when to ask next, or `None` once nobody waits.
    pub fn take_due(&self) -> Option<(Vec<K>, Instant)> {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut state = self.lock();
        state.watches.retain(|key, watch| {
            watch.senders.retain(|sender| !sender.is_closed());
            // What is nearly due comes along, so that waiters fall into step and share queries.
            if !watch.senders.is_empty() && watch.due <= now + watch.pause / 2 {
                due.push(*key);
                watch.pause = LONGEST_PAUSE.min(watch.pause * 3 / 2);
                watch.due = now + watch.pause;
            }
            !watch.senders.is_empty()
        });
        let next = state.watches.values().map(|watch| watch.due).min();
        // Under the same lock as the count, or a waiter could join a task that is about to end.
        state.polling = next.is_some();
        Some((due, next?))
    }

    pub fn answer(&self, key: K, answer: &Result<A>) {
        let watch = self.lock().watches.remove(&key);
        for sender in watch.into_iter().flat_map(|watch| watch.senders) {
            let _ = sender.send(answer.clone());
        }
    }
}
