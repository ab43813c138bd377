//! What all requests share, and the readings of the database that several of them use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use pgrondo::admin::{
    BacklogChange, Change, Changed, DeadCause, Filter, HeldKey, JobState, KindFigures, LostWorker,
    Minute, Period, QueueRecord, RateLimit, ScheduleRecord, Segment, Setting, SubscriptionRecord,
    Tally, UnknownKind, WorkerJob, WorkerRecord,
};
use pgrondo::{Client, ErrorKind};
use tokio::task::JoinHandle;
use tokio::try_join;
use tokio_util::sync::CancellationToken;

use super::bulk::Bulk;
use super::cache::{Cache, Reading};
use super::notice::Notice;
use super::place::{Common, Place};
use super::problem::{COUNT_LIMIT, LOOKUP_LIMIT, Problem, within};
use super::samples::{Sample, Samples};
use super::sheet::Memory;
use super::show::Moment;

pub const HOUR: Duration = Duration::from_secs(3600);

pub type Read<V> = Result<Reading<V>, Problem>;

pub struct Site {
    common: Arc<Common>,
    name: Option<String>,
    base: String,
    pub db: Client,
    pub samples: Arc<Samples>,
    pub bulk: Bulk,
    pub scrapes: Mutex<Memory>,
    pub cache: Cache,
    /// Held by the follower of a feed that is looking its job up.
    pub followers: tokio::sync::Mutex<()>,
    /// Ends the answers that would never end by themselves.
    pub closing: CancellationToken,
    /// Anyone may ask for readiness, so it is cached too, but briefly whatever the settings say.
    probes: Cache,
    /// For the whole day's history, which is large and gains only a row per queue and minute.
    slow: Cache,
}

pub struct Counts {
    pub queues: Vec<QueueRecord>,
    pub tally: Vec<Tally>,
    pub unknown_kinds: Vec<UnknownKind>,
    pub sampled_at: Timestamp,
}

pub struct Storage {
    pub segments: Vec<Segment>,
    pub config: Vec<Setting>,
}

impl Place for Site {
    fn common(&self) -> &Common {
        &self.common
    }

    fn base(&self) -> &str {
        &self.base
    }

    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn target(&self) -> String {
        let target = self.db.pool().connector().target();
        match self.db.schema().name() {
            "pgrondo" => target,
            schema => format!("{target}, schema {schema}"),
        }
    }

    fn notes(&self) -> Vec<Notice> {
        self.bulk.notes()
    }
}

impl Site {
    pub fn new(common: Arc<Common>, name: Option<&str>, db: Client) -> Self {
        let settings = &common.settings;
        Self {
            cache: Cache::new(settings.refresh),
            slow: Cache::new(settings.refresh.max(Duration::from_secs(60))),
            probes: Cache::new(Duration::from_secs(1)),
            base: name.map_or_else(|| settings.prefix.clone(), |name| common.base_of(name)),
            name: name.map(str::to_owned),
            common,
            db,
            samples: Arc::default(),
            bulk: Bulk::default(),
            scrapes: Mutex::default(),
            followers: tokio::sync::Mutex::default(),
            closing: CancellationToken::new(),
        }
    }

    /// A cached reading that is quick whatever the size of the queue, and so is always waited for.
    pub async fn lookup<V, F>(&self, key: &str, load: impl FnOnce(Client) -> F) -> Read<V>
    where
        V: Send + Sync + 'static,
        F: Future<Output = pgrondo::Result<V>> + Send + 'static,
    {
        self.cache
            .get(key, None, within(LOOKUP_LIMIT, load(self.db.clone())))
            .await
    }

    /// A cached reading that may be slow. See [`Cache::get`] for `patience`.
    pub async fn count<V, F>(
        &self,
        key: &str,
        patience: Option<Duration>,
        load: impl FnOnce(Client) -> F,
    ) -> Read<V>
    where
        V: Send + Sync + 'static,
        F: Future<Output = pgrondo::Result<V>> + Send + 'static,
    {
        self.cache
            .get(key, patience, within(COUNT_LIMIT, load(self.db.clone())))
            .await
    }

    /// Makes an operator's change, which the next page then shows. Enqueues and signals do not come
    /// this way: a busy webhook would keep the cache empty.
    pub async fn change<T>(
        &self,
        call: impl Future<Output = pgrondo::Result<T>>,
    ) -> Result<T, Problem> {
        let outcome = within(COUNT_LIMIT, call).await;
        self.forget();
        outcome
    }

    /// Starts a change to many jobs, which the pages show once it has ended.
    pub fn start_bulk(
        self: &Arc<Self>,
        name: &str,
        change: Change,
    ) -> JoinHandle<Result<Changed, Problem>> {
        let site = self.clone();
        self.bulk
            .start(self.name(), name, change, move || site.forget())
    }

    pub fn forget(&self) {
        self.cache.clear();
    }

    pub async fn readiness(&self) -> Result<(), Problem> {
        self.probe(None).await
    }

    /// The last probe stands in for a slow one, so that a database that is known to be silent is
    /// not waited for again.
    pub async fn recent_readiness(&self) -> Result<(), Problem> {
        match self.probe(Some(Duration::from_millis(500))).await {
            Err(problem) if problem.is_pending() => self.probe(None).await,
            answer => answer,
        }
    }

    async fn probe(&self, patience: Option<Duration>) -> Result<(), Problem> {
        let (db, common, name) = (self.db.clone(), self.common.clone(), self.name.clone());
        let check = within(Duration::from_secs(5), async move {
            db.check_schema().await?;
            let Some(name) = name else { return Ok(()) };
            let claimed = common.installations.claim(&name, &db).await;
            claimed.map_err(|error| match error.kind() {
                ErrorKind::InvalidInput => Problem {
                    status: StatusCode::SERVICE_UNAVAILABLE,
                    code: "duplicate",
                    ..error.into()
                },
                _ => Problem::from(error),
            })
        });
        self.probes.get("", patience, check).await.map(drop)
    }

