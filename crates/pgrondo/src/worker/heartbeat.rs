//! Keeps the worker's leases alive, from a thread and a connection that no handler can block.
//!
//! The database counts a lease period from a beat's arrival, and we count it from before the beat
//! was sent. If three quarters of it pass with no newer beat, every handler is stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_postgres::types::Type;

use super::call::{JsonText, Tries, in_time};
use super::engine::Engine;
use super::health::Part;
use super::run::Progress;
use crate::db::Session;
use crate::error::{Error, Result};

/// Also the longest that a cancel takes to arrive while the listener is down.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// News, such as progress, brings the next beat forward to this long after the last.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Answer {
    cancel: Option<Vec<i64>>,
    lost: Option<Vec<i64>>,
    upkeep: Option<bool>,
    rescue: Option<bool>,
}

/// The thread. It ends when this is dropped.
pub(super) struct Heartbeat {
    leave: oneshot::Sender<()>,
    left: oneshot::Receiver<()>,
}

impl Heartbeat {
    pub(super) fn start(engine: &Arc<Engine>) -> Result<Self> {
        let failed =
            |cause| Error::unavailable(format!("could not start the heartbeat's thread: {cause}"));
        let (leave, leaving) = oneshot::channel();
        let (alive, left) = oneshot::channel::<()>();
        let engine = Arc::clone(engine);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(failed)?;
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let beat = move || {
            tracing::dispatcher::with_default(&subscriber, || {
                runtime.block_on(run(&engine, leaving))
            });
            // A lookup of the host's name may still hang.
            runtime.shutdown_background();
            drop(alive);
        };
        let thread = std::thread::Builder::new().name("pgrondo-beat".to_owned());
        thread.spawn(beat).map_err(failed)?;
        Ok(Self { leave, left })
    }

    /// Signs off, which releases whatever the worker still holds.
    pub(super) async fn leave(self) {
        let _ = self.leave.send(());
        let _ = self.left.await;
    }
}

async fn run(engine: &Engine, leaving: oneshot::Receiver<()>) {
    let last_beat = watch::Sender::new(None);
    let mut link = Link {
        engine,
        session: None,
    };
    tokio::select! {
        // After a freeze, the fence must fall before a beat can hide that it was due.
        biased;
        () = fence(engine, last_beat.subscribe()) => {}
        asked = leaving => if asked.is_err() { return },
        () = link.keep_beating(&last_beat) => {}
    }
    let limit = link.patience();
    let leave = async {
        let sql = "SELECT FROM pgrondo.leave($1::uuid)";
        link.session()
            .await?
            .query(sql, &[(&engine.id, Type::TEXT)])
            .await
    };
    if let Err(error) = in_time(limit, leave).await {
        tracing::warn!("the worker could not sign off, so its lease will lapse: {error}");
    }
}

fn licensed_until(engine: &Engine, sent: Instant) -> Instant {
    sent + engine.rules.lease * 3 / 4
}

async fn fence(engine: &Engine, mut last_beat: watch::Receiver<Option<Instant>>) {
    loop {
        let sent = *last_beat.borrow_and_update();
        if let Some(sent) = sent {
            tokio::select! {
                _ = last_beat.changed() => continue,
                () = tokio::time::sleep_until(licensed_until(engine, sent).into()) => give_up(engine, sent),
            }
        }
        let _ = last_beat.changed().await;
    }
}

fn give_up(engine: &Engine, last_sent: Instant) {
    let running = engine.update(|desk, now| {
        desk.licensed_until?;
        desk.tallies.fences += 1;
        desk.fence(last_sent + engine.rules.lease * 9 / 10, now);
        Some(desk.running_count())
    });
    engine.holds_turn.send_replace(false);
    if let Some(running @ 1..) = running {
        tracing::warn!("no heartbeat got through in time, so {running} running jobs are stopped");
    }
}

struct Link<'a> {
    engine: &'a Engine,
    session: Option<Session>,
}

