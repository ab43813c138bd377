//! The one connection that hears doorbells and control messages, and holds the `ASLEEP` locks.
//!
//! It takes and lets go of a lock only when a queue's sleeper says so, and it makes no work.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::call::{Tries, in_time, only};
use super::engine::{Engine, random};
use super::health::Part;
use super::sleeper::{Command, Event};
use crate::db::{Connector, Notifications, Session};
use crate::error::{Error, Result};

const PING_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(4);

/// The server ends the session of a worker that froze or was cut off. Its locks would otherwise
/// keep producers ringing, and its unread notifications would pile up.
const IDLE_LIMIT: &str = "SET idle_session_timeout = '30s'";

const PROBE_CHANNEL: &str = "pgrondo_probe";
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// A probe can fail on a stalled machine too, so it is repeated, ever less often.
const FIRST_REPROBE: Duration = Duration::from_secs(2);
const LONGEST_REPROBE: Duration = Duration::from_secs(600);

/// What the desk asks of one session. The number names a subscription.
#[derive(Debug)]
pub(super) enum Request {
    Subscribe(u64, Arc<str>),
    Call(u64, Command),
    Unsubscribe(u64),
}

#[derive(Deserialize)]
struct Message {
    cancel: Option<Vec<i64>>,
    queue: Option<String>,
    schedules: Option<bool>,
}

