//! Installs and upgrades the schema.
//!
//! A migration is a single `DO` statement, so it is atomic wherever it runs: here, in psql, or
//! inside the transaction of an application's own migration tool. It applies the storage
//! migrations that are still missing, then replaces every function and view.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::db::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::Schema;

struct SqlFile {
    path: &'static str,
    text: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/sql_files.rs"));

const FRAME: &str = include_str!("../sql/migrate.sql");
const FILE_MARK: &str = "-- file: ";
const DROP_RETIRED: &str = "pgrondo._drop_retired()";

/// How long to keep trying while other sessions hold locks that the migration needs.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// What [`Client::migrate`] found and left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Migrated {
    /// The schema's version before, or `None` if it was not installed.
    pub from: Option<u32>,
    /// Its version now.
    pub to: u32,
}

#[derive(Clone, Copy)]
struct Installed {
    version: u32,
    oldest_client: u32,
}

impl Schema {
    /// The version of the schema that this library installs, and needs.
    pub fn latest_version() -> u32 {
        MIGRATIONS.len() as u32
    }

    /// The SQL that [`Client::migrate`] runs, for psql or a migration tool. It is one statement
    /// that installs, upgrades or changes nothing, as the database needs.
    pub fn migration_sql(&self) -> String {
        self.script(false)
    }

    /// The SQL that [`Client::migrate_with_pgmq`] runs.
    pub fn migration_sql_with_pgmq(&self) -> String {
        self.script(true)
    }

    fn script(&self, with_pgmq: bool) -> String {
        let execute = |file: &SqlFile| {
            let text = self.sql(file.text);
            format!(
                "EXECUTE $pgrondo_file${FILE_MARK}{}\n{text}\n$pgrondo_file$;",
                file.path
            )
        };
        let latest = Self::latest_version();
        let mut steps = format!(
            "IF installed = {latest} THEN\nPERFORM {};\nEND IF;\n\n",
            self.sql(DROP_RETIRED)
        );
        for (file, version) in MIGRATIONS.iter().zip(1..) {
            let _ = writeln!(
                steps,
                "IF installed < {version} THEN\n{}\nEND IF;\n",
                execute(file)
            );
        }
        for file in FUNCTIONS {
            let _ = writeln!(steps, "{}\n", execute(file));
        }
        // Once installed, pgmq's functions call the engine's, so every migration renews them too.
        let has_pgmq = self.sql(
            "to_regprocedure('pgrondo._ring_pgmq_bells()') IS NOT NULL \
             AND to_regclass('pgmq._queue') IS NOT NULL",
        );
        let pgmq: Vec<String> = PGMQ.iter().map(execute).collect();
        let _ = writeln!(
            steps,
            "IF {with_pgmq} OR {has_pgmq} THEN\n{}\n{}\nEND IF;",
            pgmq.join("\n\n"),
            self.sql("CALL pgrondo._retire_the_rest('pgmq');")
        );
        steps += &self.sql("\nCALL pgrondo._retire_the_rest(pgrondo._namespace());");
        let fill = |part: &str| {
            part.replace("{version}", &latest.to_string())
                .replace("{with_pgmq}", &with_pgmq.to_string())
                .replace("{routines}", &names_of(&["FUNCTION", "PROCEDURE"]))
                .replace("{views}", &names_of(&["VIEW"]))
                .replace("{schema}", self.name())
        };
        let (before, after) = FRAME
            .split_once("{steps}")
            .expect("the frame has a place for the steps");
        fill(before) + steps.trim_end() + &fill(after)
    }

    fn refuse_if_too_new(&self, installed: Installed) -> Result<()> {
        if installed.oldest_client <= Self::latest_version() {
            return Ok(());
        }
        let message = format!(
            "the schema {} is at version {}, which is too new for pgrondo {} (schema version {})",
            self.quoted(),
            installed.version,
            env!("CARGO_PKG_VERSION"),
            Self::latest_version()
        );
        Err(Error::new(ErrorKind::SchemaTooNew, message)
            .with_hint("upgrade pgrondo in this program"))
    }
}

impl Client {
    /// Installs the schema or brings it up to date, all or nothing. Any number of processes may
    /// call this at once, while workers run. A newer schema is left as it is.
    pub async fn migrate(&self) -> Result<Migrated> {
        self.run_migration(&self.schema().migration_sql()).await
    }

    /// Like [`Self::migrate`], and also installs the functions that pgmq's clients call.
    pub async fn migrate_with_pgmq(&self) -> Result<Migrated> {
        self.run_migration(&self.schema().migration_sql_with_pgmq())
            .await
    }

