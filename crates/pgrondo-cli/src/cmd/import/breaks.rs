//! What an import would break, and whether it may go on.

use anyhow::{Result, bail};
use pgrondo::db::Session;
use serde::Serialize;
use tokio_postgres::types::Type;

use crate::words::counted;

#[derive(Serialize)]
pub struct Break {
    pub object: String,
    pub problem: String,
    pub opens_data: bool,
}

/// Those that open data come first.
pub async fn find(session: &Session, has_messages: bool) -> Result<Vec<Break>> {
    const IS_INSTALLED: &str = "SELECT to_regprocedure('pgrondo.job(bigint)') IS NOT NULL";
    let mut rows = Vec::new();
    if session.query_one(IS_INSTALLED, &[]).await?.get(0) {
        let sql = include_str!("breaks_beside_jobs.sql");
        rows = session.query(sql, &[]).await?;
    }
    let sql = include_str!("breaks.sql");
    rows.extend(session.query(sql, &[(&has_messages, Type::BOOL)]).await?);
    let breaks = rows.iter().map(|row| Break {
        object: row.get(0),
        problem: row.get(1),
        opens_data: row.get(2),
    });
    Ok(breaks.collect())
}

pub fn check(breaks: &[Break], strict: bool, allow_exposure: bool) -> Result<()> {
    let opening = breaks.iter().filter(|one| one.opens_data).count();
    if opening > 0 && !allow_exposure {
        bail!(
            "the import would open data that is closed now, so nothing was changed\n\
             hint: deal with the {} above that would, or accept that with --allow-exposure",
            counted(opening, "thing")
        );
    } else if strict && breaks.len() > opening {
        bail!(
            "the import would break {}, so nothing was changed\n\
             hint: deal with them first, or leave out --strict and mend them afterwards",
            counted(breaks.len() - opening, "thing")
        );
    }
    Ok(())
}
