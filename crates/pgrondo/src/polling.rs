//! Waiting for what the database does not announce: results, and the entries of feeds.
//!
//! A client's waiters of one sort share one task, which borrows a connection only while it asks. Each
//! job has a back-off of its own, so new waiters are answered quickly and many old ones cost little.
//! The task ends with its last waiter.

use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use tokio::time::{sleep, timeout, timeout_at};

use crate::client::Client;
use crate::error::Result;
use crate::waiters::{SHORTEST_PAUSE, Waiters};

/// A connection that has gone silent must not hold up every waiter for good.
const QUERY_PATIENCE: Duration = Duration::from_secs(30);

/// One sort of thing to wait for.
pub(crate) trait Poll: Send + Sized + 'static {
    type Key: Copy + Eq + Hash + Send + Sync;
    type Answer: Clone + Send + Sync;

    const KEYS_PER_QUERY: usize;

    fn waiters(client: &Client) -> &Waiters<Self::Key, Self::Answer>;

    /// Gives the answers of those keys that have one by now.
    fn ask(
        client: &Client,
        keys: &[Self::Key],
    ) -> impl Future<Output = Result<Vec<(Self::Key, Self::Answer)>>> + Send;

    /// Waits through any outage.
    async fn wait(client: &Client, key: Self::Key) -> Result<Self::Answer> {
        loop {
            let (answer, was_polling) = Self::waiters(client).add(key);
            if was_polling {
                Self::waiters(client).added.notify_one();
            } else {
                tokio::spawn(Poller::<Self>(Some(client.clone()), PhantomData).run());
            }
            // The sender is dropped only if the task's runtime, which may not be ours, ended.
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
    }
}

/// Holds the client until it has ended in good order.
struct Poller<P: Poll>(Option<Client>, PhantomData<P>);

impl<P: Poll> Poller<P> {
    async fn run(mut self) {
        let Some(client) = &self.0 else { return };
        while let Some((due, next)) = P::waiters(client).take_due() {
            for keys in due.chunks(P::KEYS_PER_QUERY) {
                ask::<P>(client, keys).await;
            }
            let breather = sleep(SHORTEST_PAUSE);
            let _ = timeout_at(next, P::waiters(client).added.notified()).await;
            breather.await;
        }
        self.0 = None;
    }
}

impl<P: Poll> Drop for Poller<P> {
    /// Its runtime has ended. Waiters on other runtimes wake, and one of them starts a new task.
    fn drop(&mut self) {
        if let Some(client) = &self.0 {
            P::waiters(client).clear();
        }
    }
}

async fn ask<P: Poll>(client: &Client, keys: &[P::Key]) {
    match timeout(QUERY_PATIENCE, P::ask(client, keys)).await {
        Ok(Ok(answers)) => {
            for (key, answer) in answers {
                P::waiters(client).answer(key, &Ok(answer));
            }
        }
        Ok(Err(error)) if error.is_transient() => {
            log!(DEBUG, "waiters are waiting for the database: {error}");
        }
        Ok(Err(error)) => {
            let failure = Err(error);
            for key in keys {
                P::waiters(client).answer(*key, &failure);
            }
        }
        Err(_) => client.pool().discard_idle(),
    }
}