impl Link<'_> {
    fn patience(&self) -> Duration {
        (self.engine.rules.lease / 6).clamp(Duration::from_secs(2), Duration::from_secs(5))
    }

    async fn session(&mut self) -> Result<&Session> {
        let session = match self.session.take().filter(Session::is_usable) {
            Some(session) => session,
            None => self.engine.client.pool().connector().connect().await?,
        };
        Ok(self.session.insert(session))
    }

    async fn keep_beating(&mut self, last_beat: &watch::Sender<Option<Instant>>) {
        let engine = self.engine;
        let interval = LONGEST_INTERVAL.min(engine.rules.lease / 4);
        let (mut tries, mut was_cut_off) = (Tries::default(), false);
        loop {
            let (sent, answer) = match self.beat(tries).await {
                Ok(answered) => answered,
                Err(error) => {
                    engine.health.failed(Part::Heartbeat, &error);
                    engine.client.pool().discard_idle();
                    (self.session, was_cut_off) = (None, true);
                    tries.pause().await;
                    continue;
                }
            };
            tries = Tries::default();
            if let Some(last) = last_beat.send_replace(Some(sent))
                && licensed_until(engine, last) <= Instant::now()
            {
                give_up(engine, last);
            }
            self.heed(sent, answer);
            if std::mem::take(&mut was_cut_off) {
                // The listener may still be with a server that is no longer the primary.
                engine.listen_again.notify_waiters();
            }
            let news = async {
                engine.beat_soon.notified().await;
                tokio::time::sleep_until((sent + SHORTEST_INTERVAL).into()).await;
            };
            let _ = tokio::time::timeout_at((sent + interval).into(), news).await;
        }
    }

    async fn beat(&mut self, tries: Tries) -> Result<(Instant, Answer)> {
        let (engine, limit) = (self.engine, tries.stretch(self.patience()));
        // Each of several hosts has a deadline of its own.
        let session = self.session().await?;
        let sent = Instant::now();
        let (leases, progress, info) = report(engine);
        let params: &crate::db::Params<'_> = &[
            (&engine.id, Type::TEXT),
            (&leases, Type::INT8_ARRAY),
            (&info, Type::JSONB),
        ];
        let sql = "SELECT pgrondo.heartbeat($1::uuid, $2, $3)";
        let row = in_time(limit, session.query_one(sql, params)).await;
        // Progress that the database refused is dropped, or it would stop the heartbeat for good.
        if row.as_ref().is_err_and(Error::is_transient) {
            for run in engine.desk().running() {
                let unsent = progress.iter().find(|progress| progress.id == run.id);
                let newest = &mut run.course().progress;
                *newest = newest.take().or_else(|| unsent.cloned().map(Box::new));
            }
        }
        let answer = row?
            .try_get::<_, JsonText<'_>>(0)?
            .parse("the heartbeat's answer")?;
        Ok((sent, answer))
    }

    fn heed(&self, sent: Instant, answer: Answer) {
        let engine = self.engine;
        engine.update(|desk, now| {
            desk.licensed_until = Some(licensed_until(engine, sent));
            if let Some(ids) = answer.cancel.filter(|ids| !ids.is_empty()) {
                desk.cancel(ids, now);
            }
            desk.lose(answer.lost.unwrap_or_default(), sent, now);
        });
        let turn = answer.upkeep == Some(true);
        (engine.holds_turn).send_if_modified(|held| std::mem::replace(held, turn) != turn);
        if answer.rescue == Some(true) {
            engine.rescue_now.notify_one();
        }
        // Only a claim could otherwise end this trouble. The supervisor starts no child while it
        // lasts, and offers no slot without a child.
        if !engine.desk().retries_a_claim() {
            engine.health.set(Part::Claim, None);
        }
        engine.health.succeeded(Part::Heartbeat);
    }
}

fn report(engine: &Engine) -> (Vec<i64>, Vec<Progress>, Value) {
    let desk = engine.desk();
    let leases = desk.leases.keys().chain(&desk.strays).copied().collect();
    let progress = desk
        .running()
        .filter_map(|run| run.course().progress.take());
    let progress: Vec<_> = progress.map(|progress| *progress).collect();
    let mut info = json!({
        "lease": engine.rules.lease.as_secs_f64(),
        "grace": engine.rules.stop_grace.as_secs_f64(),
        // One that is leaving takes no more jobs, and should hand on the turn.
        "queues": if desk.draining { Vec::new() } else { desk.queue_names() },
        "upkeep": engine.upkeep && !desk.draining,
        "slots": desk.groups.iter().map(|group| group.slots).sum::<usize>(),
        "pid": std::process::id(),
        "version": env!("CARGO_PKG_VERSION"),
    });
    drop(desk);
    if let Ok(host) = whoami::hostname() {
        info["host"] = host.into();
    }
    if !progress.is_empty() {
        info["progress"] = json!(progress);
    }
    let profile = engine.profile();
    if let Some(kinds) = &profile.kinds {
        info["kinds"] = json!(kinds);
    }
    for (key, value) in &profile.info {
        info[key] = value.clone();
    }
    (leases, progress, info)
}
