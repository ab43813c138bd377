//! Named databases, from `--database NAME=URL` or from `[databases]` in pgrondo.toml.
//!
//! A URL may hold a password, so no message here repeats any part of one.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use pgrondo::{Client, Database, Schema};
use serde::Deserialize;

use super::bad_config;
use super::text::Text;

/// The databases as they were written. Variables are read only by [`Self::build`].
#[derive(Clone, Default)]
pub struct Databases(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    /// Where it stands, as `file:line` or as the flag.
    place: String,
    name: String,
    settings: Settings,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Option<Text>,
    env: Option<String>,
    listen_url: Option<Text>,
    schema: Option<String>,
}

impl Databases {
    /// Each flag is `NAME=URL`, or `NAME=env:VARIABLE`, which keeps a password off the command line.
    pub fn from_flags(flags: &[String]) -> Result<Self> {
        let mut all = Self::default();
        for flag in flags {
            let (name, url) = (flag.split_once('='))
                .filter(|(name, _)| !name.contains("://"))
                .ok_or_else(|| {
                    bad_config("--database takes NAME=URL, as in eu=postgres://…".to_owned())
                })?;
            let value = match url.strip_prefix("env:") {
                Some(variable) => {
                    toml::Table::from_iter([("env".to_owned(), variable.into())]).into()
                }
                None => url.into(),
            };
            all.add("--database".to_owned(), name, value)
                .map_err(bad_config)?;
        }
        Ok(all)
    }

    /// `None` if the file has no `[databases]`. Its pools are not looked at, so the variables that
    /// they need may be missing.
    pub fn from_file(here: &Path, path: &Path) -> Result<Option<Self>> {
        super::file::read_databases(here, path)
    }

    pub(super) fn add(
        &mut self,
        place: String,
        name: &str,
        value: toml::Value,
    ) -> Result<(), String> {
        Database::check_name(name).map_err(|cause| format!("{place}: {cause}"))?;
        let settings = match value {
            toml::Value::String(url) => Some(Settings {
                url: Some(url.into()),
                ..Settings::default()
            }),
            table @ toml::Value::Table(_) => table.try_into().ok(),
            _ => None,
        };
        let settings = settings.filter(|it| it.url.is_some() != it.env.is_some());
        let settings = settings.ok_or_else(|| {
            format!(
                "{place}: the database {name} takes a URL, or a table with either `url` or `env`, \
                 and at most `listen_url` and `schema` besides"
            )
        })?;
        self.0.push(Entry {
            place,
            name: name.to_owned(),
            settings,
        });
        Ok(())
    }

    /// Those with these names, whose variables may then be the only ones that are set. `None` if a
    /// name is unknown.
    #[must_use]
    pub fn only(&self, names: &[String]) -> Option<Self> {
        let is_known = |name: &String| self.0.iter().any(|entry| entry.name == *name);
        let picked = self.0.iter().filter(|entry| names.contains(&entry.name));
        (names.iter().all(is_known)).then(|| Self(picked.cloned().collect()))
    }

    /// Checks every setting, and connects to nothing. `schema` is for those that name none.
    pub fn build(&self, schema: &Schema) -> Result<Vec<Database>> {
        let build = |entry: &Entry| {
            let Entry { place, name, .. } = entry;
            (entry.build(schema))
                .map_err(|cause| bad_config(format!("{place}: the database {name}: {cause}")))
        };
        let all: Vec<_> = self.0.iter().map(build).collect::<Result<_>>()?;
        Database::check_distinct(&all)?;
        Ok(all)
    }
}

impl Entry {
    fn build(&self, schema: &Schema) -> Result<Database> {
        let settings = &self.settings;
        let unset = |name: &str| match Database::check_name(name) {
            Ok(()) => anyhow::anyhow!("the variable {name} is not set"),
            Err(_) => anyhow::anyhow!("`env` takes the name of a variable"),
        };
        let resolve = |text: &Text| text.resolve().map_err(|name| unset(&name));
        let url = match (&settings.url, &settings.env) {
            (Some(url), _) => resolve(url)?,
            (None, Some(name)) => std::env::var(name).map_err(|_| unset(name))?,
            (None, None) => String::new(),
        };
        // An empty one would stand for whatever the `PG*` variables say.
        anyhow::ensure!(!url.trim().is_empty(), "its URL is empty");
        let schema = settings.schema.as_deref().unwrap_or(schema.name());
        let client = Client::builder().url(url).schema(schema).build()?;
        let database = Database::new(&self.name, client)?;
        Ok(match &settings.listen_url {
            Some(url) => database.listen_url(&resolve(url)?)?,
            None => database,
        })
    }
}

