//! The checks on jobs, workers and schedules. Their rules are the dashboard's too: see
//! [`pgrondo::health`].

use anyhow::Result;
use pgrondo::Client;
use pgrondo::admin::QueueRecord;
use pgrondo::health::{self, Trouble};

use super::{Finding, Level, or_ok};
use crate::cmd::upkeep::{describe_blocker, describe_hold};
use crate::words::{self, counted, or_blank, roughly, shell_word};

/// A check names no more troubles than this.
const MOST_NAMED: usize = 20;

pub async fn prunes(client: &Client) -> Result<Vec<Finding>> {
    let (config, segments) = (client.config().await?, client.segments().await?);
    let mut found = findings(health::of_storage(&config, &segments), &[]);
    if client.workers().await?.iter().any(|worker| worker.alive) {
        return or_ok(found, "nothing blocks the removal of history");
    }
    // An application that only calls pgmq's functions has no worker, and no other sign of it.
    const SQL: &str = "SELECT pgrondo._lacks_upkeep()";
    let connection = client.connection().await?;
    if connection.query_one(SQL, &[]).await?.try_get(0)? {
        found.push(Finding::new(
            Level::Warning,
            "no worker does upkeep, so ended jobs and deleted messages are never pruned",
            "run `pgrondo run --upkeep-only`, or `pgrondo upkeep run` every minute",
        ));
    }
    or_ok(
        found,
        "nothing blocks the removal of history, but with no worker only `pgrondo upkeep run` prunes",
    )
}

pub async fn workers(client: &Client) -> Result<Vec<Finding>> {
    let (queues, workers) = (client.queues().await?, client.workers().await?);
    let schedules = client.schedules().await?;
    let mut found = findings(queues.iter().filter_map(health::of_queue), &queues);
    let of_workers = [
        health::of_upkeep(&workers, &schedules),
        health::of_silence(&workers),
        health::of_lateness(&workers),
    ];
    let unknown = client.unknown_kinds().await?;
    found.extend(findings(unknown.iter().map(Trouble::UnknownKind), &[]));
    found.extend(findings(of_workers.into_iter().flatten(), &[]));
    let alive = counted(workers.iter().filter(|w| w.alive).count(), "worker");
    or_ok(found, format!("{alive} alive, and no job lacks one"))
}

pub async fn failures(client: &Client) -> Result<Vec<Finding>> {
    let queues = client.queues().await?;
    let history = client.history(health::RECENT).await?;
    let troubles = health::of_failures(&history).chain(health::of_dead(&queues));
    let found = findings(troubles, &[]);
    or_ok(found, "no queue is failing, and no job is dead")
}

pub async fn schedules(client: &Client) -> Result<Vec<Finding>> {
    let schedules = client.schedules().await?;
    let found = findings(schedules.iter().filter_map(health::of_schedule), &[]);
    or_ok(found, "no schedule is late")
}

/// Worst first. `queues` are those that a misspelt name may stand for.
fn findings<'a>(
    troubles: impl Iterator<Item = Trouble<'a>>,
    queues: &[QueueRecord],
) -> Vec<Finding> {
    let mut troubles: Vec<_> = troubles.collect();
    troubles.retain(|trouble| trouble.level() != health::Level::Notice);
    troubles.sort_by_key(Trouble::level);
    let named = troubles.iter().take(MOST_NAMED);
    let mut findings: Vec<_> = named.map(|trouble| finding(trouble, queues)).collect();
    if let more @ 1.. = troubles.len() - findings.len() {
        let fix = "see `pgrondo queues list` and `pgrondo cron list`";
        findings.push(Finding::new(
            Level::Warning,
            format!("and {more} more"),
            fix,
        ));
    }
    findings
}

