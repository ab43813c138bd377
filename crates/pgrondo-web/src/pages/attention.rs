//! What needs a person, worst first, each with the click that deals with it.

use askama::Template;
use pgrondo::admin::QueueRecord;
use pgrondo::health::{self, Level, Trouble};

use crate::params::Params;
use crate::place::Place;
use crate::show::{Count, Moment, Text, span};
use crate::site::{Site, oldest_wait};
use crate::visit::Visit;

/// The others are folded away.
const MOST_OPEN: usize = 6;
const MOST_LISTED: usize = 300;

#[derive(Template)]
#[template(path = "concerns.html")]
pub struct Concerns {
    base: String,
    read_only: bool,
    list: Vec<Concern>,
    pub total: usize,
}

pub struct Concern {
    pub tone: &'static str,
    pub icon: &'static str,
    pub title: String,
    pub detail: String,
    pub button: &'static str,
    /// That of its database's site.
    pub base: String,
    /// Its database's name, on a page of them all.
    pub database: Option<String>,
    /// A page's path, or without a leading slash, an action's.
    pub path: String,
}

impl Concerns {
    pub fn new<'t>(visit: &'t Visit, troubles: impl IntoIterator<Item = Trouble<'t>>) -> Self {
        let troubles = troubles.into_iter().map(|trouble| (&*visit.site, trouble));
        Self::over(visit, Vec::new(), troubles)
    }

    /// The troubles of any databases, after the concerns in `first`.
    pub fn over<'t, P: Place>(
        visit: &Visit<P>,
        first: Vec<Concern>,
        troubles: impl IntoIterator<Item = (&'t Site, Trouble<'t>)>,
    ) -> Self {
        let mut troubles: Vec<_> = troubles.into_iter().collect();
        troubles.sort_by_key(|(_, trouble)| trouble.level());
        let others = troubles.iter().map(|(site, trouble)| {
            let database = site.name().filter(|_| visit.site.name().is_none());
            concern(trouble, site.base(), database)
        });
        Self {
            base: visit.base().to_owned(),
            read_only: visit.read_only(),
            total: first.len() + troubles.len(),
            list: first.into_iter().chain(others).take(MOST_LISTED).collect(),
        }
    }
}

fn concern(trouble: &Trouble, base: &str, database: Option<&str>) -> Concern {
    let about = |queue: &str| Params::default().with("queue", queue).query();
    let (icon, title, detail, button, path) = match *trouble {
        Trouble::Paused(queue) => (
            "pause",
            format!("Queue {} is paused.", queue.queue.cut(60)),
            pause(queue),
            "Resume",
            format!("resume{}", about(&queue.queue)),
        ),
        Trouble::Unserved(queue) => (
            "workers",
            format!("No worker serves queue {}.", queue.queue.cut(60)),
            backlog(queue),
            "See workers",
            "/workers".into(),
        ),
        Trouble::Behind(queue, _) => (
            "schedules",
            format!("Queue {} is behind.", queue.queue.cut(60)),
            backlog(queue),
            "See jobs",
            match queue.ready {
                0 => format!("/jobs{}", about(&queue.queue)),
                _ => format!("/jobs{}&state=ready", about(&queue.queue)),
            },
        ),
        Trouble::Dead { jobs, most_in } => (
            "dead",
            format!("{}.", jobs.of("dead job")),
            format!(
                "{} in queue {}, waiting to be replayed or discarded.",
                match most_in.dead {
                    all if all == jobs => "All".into(),
                    some => some.grouped(),
                },
                most_in.queue.cut(60)
            ),
            "See causes",
            "/dead".into(),
        ),
        Trouble::Failing {
            queue,
            failed,
            attempts,
        } => (
            "alert",
            format!("Queue {} is failing.", queue.cut(60)),
            format!(
                "{} of {} failed in the last five minutes.",
                failed.grouped(),
                attempts.of("attempt")
            ),
            "See errors",
            format!("/jobs{}&failed=true", about(queue)),
        ),
        Trouble::Silent { workers, jobs } => (
            "workers",
            format!("{} went silent.", workers.of("worker")),
            format!("{} to be rescued.", jobs.of("job")),
            "See workers",
            "/workers".into(),
        ),
        Trouble::LateWorkers(workers) => (
            "workers",
            format!("{} missed a heartbeat.", workers.of("worker")),
            "Jobs are rescued once a worker has been silent for its whole lease.".into(),
            "See workers",
            "/workers".into(),
        ),
        Trouble::Lost { workers, rescued } => (
            "workers",
            format!("{} lost lately.", workers.of("worker")),
            format!("{} rescued.", rescued.of("job")),
            "See workers",
            "/workers".into(),
        ),
        Trouble::UnknownKind(unknown) => (
            "kinds",
            format!("No worker knows the kind {}.", unknown.kind.cut(60)),
            format!(
                "Queue {} keeps putting back {}.",
                unknown.queue.cut(60),
                unknown.jobs.of("job")
            ),
            "See jobs",
            {
                let scope = Params::default().with("queue", &unknown.queue);
                format!("/jobs{}", scope.with("kind", &unknown.kind).query())
            },
        ),
        Trouble::NoUpkeep => (
            "workers",
            "No worker does upkeep.".into(),
            "No schedule fires, no job is rescued and no history is removed.".into(),
            "See workers",
            "/workers".into(),
        ),
        Trouble::CannotFire(schedule, error) => (
            "schedules",
            format!("Schedule {} cannot fire.", schedule.name.cut(60)),
            error.cut(200).sentence(),
            "See schedules",
            "/schedules".into(),
        ),
        Trouble::Late(schedule, by) => (
            "schedules",
            format!(
                "Schedule {} is {} late.",
                schedule.name.cut(60),
                span(by.as_secs_f64())
            ),
            "Schedules fire only while a worker does upkeep.".into(),
            "See schedules",
            "/schedules".into(),
        ),
        Trouble::Held(_) => (
            "storage",
            "Pruning is held.".into(),
            "History stays, and the disk fills.".into(),
            "Release",
            "release".into(),
        ),
        Trouble::PruneBlocked(segment) => (
            "storage",
            "A prune is blocked.".into(),
            format!(
                "{} holds a lock on segment {}.",
                segment
                    .blocker_pid
                    .map_or("Another session".into(), |pid| format!("Process {pid}")),
                segment.segment
            ),
            "See who",
            "/storage".into(),
        ),
    };
    let tone = match trouble.level() {
        Level::Problem => "critical",
        Level::Warning => "warning",
        Level::Notice => "plain",
    };
    Concern {
        tone,
        icon,
        title,
        detail,
        button,
        base: base.to_owned(),
        database: database.map(str::to_owned),
        path,
    }
}

fn pause(queue: &QueueRecord) -> String {
    let since = span(queue.paused_at.map_or(0.0, |at| at.age().round()));
    let by = queue
        .paused_by
        .iter()
        .map(|by| format!(" by {}", by.cut(60)));
    let why = queue
        .pause_reason
        .iter()
        .map(|why| format!(": {}", why.cut(200)));
    format!("{since} ago{}", by.chain(why).collect::<String>()).sentence()
}

fn backlog(queue: &QueueRecord) -> String {
    let waited = span(oldest_wait(queue).round());
    match (queue.oldest_ready_at, queue.ready) {
        (None, _) => format!("It has {}.", health::live_jobs(queue).of("live job")),
        // Jobs that are due or wait for their key's turn are late too, though not counted as ready.
        (_, 0) => format!("A job has been due for {waited}."),
        (_, ready) => format!("{} ready, the oldest for {waited}.", ready.of("job")),
    }
}