pub(super) async fn listen(engine: Arc<Engine>, connector: Arc<Connector>) {
    let (mut tries, mut reprobe) = (Tries::default(), FIRST_REPROBE);
    loop {
        let outcome = match open(&engine, &connector).await {
            Ok(Some((session, notifications))) => {
                (tries, reprobe) = (Tries::default(), FIRST_REPROBE);
                let outcome = serve(&engine, &session, notifications).await;
                engine.update(|desk, now| desk.set_listener(None, now));
                outcome.inspect_err(|error| engine.suspect(error))
            }
            Ok(None) => {
                engine.health.set(Part::Listener, None);
                if !engine.polling.swap(true, Relaxed) {
                    tracing::warn!(
                        "LISTEN does not work on {}, as behind a transaction pooler, so the worker \
                         polls; give it a direct listen_url to start jobs at once",
                        connector.target()
                    );
                    engine.poll_now.notify_one();
                }
                tokio::time::sleep(reprobe).await;
                reprobe = LONGEST_REPROBE.min(reprobe * 4);
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            engine.health.failed(Part::Listener, &error);
            tries.pause().await;
        }
    }
}

/// Opens a session, unless a notification from another connection fails to reach it. Until then it
/// takes no lock and changes no setting, which a pooler would pass on to its other clients.
async fn open(engine: &Engine, connector: &Connector) -> Result<Option<(Session, Notifications)>> {
    let (session, mut notifications) = connector.listen().await?;
    match in_time(PATIENCE, session.batch(&format!("LISTEN {PROBE_CHANNEL}"))).await {
        // Some poolers refuse the statement.
        Err(error) if error.sqlstate() == Some("0A000") => return Ok(None),
        outcome => outcome?,
    }
    let token = random().to_string();
    let params: &crate::db::Params<'_> = &[(&PROBE_CHANNEL, Type::TEXT), (&token, Type::TEXT)];
    (engine.query(
        "SELECT pg_catalog.pg_notify($1, $2)",
        params,
        Tries::default(),
    ))
    .await?;
    let echo = async {
        while notifications
            .recv()
            .await
            .is_some_and(|heard| heard.payload() != token)
        {}
    };
    let heard = timeout(PROBE_PATIENCE, echo).await.is_ok();
    // If the link is what failed, this says so.
    in_time(
        PATIENCE,
        session.batch(&format!("UNLISTEN {PROBE_CHANNEL}")),
    )
    .await?;
    Ok(heard.then_some((session, notifications)))
}

/// Returns when the session has failed, or should make way for a new one.
async fn serve(engine: &Engine, session: &Session, notifications: Notifications) -> Result<()> {
    let replaced = engine.listen_again.notified();
    let control: String = in_time(PATIENCE, async {
        session.batch(IDLE_LIMIT).await?;
        let row = session
            .query_one("SELECT pgrondo.control_channel()::text", &[])
            .await?;
        let control: String = row.try_get(0)?;
        set_channel(session, "LISTEN", &control).await?;
        Ok(control)
    })
    .await?;
    let (sender, requests) = unbounded_channel();
    engine.update(|desk, now| desk.set_listener(Some(sender), now));
    if engine.polling.swap(false, Relaxed) {
        tracing::info!("LISTEN works after all, so the worker no longer polls");
    }
    engine.health.succeeded(Part::Listener);
    // Control messages went unheard until now.
    engine.schedules_changed.notify_one();
    if engine.desk().running_count() > 0 {
        engine.beat_soon.notify_one();
    }
    tokio::select! {
        () = replaced => Ok(()),
        error = hear(engine, &control, notifications) => Err(error),
        Err(error) = obey(engine, session, requests) => Err(error),
    }
}

async fn hear(engine: &Engine, control: &str, mut notifications: Notifications) -> Error {
    while let Some(heard) = notifications.recv().await {
        if heard.channel() != control {
            engine.update(|desk, now| desk.bell(heard.channel(), now));
        } else if let Ok(message) = serde_json::from_str::<Message>(heard.payload()) {
            if let Some(ids) = message.cancel {
                engine.update(|desk, now| desk.cancel(ids, now));
            }
            if let Some(queue) = message.queue {
                engine.update(|desk, now| desk.queue_changed(&queue, now));
            }
            if message.schedules == Some(true) {
                engine.schedules_changed.notify_one();
            }
        }
    }
    Error::unavailable("the connection to the database was lost")
}

/// The queue and the channel of each subscription.
type Subscriptions = HashMap<u64, (Arc<str>, Arc<str>)>;

async fn obey(
    engine: &Engine,
    session: &Session,
    mut requests: UnboundedReceiver<Request>,
) -> Result<Infallible> {
    let mut subscriptions = Subscriptions::new();
    loop {
        let request = timeout(PING_INTERVAL, requests.recv()).await.ok().flatten();
        let outcome = in_time(PATIENCE, async {
            match request {
                Some(request) => carry_out(engine, session, &mut subscriptions, request).await,
                // A bare Sync, which is no transaction.
                None => Ok(session.driver().check_connection().await?),
            }
        });
        // Closing the session is the one sure way to let go of a lock whose state is unknown.
        outcome.await.inspect_err(|_| session.discard())?;
    }
}

async fn carry_out(
    engine: &Engine,
    session: &Session,
    subscriptions: &mut Subscriptions,
    request: Request,
) -> Result<()> {
    let is_shared = |all: &Subscriptions, channel| all.values().any(|(_, other)| *other == channel);
    let tell = |id, doorbell: Option<Arc<str>>, event| {
        engine.update(|desk, now| {
            if let Some(lane) = desk.subscribed(id) {
                if doorbell.is_some() {
                    desk.lanes[lane].doorbell = doorbell;
                }
                desk.tell(lane, now, event);
            }
        });
    };
    match request {
        Request::Subscribe(id, queue) => {
            let sql = "SELECT pgrondo.doorbell($1)::text";
            let row = session.query_one(sql, &[(&&*queue, Type::TEXT)]).await?;
            let channel: Arc<str> = row.try_get::<_, &str>(0)?.into();
            if !is_shared(subscriptions, Arc::clone(&channel)) {
                set_channel(session, "LISTEN", &channel).await?;
            }
            subscriptions.insert(id, (queue, Arc::clone(&channel)));
            tell(id, Some(channel), Event::Listening);
        }
        Request::Call(id, command) => {
            let sql = match command {
                Command::FallAsleep => "SELECT pgrondo.fall_asleep($1)",
                Command::WillRing => "SELECT pgrondo.will_ring($1)",
                Command::WakeUp => "SELECT FROM pgrondo.wake_up($1)",
                Command::Claim => return Ok(()),
            };
            let queue = &*subscriptions[&id].0;
            let rows = session.query_frequent(sql, &[(&queue, Type::TEXT)]).await?;
            if command != Command::WakeUp {
                tell(id, None, Event::WillRing(only(&rows)?.try_get(0)?));
            }
        }
        Request::Unsubscribe(id) => {
            if let Some((_, channel)) = subscriptions.remove(&id)
                && !is_shared(subscriptions, Arc::clone(&channel))
            {
                set_channel(session, "UNLISTEN", &channel).await?;
            }
        }
    }
    Ok(())
}

/// Goes past [`Session::batch`], which would take a `pgrondo.` in the name for the schema.
async fn set_channel(session: &Session, verb: &str, channel: &str) -> Result<()> {
    let statement = format!("{verb} \"{}\"", channel.replace('"', "\"\""));
    Ok(session.driver().batch_execute(&statement).await?)
}