fn finding(trouble: &Trouble, queues: &[QueueRecord]) -> Finding {
    let has_jobs = |queue: &QueueRecord| {
        let jobs = counted(health::live_jobs(queue), "live job");
        format!("the queue {:?} has {jobs}", queue.queue)
    };
    let (detail, fix) = match *trouble {
        Trouble::Paused(queue) => (
            format!(
                "{}, and was paused by {}{}",
                has_jobs(queue),
                or_blank(queue.paused_by.as_ref()),
                or_blank(queue.pause_reason.as_ref().map(|why| format!(": {why}")))
            ),
            format!("run `pgrondo queues resume {}`", shell_word(&queue.queue)),
        ),
        Trouble::Unserved(queue) => (
            format!("{} and no worker", has_jobs(queue)),
            how_to_serve(&queue.queue, queues),
        ),
        Trouble::Behind(queue, waited) => (
            format!("{}, one due for {}", has_jobs(queue), roughly(waited)),
            "add workers, or see which limit holds it back with `pgrondo explain ID`".into(),
        ),
        Trouble::Dead { jobs, most_in } => (
            format!(
                "{}, most in the queue {:?}",
                counted(jobs, "dead job"),
                most_in.queue
            ),
            "run `pgrondo dead list`, then replay or discard them".into(),
        ),
        Trouble::Failing {
            queue,
            failed,
            attempts,
        } => (
            format!(
                "{} of {} failed in the queue {queue:?} in the last {}",
                words::count(failed),
                counted(attempts, "attempt"),
                roughly(health::RECENT)
            ),
            format!(
                "run `pgrondo jobs list --failed --queue {}` for the errors",
                shell_word(queue)
            ),
        ),
        Trouble::Silent { workers, jobs } => (
            format!(
                "{} went silent with {}",
                counted(workers, "worker"),
                counted(jobs, "job")
            ),
            "upkeep rescues them; `pgrondo upkeep run` does so now".into(),
        ),
        Trouble::LateWorkers(workers) => (
            format!("{} missed a heartbeat", counted(workers, "worker")),
            "see which with `pgrondo workers list`".into(),
        ),
        Trouble::Lost { workers, rescued } => (
            format!(
                "{} lost, and {} rescued",
                counted(workers, "worker"),
                counted(rescued, "job")
            ),
            "see which with `pgrondo workers lost`".into(),
        ),
        Trouble::UnknownKind(unknown) => (
            format!(
                "no worker of the queue {:?} knows the kind {:?}, which has {}",
                unknown.queue,
                unknown.kind,
                counted(unknown.jobs, "job")
            ),
            format!(
                "deploy its handler, or move or cancel the jobs; `pgrondo explain {}` names the nearest kind",
                crate::id::named(unknown.example_id)
            ),
        ),
        Trouble::NoUpkeep => (
            "no worker does upkeep, so no schedule fires, no job is rescued and no history is removed".into(),
            "leave upkeep on in one worker, or run `pgrondo upkeep run` every minute".into(),
        ),
        Trouble::CannotFire(schedule, error) => (
            format!("the schedule {:?} cannot fire: {error}", schedule.name),
            "mend its job or its options, and save it again".into(),
        ),
        Trouble::Late(schedule, by) => (
            format!("the schedule {:?} is {} late", schedule.name, roughly(by)),
            "schedules fire only during upkeep; `pgrondo upkeep run` does it now".into(),
        ),
        Trouble::Held(until) => (
            format!("{} No history is removed meanwhile.", describe_hold(Some(until))),
            "run `pgrondo upkeep release`".into(),
        ),
        Trouble::PruneBlocked(segment) => (
            or_blank(describe_blocker(segment)),
            match segment.blocker_pid {
                Some(pid) => format!("end that transaction, or run SELECT pg_terminate_backend({pid})"),
                None => "upkeep tries again by itself; `pgrondo upkeep run` does so now".into(),
            },
        ),
    };
    let level = match (trouble, trouble.level()) {
        // A problem fails the command, and would stop the very deploy that mends the handlers.
        (Trouble::Failing { .. } | Trouble::UnknownKind(_), _) => Level::Warning,
        (_, health::Level::Problem) => Level::Problem,
        _ => Level::Warning,
    };
    Finding::new(level, detail, fix)
}

fn how_to_serve(name: &str, queues: &[QueueRecord]) -> String {
    let word = shell_word(name);
    let start = format!("start one, as with `pgrondo run --queue {word} -- COMMAND`");
    let served = queues.iter().filter(|queue| queue.workers > 0);
    match words::nearest(name, served.map(|queue| queue.queue.as_str())) {
        Some(meant) => format!(
            "if {meant:?} was meant, run `pgrondo jobs move --queue {word} --to {}`; else {start}",
            shell_word(meant)
        ),
        None => start,
    }
}
