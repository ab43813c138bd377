//! The checks on the installation itself.

use anyhow::Result;
use pgrondo::Client;
use tokio_postgres::types::Type;

use super::Level::{Problem, Warning};
use super::{Finding, or_ok};
use crate::cmd::config::settings;
use crate::cmd::upkeep::{describe_blocker, describe_hold};
use crate::words::{self, shell_word};

/// A check names no more queues than this.
const MOST_QUEUES: usize = 20;

pub async fn schema(client: &Client) -> Result<Vec<Finding>> {
    let version = client.check_schema().await?;
    Ok(vec![Finding::ok(format!(
        "{} is at version {version}",
        client.schema().quoted()
    ))])
}

pub async fn rights(client: &Client) -> Result<Vec<Finding>> {
    // Each kind of access is told by one function that it may call.
    const SQL: &str = "SELECT current_user::text, pg_get_userbyid(n.nspowner)::text, ARRAY(
            SELECT access
            FROM (VALUES ('producer', 'enqueue'), ('worker', 'claim'), ('reader', 'list_jobs'),
                         ('operator', 'pause')) AS kinds (access, function)
            WHERE has_schema_privilege(n.oid, 'USAGE') AND EXISTS (
                SELECT FROM pg_proc p WHERE p.pronamespace = n.oid AND p.proname = function
                    AND has_function_privilege(p.oid, 'EXECUTE')))
        FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'version'
        WHERE n.nspname = $1";
    let connection = client.connection().await?;
    let Some(row) = connection
        .query_opt(SQL, &[(&client.schema().name(), Type::TEXT)])
        .await?
    else {
        return right_to_install(client).await;
    };
    let (role, owner): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
    let access: Vec<String> = row.try_get(2)?;
    Ok(vec![if access.is_empty() {
        Finding::new(
            Problem,
            format!("the role {role:?} has no access to the queue"),
            format!(
                "as {owner:?}, run `pgrondo grant {} producer`, or worker, reader or operator",
                shell_word(role)
            ),
        )
    } else {
        Finding::ok(format!(
            "the role {role:?} may act as {}",
            access.join(", ")
        ))
    }])
}

async fn right_to_install(client: &Client) -> Result<Vec<Finding>> {
    const SQL: &str = "SELECT quote_ident(current_user), coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
        has_database_privilege(current_database(), 'CREATE'))";
    let schema = client.schema();
    let row = client
        .connection()
        .await?
        .query_one(SQL, &[(&schema.name(), Type::TEXT)])
        .await?;
    let (role, schema): (&str, _) = (row.try_get(0)?, schema.quoted());
    Ok(vec![if row.try_get(1)? {
        Finding::ok(format!("the role {role} may install the schema"))
    } else {
        Finding::new(
            Problem,
            format!("the role {role} may not install the schema"),
            format!(
                "as the database's owner, run CREATE SCHEMA IF NOT EXISTS {schema}; \
                 GRANT ALL ON SCHEMA {schema} TO {role}"
            ),
        )
    }])
}

pub async fn standbys(client: &Client) -> Result<Vec<Finding>> {
    // A logical replica is connected to a database, and replays no locks.
    const SQL: &str =
        "SELECT count(*) FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
        WHERE a.datid IS NULL AND r.application_name NOT IN ('pg_basebackup', 'pg_receivewal')";
    let standbys: i64 = client
        .connection()
        .await?
        .query_one(SQL, &[])
        .await?
        .try_get(0)?;
    if standbys == 0 {
        return Ok(vec![Finding::ok("no standby is connected")]);
    }
    let standbys = words::counted(standbys, "standby server");
    let truncates = settings(client)
        .await?
        .get("reclaim")
        .is_some_and(|how| how == "truncate");
    Ok(vec![if truncates {
        Finding::new(
            Warning,
            format!(
                "{standbys} found; a prune's TRUNCATE cancels a pg_dump or a long read of jobs there"
            ),
            "if you dump from a standby, run `pgrondo upkeep hold --for 2h` first, or `pgrondo config set reclaim delete`",
        )
    } else {
        Finding::ok(format!(
            "{standbys} found, and history is removed by DELETE"
        ))
    }])
}

