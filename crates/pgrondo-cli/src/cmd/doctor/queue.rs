//! The checks on the installation itself.

use anyhow::Result;
use pgrondo::Client;
use tokio_postgres::types::Type;

use super::Level::{Problem, Warning};
use super::{Finding, or_ok};
use crate::cmd::config::settings;
use crate::words::{self, shell_word};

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
