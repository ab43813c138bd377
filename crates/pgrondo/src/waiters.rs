//! Who waits for which job's result, and when each is next asked about.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::error::Result;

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

#[derive(Default)]
pub(crate) struct Waiters {
    state: Mutex<State>,
    pub added: Notify,
}

#[derive(Default)]
struct State {
    watches: HashMap<i64, Watch>,
    polling: bool,
}

struct Watch {
    senders: Vec<oneshot::Sender<Result<Ended>>>,
    due: Instant,
    pause: Duration,
}

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also says whether a task is polling already. If not, the caller must start one.
    pub fn add(&self, id: i64) -> (oneshot::Receiver<Result<Ended>>, bool) {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.lock();
        let watch = state.watches.entry(id).or_insert_with(|| Watch {
            senders: Vec::new(),
            due: Instant::now(),
            pause: SHORTEST_PAUSE,
        });
        watch.senders.push(sender);
        (receiver, std::mem::replace(&mut state.polling, true))
    }

    /// Drops every waiter's sender, once the lock is released.
    pub fn clear(&self) {
        let orphans = std::mem::take(&mut *self.lock());
        drop(orphans);
    }

    /// The ids to ask about now and when to ask next, or `None` once nobody waits.
    pub fn take_due(&self) -> Option<(Vec<i64>, Instant)> {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut state = self.lock();
        state.watches.retain(|id, watch| {
            watch.senders.retain(|sender| !sender.is_closed());
            // What is nearly due comes along, so that waiters fall into step and share queries.
            if !watch.senders.is_empty() && watch.due <= now + watch.pause / 2 {
                due.push(*id);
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

    pub fn answer(&self, id: i64, answer: &Result<Ended>) {
        let watch = self.lock().watches.remove(&id);
        for sender in watch.into_iter().flat_map(|watch| watch.senders) {
            let _ = sender.send(answer.clone());
        }
    }
}
