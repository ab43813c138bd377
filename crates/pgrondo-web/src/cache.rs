//! The one cache that every tab, scrape and API call shares.
//!
//! Nothing is refreshed unless someone asks for it. Whoever finds a reading due starts one query,
//! and all who come meanwhile wait for that same query. A reading stays fresh for ten times as long
//! as it took, so that a slow query rests; but never for long after it has ended, since a stall of the
//! database makes any query slow.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jiff::Timestamp;

use super::problem::Problem;

const PACE: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(8);
/// A failure is remembered this briefly, however long it took, so that recovery shows at once.
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long past its time a reading may stand in for its successor.
const GRACE: Duration = Duration::from_secs(30);
const CAPACITY: usize = 256;

pub struct Cache {
    floor: Duration,
    slots: Mutex<HashMap<(TypeId, String), Slot>>,
}

/// What the database said, and when it was asked.
pub struct Reading<V> {
    value: Arc<V>,
    pub at: Timestamp,
}

struct Slot {
    latest: Shared<BoxFuture<'static, Answer>>,
    stand_in: Option<Answer>,
}

#[derive(Clone)]
struct Answer {
    value: Result<Arc<dyn Any + Send + Sync>, Problem>,
    at: Timestamp,
    due: Instant,
}

impl Cache {
    /// No reading is refreshed more often than `floor`.
    pub fn new(floor: Duration) -> Self {
        Self {
            floor,
            slots: Mutex::default(),
        }
    }

    /// Forgets everything, after a change that the next page must show.
    pub fn clear(&self) {
        self.slots.lock().unwrap().clear();
    }

    /// The reading of this type under `key`; `load` runs only if it is due. Once `patience` is
    /// over, the answer is the reading before, or else [`Problem::pending`].
    pub async fn get<V: Send + Sync + 'static>(
        &self,
        key: &str,
        patience: Option<Duration>,
        load: impl Future<Output = Result<V, Problem>> + Send + 'static,
    ) -> Result<Reading<V>, Problem> {
        let (latest, stand_in) = {
            let mut slots = self.slots.lock().unwrap();
            let now = Instant::now();
            let key = (TypeId::of::<V>(), key.to_owned());
            if slots.get(&key).is_none_or(|slot| slot.is_due(now)) {
                make_room(&mut slots, now);
                let stand_in = slots.get(&key).and_then(|slot| slot.latest.peek().cloned());
                let latest = self.start(load);
                slots.insert(key.clone(), Slot { latest, stand_in });
            }
            (slots[&key].latest.clone(), slots[&key].stand_in.clone())
        };
        let answer = match patience {
            None => latest.await,
            Some(patience) => match tokio::time::timeout(patience, latest).await {
                Ok(answer) => answer,
                Err(_) => stand_in.ok_or_else(Problem::pending)?,
            },
        };
        let value = answer.value?.downcast().expect("the key holds the type");
        Ok(Reading {
            value,
            at: answer.at,
        })
    }

    fn start<V: Send + Sync + 'static>(
        &self,
        load: impl Future<Output = Result<V, Problem>> + Send + 'static,
    ) -> Shared<BoxFuture<'static, Answer>> {
        let floor = self.floor;
        let query = async move {
            let (began, at) = (Instant::now(), Timestamp::now());
            let value = load.await.map(|value| Arc::new(value) as _);
            let due = match value {
                Ok(_) => began + lifetime(floor, began.elapsed()),
                Err(_) => Instant::now() + AFTER_FAILURE,
            };
            Answer { value, at, due }
        };
        let query = query.boxed().shared();
        // It runs on when the request that began it is gone, or a slow one would never finish.
        tokio::spawn(query.clone());
        query
    }
}

fn lifetime(floor: Duration, took: Duration) -> Duration {
    floor.max((took * PACE).min(took + LONGEST_REST))
}

fn make_room(slots: &mut HashMap<(TypeId, String), Slot>, now: Instant) {
    slots.retain(|_, slot| slot.due().is_none_or(|due| now < due + GRACE));
    if slots.len() >= CAPACITY {
        let mut dues: Vec<_> = slots.values().filter_map(Slot::due).collect();
        dues.sort_unstable();
        if let Some(&median) = dues.get(dues.len() / 2) {
            slots.retain(|_, slot| slot.due().is_none_or(|due| due > median));
        }
    }
}

impl Slot {
    /// None while its query runs.
    fn due(&self) -> Option<Instant> {
        self.latest.peek().map(|answer| answer.due)
    }

    fn is_due(&self, now: Instant) -> bool {
        self.due().is_some_and(|due| due <= now)
    }
}

impl<V> Deref for Reading<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const NO_PATIENCE: Option<Duration> = Some(Duration::ZERO);

    #[test]
    fn a_slow_query_is_repeated_less_often_but_a_stall_freezes_nothing() {
        let seconds = Duration::from_secs;
        assert_eq!(lifetime(seconds(2), Duration::from_millis(5)), seconds(2));
        assert_eq!(lifetime(seconds(2), seconds(1) / 2), seconds(5));
        assert_eq!(lifetime(seconds(2), seconds(60)), seconds(68));
    }

    #[tokio::test]
    async fn a_query_outlives_the_caller_who_gave_up_and_serves_the_next() {
        let cache = Cache::new(HOUR);
        let (answer, answered) = tokio::sync::oneshot::channel();
        let first = cache.get("k", NO_PATIENCE, async { Ok(answered.await.unwrap()) });
        assert!(first.await.err().unwrap().is_pending());
        answer.send(1).unwrap();
        assert_eq!(*cache.get("k", None, ready(Ok(2))).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn the_last_reading_stands_in_while_the_next_is_slow() {
        let cache = Cache::new(Duration::ZERO);
        cache.get("k", None, ready(Ok(1))).await.unwrap();
        while cache
            .slots
            .lock()
            .unwrap()
            .values()
            .all(|slot| slot.due().is_some())
        {
            let reading = cache.get::<i32>("k", NO_PATIENCE, pending()).await;
            assert_eq!(*reading.unwrap(), 1);
        }
    }

    #[tokio::test]
    async fn a_query_from_before_a_change_is_not_shown_after_it() {
        let cache = Cache::new(HOUR);
        assert!(cache.get::<i32>("k", NO_PATIENCE, pending()).await.is_err());
        cache.clear();
        assert_eq!(*cache.get("k", None, ready(Ok(2))).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn it_keeps_a_bounded_number_of_readings() {
        let cache = Cache::new(HOUR);
        for key in 0..CAPACITY * 3 {
            cache
                .get(&key.to_string(), None, ready(Ok(key)))
                .await
                .unwrap();
        }
        assert!(cache.slots.lock().unwrap().len() <= CAPACITY);
    }
}
