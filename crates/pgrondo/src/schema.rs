//! The PostgreSQL schema that holds the queue.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

const DEFAULT: &str = "pgrondo";
const PREFIX: &str = "pgrondo.";

/// PostgreSQL would silently cut a longer name.
const LONGEST_NAME: usize = 63;

/// The name of the schema that pgrondo is installed in: `pgrondo` unless another was chosen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schema {
    name: Arc<str>,
}

impl Schema {
    /// Checks a name, which is taken exactly as it is written, capitals included.
    pub fn new(name: &str) -> Result<Self> {
        // The name is also pasted into string literals, dollar quotes and `format()` templates.
        let is_unsafe = |c: char| matches!(c, '\'' | '$' | '%' | '\\') || c.is_control();
        let fault = if name.is_empty() {
            "it is empty"
        } else if name.len() > LONGEST_NAME {
            "it is longer than 63 bytes"
        } else if name.contains(is_unsafe) {
            r"it may not contain ' $ % \ or control characters"
        } else if name.starts_with("pg_") {
            "PostgreSQL reserves names that begin with pg_"
        } else {
            return Ok(Self { name: name.into() });
        };
        Err(Error::invalid(format!(
            "{name:?} cannot be the schema's name: {fault}"
        )))
    }

    /// The schema in `PGRONDO_SCHEMA`, else the default.
    pub fn from_env() -> Result<Self> {
        match std::env::var_os("PGRONDO_SCHEMA").filter(|name| !name.is_empty()) {
            Some(name) => {
                Self::new(&name.to_string_lossy()).map_err(|error| error.context("PGRONDO_SCHEMA"))
            }
            None => Ok(Self::default()),
        }
    }

    /// The bare name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name as a quoted SQL identifier.
    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.name.replace('"', "\"\""))
    }

    /// Points SQL that was written with the prefix `pgrondo.` at this schema.
    ///
    /// ```
    /// let schema = pgrondo::Schema::new("My Jobs")?;
    /// assert_eq!(schema.sql("TABLE pgrondo.jobs"), r#"TABLE "My Jobs".jobs"#);
    /// # Ok::<(), pgrondo::Error>(())
    /// ```
    ///
    /// The prefix is replaced inside string literals too, so pass data as parameters.
    pub fn sql<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.name() == DEFAULT {
            return Cow::Borrowed(text);
        }
        Cow::Owned(text.replace(PREFIX, &format!("{}.", self.quoted())))
    }

    /// The command that installs or upgrades this schema.
    pub(crate) fn migrate_command(&self) -> String {
        match self.name() {
            DEFAULT => "pgrondo migrate".to_owned(),
            name => format!("pgrondo migrate --schema '{name}'"),
        }
    }

    pub(crate) fn missing(&self) -> Error {
        let message = format!(
            "pgrondo is not installed in the schema {} of this database",
            self.quoted()
        );
        Error::new(ErrorKind::SchemaMissing, message).with_hint(format!(
            "run `{}`, or call Client::migrate",
            self.migrate_command()
        ))
    }

    /// Turns the server's complaint about one of our own missing objects into advice.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let mentions = |pattern: String| error.message().contains(&pattern);
        let name = self.name();
        match error.sqlstate() {
            Some("3F000") if mentions(format!("\"{name}\"")) => self.missing(),
            Some("42883") if mentions(format!("{name}.citus_")) => {
                error.with_hint("the option tenant needs Citus, and `pgrondo citus install`")
            }
            Some("42P01" | "42883") if mentions(format!("{name}.")) => {
                let hint = format!(
                    "the schema is missing or out of date: run `{}`",
                    self.migrate_command()
                );
                error.with_hint(hint)
            }
            _ => error,
        }
    }
}

impl Default for Schema {
    fn default() -> Self {
        Self {
            name: DEFAULT.into(),
        }
    }
}

impl FromStr for Schema {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
