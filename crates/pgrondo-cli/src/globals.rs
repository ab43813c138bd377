//! The options that every command takes, and the database that they lead to.

use anyhow::Result;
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
}

/// The database that a command is to use.
pub struct Database {
    /// Empty when the `PG*` variables say it all.
    pub url: String,
    pub schema: Schema,
}

impl Globals {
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

    /// `--database-url`, else `DATABASE_URL`, else the `PG*` variables, else a running `pgrondo dev`.
    pub fn database(&self) -> Result<Database> {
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
