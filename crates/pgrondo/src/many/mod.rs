//! What the command line and the dashboard share when they cover several databases.

mod report;
mod sum;

use std::collections::HashMap;
use std::sync::Mutex;

pub use self::report::{Outcome, Report};
pub use self::sum::{Row, Sum};
use crate::client::Client;
use crate::databases::Database;
use crate::error::Result;

/// A server that was cloned from another has the same system identifier, but not the same start.
/// This reads nothing of pgrondo's, so that it works before a migration.
const PLACE: &str =
    "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database())";

/// The installation that each name was last seen to lead to.
#[derive(Debug, Default)]
pub struct Installations(Mutex<HashMap<String, (String, String)>>);

impl Installations {
    /// Refuses a name whose installation another has claimed, by whatever URL. The first to answer
    /// keeps it, so none waits for the others, and nothing is counted or changed twice.
    pub async fn claim(&self, name: &str, client: &Client) -> Result<()> {
        let row = client.connection().await?.query_one(PLACE, &[]).await?;
        let installation = (row.try_get(0)?, client.schema().name().to_owned());
        let mut claims = self.0.lock().expect("nothing panics under this lock");
        claims.remove(name);
        if let Some((other, _)) = claims.iter().find(|(_, theirs)| **theirs == installation) {
            let other = other.as_str();
            return Err(Database::named_twice(other.min(name), other.max(name)));
        }
        claims.insert(name.to_owned(), installation);
        Ok(())
    }
}

/// The direct URL that the database's workers listen on, password and all.
pub fn listen_url(database: &Database) -> Option<&str> {
    database.listener.as_ref().map(|(url, _)| url.as_str())
}