pub async fn prunes(client: &Client) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if let Some(until) = settings(client).await?.get("held_until") {
        let detail = format!(
            "{} No history is removed meanwhile.",
            describe_hold(Some(until))
        );
        findings.push(Finding::new(
            Warning,
            detail,
            "run `pgrondo upkeep release`",
        ));
    }
    for segment in client.segments().await? {
        if let Some(detail) = describe_blocker(&segment) {
            let fix = match segment.blocker_pid {
                Some(pid) => {
                    format!("end that transaction, or run SELECT pg_terminate_backend({pid})")
                }
                None => "upkeep tries again by itself; `pgrondo upkeep run` does so now".to_owned(),
            };
            findings.push(Finding::new(Warning, detail, fix));
        }
    }
    or_ok(findings, "nothing blocks the removal of history")
}

pub async fn sequences(client: &Client, repair: bool) -> Result<Vec<Finding>> {
    let lagging = client.repair_sequences(!repair).await?;
    let findings = lagging.iter().map(|lag| {
        let (name, was, now) = (&lag.sequence, lag.was, lag.now);
        if repair {
            return Finding::ok(format!("moved {name} from {was} to {now}"));
        }
        Finding::new(
            Problem,
            format!("{name} is at {was} and should be at {now}, as after logical replication"),
            "run `pgrondo doctor --repair` before anything is enqueued",
        )
    });
    or_ok(findings.collect(), "no sequence lags behind the data")
}

pub async fn workers(client: &Client) -> Result<Vec<Finding>> {
    let (queues, workers) = (client.queues().await?, client.workers().await?);
    let served = queues
        .iter()
        .filter(|queue| queue.workers > 0)
        .map(|queue| queue.queue.as_str());
    let mut findings = Vec::new();
    for queue in &queues {
        let name = &queue.queue;
        let waiting =
            queue.ready + queue.scheduled + queue.retrying + queue.blocked + queue.running;
        let jobs = words::counted(waiting, "live job");
        if waiting > 0 && queue.paused_at.is_some() {
            let who = words::or_blank(queue.paused_by.as_ref());
            let why = words::or_blank(
                queue
                    .pause_reason
                    .as_ref()
                    .map(|reason| format!(": {reason}")),
            );
            let detail = format!("the queue {name:?} has {jobs}, and was paused by {who}{why}");
            findings.push(Finding::new(
                Warning,
                detail,
                format!("run `pgrondo queues resume {}`", shell_word(name)),
            ));
        } else if waiting > 0 && queue.workers == 0 {
            let start = format!(
                "start one, as with `pgrondo run --queue {} -- COMMAND`",
                shell_word(name)
            );
            let fix = match words::nearest(name, served.clone()) {
                Some(meant) => format!(
                    "if {meant:?} was meant, run `pgrondo jobs move --queue {} --to {}`; else {start}",
                    shell_word(name),
                    shell_word(meant)
                ),
                None => start,
            };
            // With no worker, a job whose time has come is never moved to ready.
            let level = if queue.oldest_ready_at.is_some() || queue.running > 0 {
                Problem
            } else {
                Warning
            };
            findings.push(Finding::new(
                level,
                format!("the queue {name:?} has {jobs} and no worker"),
                fix,
            ));
        }
    }
    findings.sort_by_key(|finding| finding.level != Problem);
    if findings.len() > MOST_QUEUES {
        let more = findings.split_off(MOST_QUEUES).len();
        findings.push(Finding::new(
            Warning,
            format!("and {more} more"),
            "see `pgrondo queues list`",
        ));
    }

    let alive = workers.iter().filter(|worker| worker.alive);
    let is_needed =
        alive.clone().count() > 0 || client.schedules().await?.iter().any(|s| !s.paused);
    if is_needed && !alive.clone().any(|worker| worker.upkeep) {
        findings.push(Finding::new(
            Warning,
            "no worker does upkeep, so no schedule fires, no job is rescued and no history is removed",
            "leave upkeep on in one worker, or run `pgrondo upkeep run` every minute",
        ));
    }
    or_ok(
        findings,
        format!(
            "{} alive, and no job lacks one",
            words::counted(alive.count(), "worker")
        ),
    )
}
