//! Finds out whether `LISTEN` works on a connection, which it does not behind a transaction pooler.
//!
//! There a `LISTEN` stays on a server connection that other clients then get, and our `UNLISTEN`
//! may go to another. So the trial is made only where the session seems to keep its connection.

use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::call::{Tries, in_time, only};
use super::database::Source;
use crate::db::{Notifications, Params, Session};
use crate::error::Result;

const CHANNEL: &str = "pgrondo_probe";
const PATIENCE: Duration = Duration::from_secs(4);
const ECHO_PATIENCE: Duration = Duration::from_secs(2);
const BACKEND: &str = "SELECT pg_catalog.pg_backend_pid()";

/// A busy pooler may hand out the same server connection by chance, but not so many times.
const COMPARISONS: usize = 8;

/// Whether a notification from another connection reaches the session. This takes no lock and
/// changes no setting, which a pooler would pass on to its other clients.
pub(super) async fn can_listen(
    source: &Source,
    session: &Session,
    notifications: &mut Notifications,
) -> Result<bool> {
    if !session.is_direct() && !keeps_its_backend(source, session).await? {
        return Ok(false);
    }
    in_time(PATIENCE, session.batch(&format!("LISTEN {CHANNEL}"))).await?;
    let token = uuid::Uuid::new_v4().to_string();
    let params: &Params<'_> = &[(&CHANNEL, Type::TEXT), (&token, Type::TEXT)];
    let notify = "SELECT pg_catalog.pg_notify($1, $2)";
    source.query(notify, params, Tries::default()).await?;
    let echo = async {
        while (notifications.recv().await).is_some_and(|heard| heard.payload() != token) {}
    };
    let heard = timeout(ECHO_PATIENCE, echo).await.is_ok();
    // If the link is what failed, this says so.
    in_time(PATIENCE, session.batch(&format!("UNLISTEN {CHANNEL}"))).await?;
    Ok(heard)
}

/// A transaction pooler either hands the session's server connection to the next client that asks,
/// or hands the session another.
async fn keeps_its_backend(source: &Source, session: &Session) -> Result<bool> {
    // Some poolers tie a session to its connection when they see this, and some refuse it. As one
    // transaction, it leaves nothing behind.
    let harmless = format!("LISTEN {CHANNEL}; UNLISTEN {CHANNEL}");
    match in_time(PATIENCE, session.batch(&harmless)).await {
        Err(error) if error.sqlstate() == Some("0A000") => return Ok(false),
        outcome => outcome?,
    }
    let own_backend = async || -> Result<i32> {
        let row = in_time(PATIENCE, session.query_one(BACKEND, &[])).await?;
        Ok(row.try_get(0)?)
    };
    let first = own_backend().await?;
    for _ in 0..COMPARISONS {
        let rows = source.query(BACKEND, &[], Tries::default()).await?;
        if only(&rows)?.try_get::<_, i32>(0)? == first || own_backend().await? != first {
            return Ok(false);
        }
    }
    Ok(true)
}
