mod breaks;

use anyhow::{Context, Result, bail};
use pgrondo::db::Session;
use serde::Serialize;
use serde_json::json;

use self::breaks::Break;
use crate::globals::Globals;
use crate::output;

/// Where the original stays, for its owner to drop.
const OLD_SCHEMA: &str = "pgmq_before_import";

/// Move the queues of another system into pgrondo, all or nothing
///
/// pgmq's clients wait while it runs, and then carry on against pgrondo. The original's tables are
/// kept in the schema pgmq_before_import. It names whatever would break, and stops if data would be
/// opened to a role that cannot reach it now.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo import pgmq --dry-run
  pgrondo import pgmq --strict")]
pub struct Args {
    /// The system to import from
    #[arg(value_parser = ["pgmq"])]
    source: String,

    /// Only list what would be moved, and what would break
    #[arg(long)]
    dry_run: bool,

    /// Stop if anything would break
    #[arg(long)]
    strict: bool,

    /// Go on even if data would be opened, as by the loss of row-level security
    #[arg(long)]
    allow_exposure: bool,
}

#[derive(Serialize)]
struct Contents {
    queue: String,
    messages: i64,
    hidden: i64,
    archived: i64,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.builder()?.connect().await?;
    let session = client.connection().await?;
    session.begin().await?;
    // Clients queue behind a lock that we wait for, so the wait is short.
    session.batch("SET LOCAL lock_timeout = '5s'").await?;
    // Rows that a policy hides from us must fail the import, and not be left behind. The search
    // for breaks looks costly enough to be compiled, which would take seconds.
    session
        .batch("SET LOCAL row_security = off; SET LOCAL jit = off")
        .await?;
    let queues = survey(&session, !args.dry_run).await?;
    let breaks = breaks::find(&session, queues.iter().any(|q| q.messages > 0)).await?;
    let verdict = breaks::check(&breaks, args.strict, args.allow_exposure);
    let imports = !args.dry_run && verdict.is_ok();
    if imports {
        let rename = format!("ALTER SCHEMA pgmq RENAME TO {OLD_SCHEMA}");
        let install = client.schema().migration_sql_with_pgmq();
        let copy = format!("SELECT pgmq._import('{OLD_SCHEMA}')");
        for step in [rename, install, copy] {
            // Past the session, which would put the schema's name into the script a second time.
            let done = session.driver().batch_execute(&step).await;
            done.map_err(pgrondo::Error::from)
                .context("the import failed, and nothing was changed")?;
        }
    }
    session.commit().await?;

    if globals.json {
        output::json(&json!({
            "source": args.source,
            "dry_run": args.dry_run,
            "imported": imports,
            "queues": queues,
            "breaks": breaks,
        }))?;
        return verdict;
    }
    print(&queues, &breaks)?;
    verdict?;
    output::remark(if args.dry_run {
        "Nothing was changed. Run it without --dry-run to move these.".to_owned()
    } else {
        format!(
            "Imported, with each role's rights. The original is in the schema {OLD_SCHEMA}: drop \
             it, with its extension if it has one, once you are satisfied."
        )
    });
    Ok(())
}

fn print(queues: &[Contents], breaks: &[Break]) -> Result<()> {
    let row = |q: &Contents| {
        let counts = [q.messages, q.hidden, q.archived].map(|count| count.to_string());
        [q.queue.clone()].into_iter().chain(counts)
    };
    output::table(
        &["QUEUE", "MESSAGES", "HIDDEN", "ARCHIVED"],
        queues.iter().map(row),
    )?;
    for one in breaks {
        let label = if one.opens_data { "opens" } else { "breaks" };
        output::remark(format_args!("{label} {}: {}", one.object, one.problem));
    }
    Ok(())
}

/// Counts what pgmq holds. With `lock`, nothing can change it until the transaction ends.
async fn survey(session: &Session, lock: bool) -> Result<Vec<Contents>> {
    const OTHER_OWNER: &str = "
        SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'pgmq'
        AND NOT (pg_has_role(nspowner, 'USAGE')
                 AND has_database_privilege(current_database(), 'CREATE'))";
    const OTHER_QUEUE_OWNER: &str = "
        SELECT relowner::regrole::text FROM pg_class
        WHERE oid = to_regclass('pgrondo.version') AND pg_get_userbyid(relowner) <> current_user";
    const PRESENT: &str =
        "SELECT to_regclass('pgmq.meta') IS NOT NULL, to_regclass('pgmq._queue') IS NOT NULL";
    const TABLES: &str = "
        SELECT DISTINCT name, queue, to_regclass(format('pgmq.%I', 'a_' || name)) IS NOT NULL
        FROM pgmq.meta, lower(queue_name) name, format('pgmq.%I', 'q_' || name) queue
        WHERE to_regclass(queue) IS NOT NULL ORDER BY 1";
    const BUSY: &str = "could not lock pgmq's tables, and nothing was changed\n\
                        hint: end the long transactions that use them, then import again";

    if let Some(row) = session.query(OTHER_OWNER, &[]).await?.first() {
        bail!(
            "an import needs the owner of the schema pgmq, with CREATE on the database\n\
             hint: connect as {}, and grant it that if need be",
            row.get::<_, &str>(0)
        );
    }
    let present = session.query_one(PRESENT, &[]).await?;
    if present.get(1) {
        bail!("the schema pgmq is already pgrondo's, so there is nothing to import");
    } else if !present.get::<_, bool>(0) {
        bail!(
            "pgmq is not installed in this database\n\
             hint: `pgrondo migrate --pgmq` installs its API on pgrondo"
        );
    }
    // The engine's functions call pgmq's, and run as their own owner.
    if let Some(row) = session.query(OTHER_QUEUE_OWNER, &[]).await?.first() {
        let owner: &str = row.get(0);
        bail!(
            "an import needs the owner of pgrondo, which is {owner}\n\
             hint: hand pgmq over with `ALTER SCHEMA pgmq OWNER TO {owner}; GRANT ALL ON ALL \
             TABLES IN SCHEMA pgmq TO {owner}; GRANT ALL ON ALL SEQUENCES IN SCHEMA pgmq TO \
             {owner}`, then connect as {owner}"
        );
    }
    if lock {
        session.batch("LOCK pgmq.meta").await.context(BUSY)?;
    }
    let mut queues = Vec::new();
    for row in session.query(TABLES, &[]).await? {
        let (queue, table): (String, &str) = (row.get(0), row.get(1));
        let archive = if row.get(2) {
            table.replacen("q_", "a_", 1)
        } else {
            "(SELECT WHERE false) none".to_owned()
        };
        if lock {
            let statement = format!("LOCK {table}");
            let locked = session.driver().batch_execute(&statement).await;
            locked.map_err(pgrondo::Error::from).context(BUSY)?;
        }
        let count = format!(
            "SELECT count(*), count(*) FILTER (WHERE vt > clock_timestamp()), \
             (SELECT count(*) FROM {archive}) FROM {table}"
        );
        let counts = session.driver().query_typed_one(&count, &[]).await;
        let counts = counts.map_err(pgrondo::Error::from)?;
        queues.push(Contents {
            queue,
            messages: counts.get(0),
            hidden: counts.get(1),
            archived: counts.get(2),
        });
    }
    Ok(queues)
}