    /// Returns the schema's version, or says what to do if it is missing, too old or too new.
    pub async fn check_schema(&self) -> Result<u32> {
        let schema = self.schema();
        let connection = self.connection().await?;
        let installed = installed(&connection)
            .await?
            .ok_or_else(|| schema.missing())?;
        schema.refuse_if_too_new(installed)?;
        if installed.version < Schema::latest_version() {
            let message = format!(
                "the schema {} is at version {}, but version {} is needed",
                schema.quoted(),
                installed.version,
                Schema::latest_version()
            );
            let hint = format!(
                "run `{}`, or call Client::migrate",
                schema.migrate_command()
            );
            return Err(Error::new(ErrorKind::SchemaTooOld, message).with_hint(hint));
        }
        Ok(installed.version)
    }

    async fn run_migration(&self, script: &str) -> Result<Migrated> {
        let mut connection = self.connection().await?;
        let before = installed(&connection).await?;
        if let Some(before) = before {
            self.schema().refuse_if_too_new(before)?;
        }
        let deadline = Instant::now() + LOCK_PATIENCE;
        while let Err(error) = apply(&mut connection, script).await {
            if !matches!(error.sqlstate(), Some("55P03" | "40P01")) {
                return Err(error);
            }
            if Instant::now() > deadline {
                return Err(error.with_hint(
                    "nothing was changed; end the long transaction that uses the schema \
                     (see pg_stat_activity), then migrate again",
                ));
            }
            log!(
                INFO,
                "the migration is waiting for a lock that another session holds"
            );
            sleep(Duration::from_millis(fastrand::u64(200..800))).await;
        }
        let from = before.map(|before| before.version);
        // The upgrade has committed, so a failure here is no failure of it. What is left does no
        // harm, and the next migration tries again.
        if from.is_some_and(|from| from < Schema::latest_version())
            && let Err(error) = connection.batch(&format!("SELECT {DROP_RETIRED}")).await
        {
            log!(WARN, %error, "could not drop the earlier version's unused functions");
        }
        Ok(Migrated {
            from,
            to: Schema::latest_version().max(from.unwrap_or(0)),
        })
    }
}

/// The names of what the files define as one of these kinds of object, as an SQL array.
fn names_of(kinds: &[&str]) -> String {
    let mut names = BTreeSet::new();
    for kind in kinds {
        let opening = format!("CREATE OR REPLACE {kind} pgrondo.");
        for file in FUNCTIONS {
            let definitions = file.text.split(&opening).skip(1);
            names.extend(definitions.filter_map(|rest| {
                rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .next()
                    .filter(|name| !name.is_empty())
            }));
        }
    }
    format!("{{{}}}", Vec::from_iter(names).join(","))
}

async fn apply(session: &mut Session, script: &str) -> Result<()> {
    let transaction = session.transaction().await?;
    transaction.batch_execute(script).await.map_err(locate)?;
    Ok(transaction.commit().await?)
}

/// Names the file, and the line where the server gives one, in which a migration failed.
fn locate(error: tokio_postgres::Error) -> Error {
    let place = error.as_db_error().and_then(|sent| {
        if let Some(ErrorPosition::Internal { position, query }) = sent.position()
            && let Some(text) = query.strip_prefix(FILE_MARK)
        {
            let line = query
                .chars()
                .take(*position as usize)
                .filter(|c| *c == '\n')
                .count();
            return Some(format!("{}:{line}", text.lines().next()?));
        }
        Some(
            sent.where_()?
                .split_once(FILE_MARK)?
                .1
                .lines()
                .next()?
                .to_owned(),
        )
    });
    let error = Error::from(error);
    let error = match place {
        Some(place) => error.context(format!("the migration failed in {place}")),
        None => error.context("the migration failed"),
    };
    if error.sqlstate() == Some("42501") {
        return error.with_hint(
            "migrate as the schema's owner; a first install needs CREATE on the database, \
             or on an empty schema that was made for it",
        );
    }
    error
}

async fn installed(session: &Session) -> Result<Option<Installed>> {
    const EXISTS: &str = "SELECT FROM pg_catalog.pg_attribute a \
        JOIN pg_catalog.pg_class c ON c.oid = a.attrelid \
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
        WHERE n.nspname = $1 AND c.relname = 'version' AND a.attname = 'oldest_client'";
    const NEWEST: &str =
        "SELECT version, oldest_client FROM pgrondo.version ORDER BY version DESC LIMIT 1";
    let name = session.schema().name();
    if session
        .query_opt(EXISTS, &[(&name, Type::TEXT)])
        .await?
        .is_none()
    {
        return Ok(None);
    }
    let Some(row) = session.query_opt(NEWEST, &[]).await? else {
        return Ok(None);
    };
    let number = |column: usize| row.try_get(column).map(i32::unsigned_abs);
    Ok(Some(Installed {
        version: number(0)?,
        oldest_client: number(1)?,
    }))
}
