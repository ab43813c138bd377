//! Named databases, and the names of their jobs.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::client::Client;
use crate::db::{Config, Connector};
use crate::error::{Error, Result};

/// One of several installations, under the name by which handlers, logs and metrics know it.
///
/// ```no_run
/// # fn example() -> pgrondo::Result<()> {
/// use pgrondo::{Client, Database};
///
/// // `build` does not connect, so a database that is away holds nothing up.
/// let eu = Database::new("eu", Client::builder().url("postgres://eu.internal/shop").build()?)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Database {
    pub(crate) name: Arc<str>,
    client: Client,
    /// With the URL that it was made from.
    pub(crate) listener: Option<(String, Arc<Connector>)>,
}

impl Database {
    /// The name has 1 to 63 ASCII letters, digits, `_` and `-`.
    pub fn new(name: &str, client: Client) -> Result<Self> {
        Self::check_name(name)?;
        Ok(Self {
            name: name.into(),
            client,
            listener: None,
        })
    }

    /// A direct connection for `LISTEN`, when the client goes through a transaction pooler.
    pub fn listen_url(mut self, url: &str) -> Result<Self> {
        let config = Config::parse(url).map_err(|error| error.context("listen_url"))?;
        let connector = Connector::new(config, self.client.schema().clone());
        self.listener = Some((url.to_owned(), Arc::new(connector)));
        Ok(self)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The error does not repeat the name, which may be a URL that was put in its place.
    #[doc(hidden)]
    pub fn check_name(name: &str) -> Result<()> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        match (1..=63).contains(&name.len()) && name.bytes().all(is_plain) {
            true => Ok(()),
            false => Err(Error::invalid(
                "a database's name must have 1 to 63 letters, digits, `_` and `-`",
            )),
        }
    }

    /// Refuses a name that stands twice, and two names with the same URL and schema.
    #[doc(hidden)]
    pub fn check_distinct(all: &[Self]) -> Result<()> {
        let (mut names, mut places) = (HashMap::new(), HashMap::new());
        for Self { name, client, .. } in all {
            if names.insert(name, ()).is_some() {
                return Err(Error::invalid(format!("two databases are named {name}")));
            }
            if let Some(other) = places.insert((client.url(), client.schema().name()), name) {
                return Err(Self::named_twice(other, name));
            }
        }
        Ok(())
    }

    /// Whether a worker that serves one of the two need not change to the other.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        fn settings(it: &Database) -> (&str, &str, usize, Option<&String>) {
            let (client, listen_url) = (&it.client, it.listener.as_ref().map(|(url, _)| url));
            (
                client.url(),
                client.schema().name(),
                client.pool().max_size(),
                listen_url,
            )
        }
        settings(self) == settings(other)
    }

    pub(crate) fn named_twice(first: &str, second: &str) -> Error {
        Error::invalid(format!(
            "the databases {first} and {second} are one installation"
        ))
        .with_hint("give each installation one name")
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("name", &self.name)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}

/// A job's id as people write it: `42`, or `eu:42` where there are several databases.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct JobName {
    /// The name of its database.
    pub database: Option<String>,
    /// Its id there.
    pub id: i64,
}

impl JobName {
    /// The job's database. An id alone will do if there is only one.
    pub fn find_in<'a>(&self, databases: &'a [Database]) -> Result<&'a Database> {
        const MOST_LISTED: usize = 10;
        let problem = match (self.database.as_deref(), databases) {
            (None, [only]) => return Ok(only),
            (None, _) => format!("the id {0} needs its database, as in NAME:{0}", self.id),
            (Some(name), _) => match databases.iter().find(|it| it.name() == name) {
                Some(database) => return Ok(database),
                None => format!("there is no database named {name}"),
            },
        };
        let mut names: Vec<_> = (databases.iter().take(MOST_LISTED).map(Database::name)).collect();
        names.extend((databases.len() > MOST_LISTED).then_some("and more"));
        Err(Error::invalid(problem).with_hint(match names.is_empty() {
            true => "no database has a name".to_owned(),
            false => format!("the databases are {}", names.join(", ")),
        }))
    }
}

impl FromStr for JobName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (database, id) = match text.split_once(':') {
            Some((database, id)) => (Some(database), id),
            None => (None, text),
        };
        let id = id.parse().map_err(|_| {
            Error::invalid("a job is named by its id, as in 42, or with its database, as in eu:42")
        })?;
        database.map(Database::check_name).transpose()?;
        let database = database.map(str::to_owned);
        Ok(Self { database, id })
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{database}:{}", self.id),
            None => self.id.fmt(f),
        }
    }
}
