//! The one connection that hears doorbells and control messages, and holds the `ASLEEP` locks.
//!
//! It takes and lets go of a lock only when a queue's sleeper says so, and it makes no work.
//! Requests that wait together are carried out together, so a queue costs no statement of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::call::{Tries, in_time};
use super::database::Source;
use super::health::Part;
use super::listen_trial::can_listen;
use super::run::lock;
use crate::db::{Connector, Notifications, Params, Session};
use crate::error::{Error, Result};
use crate::worker::core::sleeper::{Command, Event};
use crate::worker::core::{BackOff, Request, Subscription};

const PING_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(4);

/// The server ends the session of a worker that froze or was cut off. Its locks would otherwise
/// keep producers ringing, and its unread notifications would pile up.
const IDLE_LIMIT: &str = "SET idle_session_timeout = '30s'";

/// A probe can fail on a stalled machine too, so it is repeated, ever less often.
const FIRST_REPROBE: Duration = Duration::from_secs(2);
const LONGEST_REPROBE: Duration = Duration::from_secs(600);

/// The most requests that are carried out together.
const LARGEST_BATCH: usize = 2000;

/// Makes the calls in their order. `wake_up` has no answer.
const CALL: &str = "SELECT CASE call WHEN 'fall_asleep' THEN pgrondo.fall_asleep(queue) \
                                     WHEN 'will_ring' THEN pgrondo.will_ring(queue) \
                                     ELSE pgrondo.wake_up(queue) IS NULL END \
                    FROM unnest($1, $2) AS calls (call, queue)";

/// The doorbells that a session listens to. Queues may share one.
#[derive(Default)]
struct Doorbells {
    subscribers: HashMap<Arc<str>, Vec<Subscription>>,
    channels: HashMap<Subscription, Arc<str>>,
}

impl Doorbells {
    /// Returns the channel if it is a new one.
    fn add(&mut self, subscription: Subscription, channel: &str) -> Option<Arc<str>> {
        let channel = Arc::from(channel);
        self.channels.insert(subscription, Arc::clone(&channel));
        let subscribers = self.subscribers.entry(Arc::clone(&channel)).or_default();
        subscribers.push(subscription);
        (subscribers.len() == 1).then_some(channel)
    }

    /// Returns the channel if nobody needs it now.
    fn remove(&mut self, subscription: Subscription) -> Option<Arc<str>> {
        let channel = self.channels.remove(&subscription)?;
        let subscribers = self.subscribers.get_mut(&channel)?;
        subscribers.retain(|other| *other != subscription);
        subscribers.is_empty().then_some(channel)
    }
}

#[derive(Deserialize)]
struct Message {
    cancel: Option<Vec<i64>>,
    queue: Option<String>,
    schedules: Option<bool>,
    back_off: Option<Held>,
}

#[derive(Deserialize)]
struct Held {
    queue: String,
    key: Option<String>,
}

