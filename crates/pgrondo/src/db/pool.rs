//! A pool that never resets its sessions, because each keeps its bookmarks in its settings.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};

use super::connector::Connector;
use super::session::Session;
use crate::error::{Error, Result};

/// Lends out sessions. Clones share them.
#[derive(Clone)]
pub struct Pool(managed::Pool<Source>);

/// A borrowed [`Session`]. When dropped it returns to the pool, unless it broke, turned read-only,
/// was discarded, or has a statement that was given up on.
pub struct Connection(Option<Object<Source>>);

struct Source(Arc<Connector>);

impl managed::Manager for Source {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        self.0.connect().await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        if session.is_reusable().await {
            Ok(())
        } else {
            Err(RecycleError::message("closed"))
        }
    }
}

impl Pool {
    /// An empty pool that opens up to `size` sessions as they are needed.
    pub fn new(connector: Arc<Connector>, size: usize) -> Self {
        // The session that was used last has the freshest bookmarks and the warmest plans.
        let builder = managed::Pool::builder(Source(connector))
            .max_size(size)
            .queue_mode(QueueMode::Lifo);
        Self(builder.build().expect("only timeouts can fail the build"))
    }

    /// Borrows a session, waiting for as long as all are in use.
    pub async fn get(&self) -> Result<Connection> {
        match self.0.get().await {
            Ok(session) => Ok(Connection(Some(session))),
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(Error::unavailable(other.to_string())),
        }
    }

    /// Opens sessions like the pool's own, outside its limit.
    pub fn connector(&self) -> &Arc<Connector> {
        &self.0.manager().0
    }

    /// The most sessions that it opens.
    pub fn max_size(&self) -> usize {
        self.0.status().max_size
    }

    /// Closes the sessions that have not been borrowed for this long, but for one.
    pub fn shrink(&self, unused_for: std::time::Duration) {
        let mut spare = self.0.status().size.saturating_sub(1);
        self.0.retain(|_, metrics| {
            let closes = spare > 0 && metrics.last_used() >= unused_for;
            spare -= usize::from(closes);
            !closes
        });
    }

    /// Closes the sessions that are not in use. When one has timed out, its siblings most likely
    /// lead to the same dead end.
    pub fn discard_idle(&self) {
        self.0.retain(|_, _| false);
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.0.status()).finish()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Session::fmt(self, f)
    }
}

impl Deref for Connection {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.0.as_ref().expect("present until the drop")
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Session {
        self.0.as_mut().expect("present until the drop")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(session) = self.0.take_if(|session| !session.is_usable()) else {
            return;
        };
        // The others lead to the same server, and a new session looks for the new primary.
        if session.turned_read_only()
            && let Some(pool) = Object::pool(&session)
        {
            Pool(pool).discard_idle();
        }
        drop(Object::take(session));
    }
}