    pub async fn counts(&self, patience: Option<Duration>) -> Read<Counts> {
        let samples = self.samples.clone();
        self.count("", patience, |db| async move {
            let sampled_at = Timestamp::now();
            let tally = db.tally().await?;
            let (queues, unknown_kinds) = try_join!(db.queues(), db.unknown_kinds())?;
            let counts = Counts {
                sampled_at,
                tally,
                queues,
                unknown_kinds,
            };
            samples.record(counts.sampled_at, counts.sample());
            Ok(counts)
        })
        .await
    }

    pub async fn history(&self, last: Duration, patience: Option<Duration>) -> Read<Vec<Minute>> {
        let key = last.as_secs().to_string();
        self.count(&key, patience, |db| async move { db.history(last).await })
            .await
    }

    pub async fn day(&self, patience: Option<Duration>) -> Read<Vec<Minute>> {
        let db = self.db.clone();
        let load = within(COUNT_LIMIT, async move { db.history(24 * HOUR).await });
        self.slow.get("", patience, load).await
    }

    pub async fn dead_causes(
        &self,
        filter: Filter,
        patience: Option<Duration>,
    ) -> Read<Vec<DeadCause>> {
        let key = format!("{filter:?}");
        self.count(
            &key,
            patience,
            |db| async move { db.dead_causes(&filter).await },
        )
        .await
    }

    pub async fn workers(&self) -> Read<Vec<WorkerRecord>> {
        self.lookup("", |db| async move { db.workers().await })
            .await
    }

    pub async fn lost_workers(&self) -> Read<Vec<LostWorker>> {
        self.lookup("", |db| async move { db.lost_workers().await })
            .await
    }

    pub async fn worker_jobs(&self) -> Read<Vec<WorkerJob>> {
        self.lookup("", |db| async move { db.worker_jobs().await })
            .await
    }

    pub async fn subscriptions(&self) -> Read<Vec<SubscriptionRecord>> {
        self.lookup("", |db| async move { db.subscriptions().await })
            .await
    }

    pub async fn kinds(
        &self,
        period: Period,
        patience: Option<Duration>,
    ) -> Read<Vec<KindFigures>> {
        let load = |db: Client| async move { db.kind_figures(period).await };
        self.count(period.as_str(), patience, load).await
    }

    pub async fn held_keys(
        &self,
        queue: Option<&str>,
        patience: Option<Duration>,
    ) -> Read<Vec<HeldKey>> {
        let owned = queue.map(str::to_owned);
        let load = |db: Client| async move { db.held_keys(owned.as_deref()).await };
        self.count(queue.unwrap_or_default(), patience, load).await
    }

    pub async fn backlog_changes(&self, patience: Option<Duration>) -> Read<Vec<BacklogChange>> {
        self.count("", patience, |db| async move { db.backlog_changes().await })
            .await
    }

    pub async fn schedules(&self) -> Read<Vec<ScheduleRecord>> {
        self.lookup("", |db| async move { db.schedules().await })
            .await
    }

    pub async fn rate_limits(&self) -> Read<Vec<RateLimit>> {
        self.lookup("", |db| async move { db.rate_limits().await })
            .await
    }

    pub async fn storage(&self) -> Read<Storage> {
        self.lookup("", |db| async move {
            let (segments, config) = try_join!(db.segments(), db.config())?;
            Ok(Storage { segments, config })
        })
        .await
    }
}

/// The states that a queue's row counts, in the order in which pages show them.
pub const COUNTED: [JobState; 6] = [
    JobState::Ready,
    JobState::Running,
    JobState::Scheduled,
    JobState::Retrying,
    JobState::Blocked,
    JobState::Dead,
];

pub fn by_state(queue: &QueueRecord) -> [(JobState, u64); 6] {
    let QueueRecord {
        ready,
        running,
        scheduled,
        retrying,
        blocked,
        dead,
        ..
    } = *queue;
    let jobs = [ready, running, scheduled, retrying, blocked, dead];
    std::array::from_fn(|index| (COUNTED[index], jobs[index]))
}

/// Seconds for which its oldest ready job has waited.
pub fn oldest_wait(queue: &QueueRecord) -> f64 {
    queue.oldest_ready_at.map_or(0.0, |at| at.age().max(0.0))
}

impl Counts {
    /// For one queue or for all together.
    pub fn totals(&self, name: Option<&str>) -> [(JobState, u64); 6] {
        let mut totals = COUNTED.map(|state| (state, 0));
        for queue in self
            .queues
            .iter()
            .filter(|queue| name.is_none_or(|name| name == queue.queue))
        {
            for (total, (_, jobs)) in totals.iter_mut().zip(by_state(queue)) {
                total.1 += jobs;
            }
        }
        totals
    }

    fn sample(&self) -> HashMap<String, Sample> {
        let mut samples = HashMap::<_, Sample>::new();
        for queue in &self.queues {
            let sample = samples.entry(queue.queue.clone()).or_default();
            (sample.ready, sample.oldest) = (queue.ready.cast_signed(), oldest_wait(queue));
        }
        for tally in &self.tally {
            let sample = samples.entry(tally.queue.clone()).or_default();
            (sample.completed, sample.failures) = (tally.completed, tally.failures);
        }
        samples
    }
}

impl Storage {
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.config
            .iter()
            .find(|found| found.name == name)
            .map(|found| found.value.as_str())
    }

    pub fn is_held(&self) -> bool {
        self.setting("held_until").is_some()
    }
}