pub async fn listen(source: Arc<Source>, connector: Arc<Connector>) {
    let (mut tries, mut reprobe) = (Tries::default(), FIRST_REPROBE);
    loop {
        let outcome = match open(&source, &connector).await {
            Ok(Some((session, notifications))) => {
                (tries, reprobe) = (Tries::default(), FIRST_REPROBE);
                let outcome = serve(&source, &session, notifications).await;
                source
                    .shared
                    .update(|core, now| core.set_listening(source.id, false, now));
                outcome.inspect_err(|error| source.suspect(error))
            }
            Ok(None) => {
                source.health.set(Part::Listener, None);
                if !source.polling.swap(true, Relaxed) {
                    log!(
                        WARN,
                        database = source.name(),
                        "LISTEN does not work on {}, as behind a transaction pooler, so the worker \
                         polls; give it a direct listen_url to start jobs at once",
                        connector.target()
                    );
                    source.poll_now.notify_one();
                }
                tokio::time::sleep(reprobe).await;
                reprobe = LONGEST_REPROBE.min(reprobe * 4);
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            source.health.failed(Part::Listener, &error);
            tries.pause().await;
        }
    }
}

/// Opens a session, unless `LISTEN` does not work there.
async fn open(source: &Source, connector: &Connector) -> Result<Option<(Session, Notifications)>> {
    let (session, mut notifications) = connector.listen().await?;
    let trial = can_listen(source, &session, &mut notifications);
    let works = source.as_chore(trial).await?;
    Ok(works.then_some((session, notifications)))
}

/// Returns when the session has failed, or should make way for a new one.
async fn serve(source: &Source, session: &Session, notifications: Notifications) -> Result<()> {
    let replaced = source.listen_again.notified();
    let control: String = in_time(PATIENCE, async {
        session.batch(IDLE_LIMIT).await?;
        let row = session
            .query_one("SELECT pgrondo.control_channel()::text", &[])
            .await?;
        let control: String = row.try_get(0)?;
        set_channels(session, "LISTEN", &[control.as_str().into()]).await?;
        Ok(control)
    })
    .await?;
    let doorbells = Mutex::default();
    source
        .shared
        .update(|core, now| core.set_listening(source.id, true, now));
    if source.polling.swap(false, Relaxed) {
        log!(
            INFO,
            database = source.name(),
            "LISTEN works after all, so the worker no longer polls"
        );
    }
    source.health.succeeded(Part::Listener);
    // Control messages went unheard until now.
    source.schedules_changed.notify_one();
    if source.shared.core().source(source.id).running > 0 {
        source.beat_soon.notify_one();
    }
    tokio::select! {
        () = replaced => Ok(()),
        error = hear(source, &control, &doorbells, notifications) => Err(error),
        Err(error) = obey(source, session, &doorbells) => Err(error),
    }
}

async fn hear(
    source: &Source,
    control: &str,
    doorbells: &Mutex<Doorbells>,
    mut notifications: Notifications,
) -> Error {
    while let Some(heard) = notifications.recv().await {
        if heard.channel() != control {
            let doorbells = lock(doorbells);
            let rung = doorbells
                .subscribers
                .get(heard.channel())
                .into_iter()
                .flatten();
            tell(
                source,
                rung.map(|subscription| (*subscription, Event::Bell)),
            );
        } else if let Ok(message) = serde_json::from_str::<Message>(heard.payload()) {
            if let Some(ids) = message.cancel {
                source
                    .shared
                    .update(|core, now| core.cancel(source.id, ids, now));
            }
            if let Some(queue) = message.queue {
                source
                    .shared
                    .update(|core, now| core.queue_changed(source.id, &queue, now));
            }
            if let Some(Held { queue, key }) = message.back_off {
                let (queue, key) = (queue.into(), key.map(Arc::from));
                (source.shared)
                    .update(|core, now| core.back_off(source.id, BackOff { queue, key }, now));
            }
            if message.schedules == Some(true) {
                source.schedules_changed.notify_one();
            }
        }
    }
    Error::unavailable("the connection to the database was lost")
}

async fn obey(
    source: &Source,
    session: &Session,
    doorbells: &Mutex<Doorbells>,
) -> Result<Infallible> {
    loop {
        let requests: Vec<_> = {
            let mut core = source.shared.core();
            let waiting = &mut core.source(source.id).requests;
            waiting.drain(..waiting.len().min(LARGEST_BATCH)).collect()
        };
        if requests.is_empty()
            && (timeout(PING_INTERVAL, source.requests_wait.notified()).await).is_ok()
        {
            continue;
        }
        let outcome = in_time(PATIENCE, async {
            if requests.is_empty() {
                // A bare Sync, which is no transaction.
                return Ok(session.driver().check_connection().await?);
            }
            // A subscription's requests come in this order, and no subscription needs another's.
            subscribe(source, session, doorbells, &requests).await?;
            call(source, session, &requests).await?;
            let unused: Vec<_> = (requests.iter())
                .filter_map(|request| match request {
                    Request::Unsubscribe(subscription) => lock(doorbells).remove(*subscription),
                    _ => None,
                })
                .collect();
            set_channels(session, "UNLISTEN", &unused).await
        });
        // Closing the session is the one sure way to let go of a lock whose state is unknown.
        outcome.await.inspect_err(|_| session.discard())?;
    }
}

async fn subscribe(
    source: &Source,
    session: &Session,
    doorbells: &Mutex<Doorbells>,
    requests: &[Request],
) -> Result<()> {
    let (mut subscriptions, mut queues) = (Vec::new(), Vec::new());
    for request in requests {
        if let Request::Subscribe(subscription, queue) = request {
            subscriptions.push(*subscription);
            queues.push(&**queue);
        }
    }
    if queues.is_empty() {
        return Ok(());
    }
    let sql = "SELECT pgrondo.doorbell(queue)::text FROM unnest($1) AS queue";
    let rows = session.query(sql, &[(&queues, Type::TEXT_ARRAY)]).await?;
    let mut new = Vec::new();
    for (subscription, row) in subscriptions.iter().zip(rows) {
        new.extend(lock(doorbells).add(*subscription, row.try_get(0)?));
    }
    set_channels(session, "LISTEN", &new).await?;
    tell(
        source,
        subscriptions.into_iter().map(|one| (one, Event::Listening)),
    );
    Ok(())
}

async fn call(source: &Source, session: &Session, requests: &[Request]) -> Result<()> {
    let (mut askers, mut calls, mut queues) = (Vec::new(), Vec::new(), Vec::new());
    for request in requests {
        if let Request::Call(subscription, queue, command) = request {
            askers.push((*command != Command::WakeUp).then_some(*subscription));
            calls.push(match command {
                Command::FallAsleep => "fall_asleep",
                Command::WillRing => "will_ring",
                Command::WakeUp => "wake_up",
                Command::Claim => unreachable!("claims go to the pool"),
            });
            queues.push(&**queue);
        }
    }
    if calls.is_empty() {
        return Ok(());
    }
    let params: &Params<'_> = &[(&calls, Type::TEXT_ARRAY), (&queues, Type::TEXT_ARRAY)];
    let mut answers = Vec::new();
    for (asker, row) in askers
        .into_iter()
        .zip(session.query_frequent(CALL, params).await?)
    {
        if let Some(asker) = asker {
            answers.push((asker, Event::WillRing(row.try_get(0)?)));
        }
    }
    tell(source, answers);
    Ok(())
}

fn tell(source: &Source, news: impl IntoIterator<Item = (Subscription, Event)>) {
    source.shared.update(|core, now| {
        for (subscription, event) in news {
            core.heard(subscription, event, now);
        }
    });
}

/// Goes past [`Session::batch`], which would take a `pgrondo.` in a name for the schema.
async fn set_channels(session: &Session, verb: &str, channels: &[Arc<str>]) -> Result<()> {
    let statement = |channel: &Arc<str>| format!("{verb} \"{}\";", channel.replace('"', "\"\""));
    let statements: String = channels.iter().map(statement).collect();
    if !statements.is_empty() {
        session.driver().batch_execute(&statements).await?;
    }
    Ok(())
}
