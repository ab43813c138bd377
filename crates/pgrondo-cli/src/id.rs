//! The ids of jobs and batches, which repeat between databases.

use std::str::FromStr;

use anyhow::{Result, anyhow};
use pgrondo::JobName;

use crate::many::scope;

/// `42` or `eu:42`. A command runs only in the databases that its ids name.
#[derive(Clone)]
pub struct Id(pub JobName);

impl FromStr for Id {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.parse().map(Self);
        name.map_err(|_| anyhow!("an id is a number, as in 42, or has its database, as in eu:42"))
    }
}

impl Id {
    pub fn number(&self) -> i64 {
        self.0.id
    }
}

/// The numbers of those that are in the database at hand.
pub fn own(ids: &[Id]) -> Vec<i64> {
    let here = scope::name();
    let is_here = |id: &&Id| id.0.database.is_none() || id.0.database == here;
    ids.iter().filter(is_here).map(Id::number).collect()
}

/// An id of the database at hand, as another command would take it.
pub fn named(id: i64) -> String {
    let database = scope::name();
    JobName { database, id }.to_string()
}
