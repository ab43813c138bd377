//! The checks that need only PostgreSQL's own catalog.

use std::time::Duration;

use anyhow::Result;
use pgrondo::Client;
use pgrondo::db::{Config, Connector};
use tokio_postgres::types::Type;

use super::Level::{Problem, Unknown, Warning};
use super::{Finding, or_ok};
use crate::words;

const OLDEST_POSTGRES: i32 = 140_000;
const NOTIFICATION_PATIENCE: Duration = Duration::from_secs(3);

/// Listeners keep the queue all but empty, so this much in it means that one has stopped reading.
const NOTIFICATION_BACKLOG: f64 = 16e6;

/// How many transactions behind a slot or a standby may keep vacuum, before it is reported.
const HORIZON_LAG: i32 = 1_000_000;

pub async fn connection(client: &Client) -> Result<Vec<Finding>> {
    const SQL: &str = "SELECT current_setting('server_version_num')::int,
        split_part(current_setting('server_version'), ' ', 1),
        pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";
    let row = client.connection().await?.query_one(SQL, &[]).await?;
    let (number, version): (i32, &str) = (row.try_get(0)?, row.try_get(1)?);
    let target = client.pool().connector().target();
    Ok(vec![if number < OLDEST_POSTGRES {
        Finding::new(
            Problem,
            format!("PostgreSQL {version} is too old"),
            "upgrade to 14 or newer",
        )
    } else if row.try_get(2)? {
        let fix = "connect to the primary, or list every host in the URL";
        Finding::new(
            Problem,
            format!("{target} is a standby, where no job can run"),
            fix,
        )
    } else if row.try_get(3)? {
        let fix = "turn default_transaction_read_only off for this role and database";
        Finding::new(Problem, format!("{target} is read-only"), fix)
    } else {
        Finding::ok(format!("PostgreSQL {version} at {target}"))
    }])
}

/// Behind a transaction pooler LISTEN succeeds, and nothing arrives. Only a trial shows that.
pub async fn listen(client: &Client, listen_url: Option<&str>) -> Result<Vec<Finding>> {
    let (listener, mut notifications) = match listen_url {
        Some(url) => {
            Connector::new(Config::parse(url)?, client.schema().clone())
                .listen()
                .await?
        }
        None => client.pool().connector().listen().await?,
    };
    let channel = format!("pgrondo_doctor_{:016x}", fastrand::u64(..));
    listener.batch(&format!("LISTEN {channel}")).await?;
    client
        .connection()
        .await?
        .batch(&format!("NOTIFY {channel}"))
        .await?;
    let heard = tokio::time::timeout(NOTIFICATION_PATIENCE, notifications.recv()).await;
    listener.batch(&format!("UNLISTEN {channel}")).await?;
    Ok(vec![match (heard, listen_url) {
        (Ok(Some(_)), _) => Finding::ok("notifications arrive, so workers wake at once"),
        (_, None) => Finding::new(
            Warning,
            "a notification did not arrive, as behind a pooler in transaction mode; workers poll, \
             so jobs start later",
            "give workers a direct URL with --listen-url, or pool by session",
        ),
        (_, Some(_)) => Finding::new(
            Warning,
            "a notification did not arrive on --listen-url",
            "point it straight at the same server and database, past any pooler",
        ),
    }])
}

pub async fn notifications(client: &Client) -> Result<Vec<Finding>> {
    // Before PostgreSQL 17 the queue's size is fixed.
    const SQL: &str = "SELECT pg_notification_queue_usage(),
        coalesce(current_setting('max_notify_queue_pages', true)::float8, 1048576)
            * current_setting('block_size')::float8,
        ARRAY(SELECT pid::text FROM pg_stat_activity
              WHERE state LIKE 'idle in transaction%' OR wait_event = 'ClientWrite'
              ORDER BY xact_start LIMIT 5)";
    let row = client.connection().await?.query_one(SQL, &[]).await?;
    let (fill, size): (f64, f64) = (row.try_get(0)?, row.try_get(1)?);
    let detail = format!("the notification queue is {:.1}% full", fill * 100.0);
    let level = match fill {
        0.5.. => Problem,
        _ if fill >= 0.1 || fill * size >= NOTIFICATION_BACKLOG => Warning,
        _ => return Ok(vec![Finding::ok(detail)]),
    };
    let suspects: Vec<String> = row.try_get(2)?;
    let suspects = Some(suspects.join(", ")).filter(|pids| !pids.is_empty());
    Ok(vec![Finding::new(
        level,
        format!(
            "{detail} ({}), since a listener has stopped reading; once it is full, enqueues that wake a worker fail",
            words::bytes((fill * size) as u64)
        ),
        format!(
            "end the session that ran LISTEN and then stayed in a transaction, with pg_terminate_backend{}",
            words::or_blank(suspects.map(|pids| format!("; the likeliest pids are {pids}")))
        ),
    )])
}

