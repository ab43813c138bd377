//! Keeps the worker's leases alive, from a thread and connections that no handler can block. All of
//! its databases share the thread.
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
use super::database::Source;
use super::health::Part;
use super::run::{Progress, Run};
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
    skipped_progress: Option<Vec<i64>>,
}

/// The thread. It ends when this is dropped.
pub struct Heartbeats {
    runtime: tokio::runtime::Handle,
    _alive: oneshot::Sender<()>,
}

/// One source's beats. They end when this is dropped.
pub struct Heartbeat {
    leave: oneshot::Sender<()>,
    left: tokio::task::JoinHandle<()>,
}

impl Heartbeats {
    pub fn start() -> Result<Self> {
        let failed =
            |cause| Error::unavailable(format!("could not start the heartbeat's thread: {cause}"));
        let (_alive, dropped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(failed)?;
        let handle = runtime.handle().clone();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let beat = move || {
            tracing::dispatcher::with_default(&subscriber, || {
                let _ = runtime.block_on(dropped);
                // The beats that were dropped with it first leave their statements.
                runtime.block_on(tokio::task::yield_now());
                runtime.block_on(crate::db::finish_cancels());
            });
            // A lookup of the host's name may still hang.
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("pgrondo-beat".to_owned());
        thread.spawn(beat).map_err(failed)?;
        Ok(Self {
            runtime: handle,
            _alive,
        })
    }

    pub fn add(&self, source: &Arc<Source>) -> Heartbeat {
        let ((leave, leaving), source) = (oneshot::channel(), Arc::clone(source));
        let left = self
            .runtime
            .spawn(async move { run(&source, leaving).await });
        Heartbeat { leave, left }
    }
}

impl Heartbeat {
    /// Signs off, which releases whatever the worker still holds there.
    pub async fn leave(self) {
        let _ = self.leave.send(());
        let _ = self.left.await;
    }
}

async fn run(source: &Source, leaving: oneshot::Receiver<()>) {
    let last_beat = watch::Sender::new(None);
    let mut link = Link {
        source,
        session: None,
        stored_queues: None,
    };
    tokio::select! {
        // After a freeze, the fence must fall before a beat can hide that it was due.
        biased;
        () = fence(source, last_beat.subscribe()) => {}
        asked = leaving => if asked.is_err() { return },
        () = link.keep_beating(&last_beat) => {}
    }
    let limit = link.patience();
    let has_counts = !source.shared.core().source(source.id).kinds.is_empty();
    let leave = async {
        if has_counts {
            // It hands over the counts of the last jobs, which are not worth a second try.
            let _ = link.beat(Tries::default()).await;
        }
        let sql = "SELECT FROM pgrondo.leave($1::uuid)";
        link.session()
            .await?
            .query(sql, &[source.worker_param()])
            .await
    };
    if let Err(error) = in_time(limit, leave).await {
        log!(
            WARN,
            database = source.name(),
            "the worker could not sign off, so its lease will lapse: {error}"
        );
    }
}

fn beat_interval(source: &Source) -> Duration {
    LONGEST_INTERVAL.min(source.lease_period() / 4)
}

fn may_work_until(source: &Source, sent: Instant) -> Instant {
    sent + source.lease_period() * 3 / 4
}

async fn fence(source: &Source, mut last_beat: watch::Receiver<Option<Instant>>) {
    loop {
        let sent = *last_beat.borrow_and_update();
        if let Some(sent) = sent {
            tokio::select! {
                _ = last_beat.changed() => continue,
                () = tokio::time::sleep_until(may_work_until(source, sent).into()) => give_up(source, sent),
            }
        }
        let _ = last_beat.changed().await;
    }
}

fn give_up(source: &Source, last_sent: Instant) {
    let running = source.shared.update(|core, now| {
        core.source(source.id).may_work_until?;
        core.fence(source.id, last_sent + source.lease_period() * 9 / 10, now);
        Some(core.source(source.id).running)
    });
    source.leads_upkeep.send_replace(false);
    if let Some(running @ 1..) = running {
        log!(
            WARN,
            database = source.name(),
            "no heartbeat got through in time, so {running} running jobs are stopped"
        );
    }
}

struct Link<'a> {
    source: &'a Source,
    session: Option<Session>,
    /// The queues that the database is known to have for us. A long list is not sent again.
    stored_queues: Option<Vec<Arc<str>>>,
}

impl Link<'_> {
    fn patience(&self) -> Duration {
        (self.source.lease_period() / 6).clamp(Duration::from_secs(2), Duration::from_secs(5))
    }

    async fn session(&mut self) -> Result<&Session> {
        let session = match self.session.take().filter(Session::is_usable) {
            Some(session) => session,
            None => self.source.client.pool().connector().connect().await?,
        };
        Ok(self.session.insert(session))
    }

    async fn keep_beating(&mut self, last_beat: &watch::Sender<Option<Instant>>) {
        let source = self.source;
        let interval = beat_interval(source);
        let (mut tries, mut was_cut_off) = (Tries::default(), false);
        loop {
            // An executor that has stopped cannot end its jobs, so their leases must lapse.
            while (source.shared.profile().beats_until).is_some_and(|at| at < Instant::now()) {
                tokio::time::sleep(interval / 4).await;
            }
            let (sent, answer) = match self.beat(tries).await {
                Ok(answered) => answered,
                Err(error) => {
                    source.health.failed(Part::Heartbeat, &error);
                    source.client.pool().discard_idle();
                    (self.session, was_cut_off) = (None, true);
                    tries.pause().await;
                    continue;
                }
            };
            tries = Tries::default();
            if let Some(last) = last_beat.send_replace(Some(sent))
                && may_work_until(source, last) <= Instant::now()
            {
                give_up(source, last);
                // Rescue may have deleted our row meanwhile.
                self.stored_queues = None;
                source.beat_soon.notify_one();
            }
            self.heed(sent, answer);
            if std::mem::take(&mut was_cut_off) {
                // The listener may still be with a server that is no longer the primary.
                source.listen_again.notify_waiters();
            }
            let news = async {
                source.beat_soon.notified().await;
                tokio::time::sleep_until((sent + SHORTEST_INTERVAL).into()).await;
            };
            let _ = tokio::time::timeout_at((sent + interval).into(), news).await;
        }
    }

