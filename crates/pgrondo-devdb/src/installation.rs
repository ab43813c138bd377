//! PostgreSQL's programs in one directory.

use std::path::{Path, PathBuf};

use crate::account;
use crate::error::{Error, failed_to};
use crate::requirement::OLDEST_MAJOR;

/// A directory with `postgres`, `initdb` and `pg_ctl` that the server's user can run.
#[derive(Debug, Clone)]
pub struct Installation {
    bin: PathBuf,
    major: u32,
}

impl Installation {
    /// The installation whose programs are in `bin`.
    pub fn at(bin: impl AsRef<Path>) -> Result<Self, Error> {
        let bin = bin.as_ref();
        // A `postgres` on PATH is often a link, and its sibling programs lie beside its target.
        let link = bin.join("postgres");
        let postgres = link.canonicalize().map_err(failed_to("find", &link))?;
        let bin = postgres.parent().unwrap_or(bin).to_owned();
        for program in ["initdb", "pg_ctl"].map(|name| bin.join(name)) {
            program.metadata().map_err(failed_to("find", &program))?;
        }
        let version = account::run(account::command(&postgres).arg("--version"))?;
        match first_number(&version) {
            Some(major) if major >= OLDEST_MAJOR => Ok(Self { bin, major }),
            _ => Err(Error::Failed(format!(
                "{} is {}, but version {OLDEST_MAJOR} or newer is needed",
                postgres.display(),
                version.trim()
            ))),
        }
    }

    /// The major version, such as 17.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// The path of one of its programs, such as `psql` or `pg_dump`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }
}

pub(crate) fn first_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())
}