/// Each row is who holds vacuum back, since how many seconds, and how to end that.
const HOLDERS: &str = "
    SELECT format('pid %s (%s%s), %s: %s', pid, usename, ', ' || nullif(application_name, ''),
                  state, left(query, 200)),
           extract(epoch FROM now() - xact_start)::float8,
           format('end the transaction, or run SELECT pg_terminate_backend(%s)', pid)
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'
      AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL) AND datname = current_database()
      AND xact_start <= now() - $1 * interval '1s'
    UNION ALL
    SELECT format('the prepared transaction %L', gid), extract(epoch FROM now() - prepared)::float8,
           format('run COMMIT PREPARED %1$L or ROLLBACK PREPARED %1$L', gid)
    FROM pg_prepared_xacts
    WHERE database = current_database() AND prepared <= now() - $1 * interval '1s'
    UNION ALL
    SELECT format('the replication slot %s, which is %s transactions behind', slot_name, age(xmin)), NULL,
           format('start its standby, or run SELECT pg_drop_replication_slot(%L)', slot_name)
    FROM pg_replication_slots
    WHERE xmin IS NOT NULL AND (NOT active OR age(xmin) > $2)
    UNION ALL
    SELECT format('the standby %s, which is %s transactions behind', application_name, age(backend_xmin)), NULL,
           'end the long query on that standby, or turn its hot_standby_feedback off'
    FROM pg_stat_replication WHERE age(backend_xmin) > $2
    ORDER BY 2 DESC NULLS FIRST LIMIT 10";

/// Anyone may see that another role's session has a snapshot, but not since when.
const HIDDEN: &str = "SELECT count(*), quote_ident(current_user) FROM pg_stat_activity
    WHERE datname = current_database() AND usename IS NOT NULL AND state IS NULL
      AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)";

pub async fn snapshots(client: &Client, age: Duration) -> Result<Vec<Finding>> {
    let connection = client.connection().await?;
    let limits = [
        (&age.as_secs_f64() as _, Type::FLOAT8),
        (&HORIZON_LAG as _, Type::INT4),
    ];
    let mut findings = Vec::new();
    for row in connection.query(HOLDERS, &limits).await? {
        let seconds: Option<f64> = row.try_get(1)?;
        let time = seconds.map(|seconds| words::roughly(Duration::from_secs_f64(seconds.max(0.0))));
        let detail = format!(
            "vacuum is held back{} by {}",
            words::or_blank(time.map(|time| format!(" for {time}"))),
            row.try_get::<_, &str>(0)?
        );
        findings.push(Finding::new(Warning, detail, row.try_get::<_, &str>(2)?));
    }
    let hidden = connection.query_one(HIDDEN, &[]).await?;
    if let sessions @ 1.. = hidden.try_get::<_, i64>(0)? {
        findings.push(Finding::new(
            Unknown,
            format!(
                "this role cannot see the age of {} of other roles",
                words::counted(sessions, "transaction")
            ),
            format!(
                "GRANT pg_read_all_stats TO {}",
                hidden.try_get::<_, &str>(1)?
            ),
        ));
    }
    or_ok(
        findings,
        format!("no transaction is older than {}", words::roughly(age)),
    )
}

pub async fn durability(client: &Client) -> Result<Vec<Finding>> {
    const RISKS: &[(&str, &str)] = &[
        ("fsync", "a power cut can corrupt the database"),
        (
            "full_page_writes",
            "a power cut can corrupt the database, on most file systems",
        ),
        (
            "synchronous_commit",
            "a crash can lose jobs whose enqueue had committed",
        ),
        ("autovacuum", "the tables of live jobs grow without bound"),
    ];
    const SQL: &str = "SELECT source FROM pg_settings WHERE name = $1 AND setting = 'off'";
    let connection = client.connection().await?;
    let mut findings = Vec::new();
    for (name, risk) in RISKS {
        let Some(row) = connection.query_opt(SQL, &[(name, Type::TEXT)]).await? else {
            continue;
        };
        let fix = match row.try_get::<_, &str>(0)? {
            "database" => format!("run ALTER DATABASE ... RESET {name}"),
            "user" | "database user" | "global" => format!("run ALTER ROLE ... RESET {name}"),
            "client" => format!("remove {name} from PGOPTIONS or from the URL's options"),
            "command line" => format!("start PostgreSQL without -c {name}=off"),
            _ => format!("run ALTER SYSTEM SET {name} = on, and then SELECT pg_reload_conf()"),
        };
        findings.push(Finding::new(
            Warning,
            format!("{name} is off, so {risk}"),
            fix,
        ));
    }
    or_ok(findings, "commits are durable, and autovacuum is on")
}
