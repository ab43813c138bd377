//! The options that every command takes, and the database that they lead to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgrondo::{Client, ClientBuilder, Schema};

use crate::dev_record;
use crate::exit::wrong_call;
use crate::logging::LogFormat;

/// The `PG*` variables that say which database is meant.
const TARGET_VARIABLES: &[&str] = &[
    "PGHOST",
    "PGHOSTADDR",
    "PGPORT",
    "PGDATABASE",
    "PGUSER",
    "PGSERVICE",
];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// A URL or a key=value string [default: the PG* variables, else a running `pgrondo dev`]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "DATABASE_URL",
        hide_env_values = true
    )]
    pub database_url: Option<String>,

    /// One of several databases: NAME=URL or NAME=env:VARIABLE gives one, and NAME picks one of those given or in the file
    #[arg(long = "database", global = true, value_name = "NAME[=URL]")]
    pub databases: Vec<String>,

    /// The databases are the nodes of the Citus cluster whose coordinator is at --database-url
    #[arg(long, global = true)]
    pub citus: bool,

    /// The file whose [databases] to use [default: pgrondo.toml]
    #[arg(long, global = true, value_name = "PATH")]
    pub config: Option<PathBuf>,

    /// How long to wait for one of several databases to answer [default: 20s]
    #[arg(long, global = true, value_name = "D", value_parser = patience)]
    patience: Option<Duration>,

    /// The schema that pgrondo is installed in [default: pgrondo]
    #[arg(long, global = true, value_name = "NAME", env = "PGRONDO_SCHEMA")]
    schema: Option<String>,

    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// The form of the logs on stderr
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "PGRONDO_LOG_FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,

    /// The named databases that the command is about. They take the place of `database_url`.
    #[arg(skip)]
    pub named: Vec<pgrondo::Database>,
}

fn patience(text: &str) -> Result<Duration> {
    let patience = pgrondo::duration::parse(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(86_400);
    ensure!(allowed.contains(&patience), "it must be from 100ms to 1d");
    Ok(patience)
}

/// The database that a command is to use.
pub struct Database {
    /// Empty when the `PG*` variables say it all.
    pub url: String,
    pub schema: Schema,
}

impl Globals {
    pub fn patience(&self) -> Duration {
        self.patience.unwrap_or(Duration::from_secs(20))
    }

    /// For a command that would ignore the options that name databases.
    pub fn refuse_names(&self, command: &str, hint: &str) -> Result<()> {
        let flag = match (&self.databases[..], &self.config) {
            ([], None) => return Ok(()),
            ([], Some(_)) => "--config",
            _ => "--database",
        };
        Err(wrong_call(format!(
            "`{command}` does not take {flag}\nhint: {hint}"
        )))
    }

    /// The schema that was asked for, else the default.
    pub fn schema(&self) -> Result<Schema> {
        Ok(self.given_schema()?.unwrap_or_default())
    }

    fn given_schema(&self) -> Result<Option<Schema>> {
        Ok(self
            .schema
            .as_deref()
            .filter(|name| !name.is_empty())
            .map(Schema::new)
            .transpose()?)
    }

    /// The named one, else `--database-url`, else `DATABASE_URL`, else the `PG*` variables, else a
    /// running `pgrondo dev`.
    pub fn database(&self) -> Result<Database> {
        match &self.named[..] {
            [] => {}
            [only] => {
                return Ok(Database {
                    url: only.client().url().to_owned(),
                    schema: only.client().schema().clone(),
                });
            }
            [first, ..] => {
                return Err(wrong_call(format!(
                    "this command works in one database, and there are {}\n\
                     hint: name it, as with --database {}",
                    self.named.len(),
                    first.name()
                )));
            }
        }
        let url = self.database_url.clone().unwrap_or_default();
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if !url.is_empty() || TARGET_VARIABLES.iter().any(is_set) {
            return Ok(Database {
                url,
                schema: self.schema()?,
            });
        }
        let given_schema = self.given_schema()?;
        let dev = dev_record::find()?.ok_or_else(|| {
            wrong_call(
                "no database is given\nhint: pass --database-url, set DATABASE_URL or PGHOST, \
                 or start a private one with `pgrondo dev`",
            )
        })?;
        Ok(Database {
            url: dev.url,
            schema: given_schema.map_or_else(|| Schema::new(&dev.schema), Ok)?,
        })
    }

    /// A builder for [`Self::database`], for commands that size the pool or connect lazily.
    pub fn builder(&self) -> Result<ClientBuilder> {
        let Database { url, schema } = self.database()?;
        Ok(Client::builder().url(url).schema(schema.name()))
    }

    /// Connects, and checks that the schema is one that this binary can use.
    pub async fn client(&self) -> Result<Client> {
        let client = self.builder()?.connect().await?;
        client.check_schema().await?;
        Ok(client)
    }
}