impl fmt::Debug for Databases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|entry| &entry.name);
        f.debug_list().entries(names).finish()
    }
}

#[cfg(test)]
mod tests {
    use pgrondo::JobName;

    use super::*;

    fn from_toml(lines: &str) -> Result<Vec<Database>> {
        let text = format!("[databases]\n{lines}\n");
        let databases = super::super::file::parse_databases(&text, Path::new("pgrondo.toml"));
        (databases.map_err(bad_config)?.unwrap()).build(&Schema::default())
    }

    fn from_flags(flags: &[&str]) -> Result<Vec<Database>> {
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        Databases::from_flags(&flags)?.build(&Schema::default())
    }

    #[test]
    fn a_job_is_found_by_the_name_of_its_database() {
        let in_file = from_toml(
            "eu = 'postgres://u@a/d'
             us = { url = ['postgres://u@b/', 'd'], schema = 'q', listen_url = 'host=c user=u' }",
        );
        let in_flags = from_flags(&["eu=postgres://u@a/d?sslmode=disable", "us=host=b user=u"]);
        let (in_file, in_flags) = (in_file.unwrap(), in_flags.unwrap());
        assert_eq!(in_file[1].client().schema().name(), "q");
        for all in [in_file, in_flags] {
            let find = |text: &str, among| {
                let job: JobName = text.parse()?;
                assert_eq!(job.to_string(), text);
                Ok::<_, pgrondo::Error>((job.find_in(among)?.name(), job.id))
            };
            assert_eq!(find("us:42", &all).unwrap(), ("us", 42));
            assert_eq!(find("42", &all[..1]).unwrap(), ("eu", 42));
            for (text, complaint) in [
                ("42", "needs its database"),
                ("asia:42", "the databases are eu, us"),
                ("eu:", "as in eu:42"),
                (":42", "1 to 63"),
            ] {
                let said = find(text, &all).unwrap_err().to_string();
                assert!(said.contains(complaint), "{said}");
            }
        }
    }

    #[test]
    fn each_mistake_is_named_and_no_password_is() {
        let url = "postgres://u:hunter2@a/d";
        #[rustfmt::skip]
        let cases = [
            (from_flags(&[url]), "takes NAME=URL"),
            (from_flags(&[&format!("{url}?sslmode=disable")]), "takes NAME=URL"),
            (from_flags(&[&format!("e u={url}")]), "1 to 63"),
            (from_flags(&["eu="]), "the database eu: its URL is empty"),
            (from_flags(&["eu=postgres://u:hunter2@a:x/d"]), "the database eu: "),
            (from_flags(&[&format!("eu={url}"), "eu=host=b user=u"]), "two databases are named eu"),
            (from_flags(&[&format!("eu={url}"), &format!("us={url}")]), "eu and us are one"),
            (from_toml("eu = { env = 'PGRONDO_NOT_SET' }"), "pgrondo.toml:2: the database eu: the variable PGRONDO_NOT_SET"),
            (from_toml(&format!("eu = {{ env = '{url}' }}")), "takes the name of a variable"),
            (from_toml(&format!("eu = {{ uri = '{url}' }}")), "pgrondo.toml:2: the database eu takes"),
            (from_toml(&format!("eu = {{ url = '{url}', env = 'A' }}")), "either `url` or `env`"),
            (from_toml(&format!("eu = {{ url = '{url}', listen_url = '{url}?x=1' }}")), "listen_url"),
            (from_toml(&format!("'{url}' = 'x'")), "1 to 63"),
        ];
        for (outcome, complaint) in cases {
            let said = format!("{:#}", outcome.unwrap_err());
            assert!(said.contains(complaint), "{said}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}