    async fn beat(&mut self, tries: Tries) -> Result<(Instant, Answer)> {
        let (source, limit) = (self.source, tries.stretch(self.patience()));
        // A new session may lead to another server.
        let is_connected = self.session.as_ref().is_some_and(Session::is_usable);
        let stored_queues = self.stored_queues.take().filter(|_| is_connected);
        // Each of several hosts has a deadline of its own.
        let session = self.session().await?;
        let sent = Instant::now();
        let (leases, mut progress, mut info) = report(source);
        let queues = served_queues(source);
        if stored_queues.as_ref() == Some(&queues) {
            info["same_queues"] = true.into();
        } else {
            info["queues"] = queues.iter().map(|name| &**name).collect();
        }
        let params: &crate::db::Params<'_> = &[
            source.worker_param(),
            (&leases, Type::INT8_ARRAY),
            (&info, Type::JSONB),
        ];
        let sql = "SELECT pgrondo.heartbeat($1::uuid, $2, $3)";
        let row = in_time(limit, session.query_one(sql, params)).await;
        // Progress that the database refused is dropped, or it would stop the heartbeat for good.
        if row.as_ref().is_err_and(Error::is_transient) {
            keep_for_next_beat(source, &progress);
        }
        let answer: Answer = row?
            .try_get::<_, JsonText<'_>>(0)?
            .parse("the heartbeat's answer")?;
        if let Some(skipped) = &answer.skipped_progress {
            // The job's ticket was locked, as by a checkpoint saved at that very moment.
            progress.retain(|report| skipped.contains(&report.id));
            keep_for_next_beat(source, &progress);
            source.beat_soon.notify_one();
        }
        self.stored_queues = Some(queues);
        Ok((sent, answer))
    }

    fn heed(&self, sent: Instant, answer: Answer) {
        let source = self.source;
        source.shared.update(|core, now| {
            core.source(source.id).may_work_until = Some(may_work_until(source, sent));
            if let Some(ids) = answer.cancel.filter(|ids| !ids.is_empty()) {
                core.cancel(source.id, ids, now);
            }
            core.lose(source.id, answer.lost.unwrap_or_default(), sent, now);
        });
        let leads = answer.upkeep == Some(true);
        (source.leads_upkeep).send_if_modified(|held| std::mem::replace(held, leads) != leads);
        if answer.rescue == Some(true) {
            source.rescue_now.notify_one();
        }
        // Only a claim could otherwise end this trouble. The supervisor starts no child while it
        // lasts, and offers no slot without a child.
        if !source.shared.core().retries_a_claim(source.id) {
            source.health.set(Part::Claim, None);
        }
        source.health.succeeded(Part::Heartbeat);
    }
}

/// What the job has reported since takes precedence.
fn keep_for_next_beat(source: &Source, progress: &[Progress]) {
    for run in source.shared.core().running() {
        let is_its = |unsent: &&Progress| (unsent.lease, unsent.id) == (run.lease(), run.id);
        if let Some(unsent) = progress.iter().find(is_its) {
            run.extras(|extras| {
                let newer = extras.progress.take().unwrap_or_else(|| unsent.clone());
                extras.progress = Some(newer.over(Some(unsent.clone())));
            });
        }
    }
}

/// One that is leaving takes no more jobs.
fn served_queues(source: &Source) -> Vec<Arc<str>> {
    let core = source.shared.core();
    let mut queues = core.queue_names(source.id);
    queues.retain(|_| !core.draining);
    drop(core);
    queues.sort_unstable();
    queues
}

fn report(source: &Source) -> (Vec<i64>, Vec<Progress>, Value) {
    let mut core = source.shared.core();
    let state = core.source(source.id);
    let leases = (state.leases.keys().chain(&state.lost_claims).copied()).collect();
    // A beat that fails may have committed, so its counts are not sent again.
    let kinds = std::mem::take(&mut state.kinds);
    let running = core.running().filter(|run| run.claim.source == source.id);
    let progress: Vec<_> = running.filter_map(Run::take_progress).collect();
    let (slots, is_leaving) = (core.slots(), core.draining || source.leaving.is_cancelled());
    drop(core);
    let profile = source.shared.profile();
    let mut info = json!({
        "lease": source.lease_period().as_secs_f64(),
        "grace": source.shared.rules().stop_grace.as_secs_f64(),
        // One that is leaving should hand on the upkeep.
        "upkeep": profile.offers_upkeep && !is_leaving,
        "beats_every": beat_interval(source).as_secs_f64(),
        "slots": slots,
        "pid": std::process::id(),
        "version": env!("CARGO_PKG_VERSION"),
    });
    if let Ok(host) = whoami::hostname() {
        info["host"] = host.into();
    }
    if !kinds.is_empty() {
        info["kind_counts"] = kinds.to_json();
    }
    if let Some(name) = source.name() {
        // Rescue learns from this that a job may have had company from other databases.
        info["database"] = name.into();
    }
    if !progress.is_empty() {
        info["progress"] = json!(progress);
    }
    if let Some(kinds) = &profile.kinds {
        info["kinds"] = json!(kinds);
    }
    for (key, value) in &profile.info {
        info[key] = value.clone();
    }
    (leases, progress, info)
}
