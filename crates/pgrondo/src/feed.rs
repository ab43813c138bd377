//! Following a job's feed.
//!
//! All followers of a client share one task, as the waiters for results do. A follower asks for the
//! next page only when it has handed out the last, so a slow one takes no more memory than that.

use std::collections::{HashMap, HashSet};

use futures_util::{Stream, TryStreamExt, stream};
use serde::Deserialize;
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::error::Result;
use crate::feed_entry::FeedEntry;
use crate::polling::Poll;
use crate::results::ResultError;
use crate::waiters::{Ended, Page, Waiters};

struct Feeds;

impl Poll for Feeds {
    /// A job, and the last entry that its follower has.
    type Key = (i64, i64);
    type Answer = Page;

    /// Each may bring a page of 1 MiB.
    const KEYS_PER_QUERY: usize = 250;

    fn waiters(client: &Client) -> &Waiters<Self::Key, Page> {
        &client.waiters().feeds
    }

    async fn ask(client: &Client, keys: &[Self::Key]) -> Result<Vec<(Self::Key, Page)>> {
        #[derive(Deserialize)]
        struct Row {
            id: i64,
            entry: FeedEntry,
        }
        const ENDED: &str = "SELECT id, state FROM pgrondo.results($1)";
        const READ: &str = "SELECT id, row_to_json(entry) AS entry FROM pgrondo.feeds($1, $2) AS entry ORDER BY id, seq";
        let (ids, afters): (Vec<_>, Vec<_>) = keys.iter().copied().unzip();
        let params = [
            (&ids as _, Type::INT8_ARRAY),
            (&afters as _, Type::INT8_ARRAY),
        ];
        // In this order: a job that had ended before the read has no entry that the read missed.
        let ended: Vec<Ended> = client.records(ENDED, &params[..1]).await?;
        let mut pages: HashMap<_, Vec<_>> = HashMap::new();
        for row in client.records::<Row>(READ, &params).await? {
            pages.entry(row.id).or_default().push(row.entry);
        }
        let unknown: HashSet<_> = (ended
            .iter()
            .filter(|job| job.state.is_none())
            .map(|job| job.id))
        .collect();
        let ended: HashSet<_> = ended.iter().map(|job| job.id).collect();
        let answer = |&(id, after): &Self::Key| {
            let page = match pages.get(&id) {
                // A job's page begins at its hindmost follower, and may have nothing for the others.
                Some(page) => {
                    let new = &page[page.partition_point(|entry| entry.seq <= after)..];
                    (!new.is_empty()).then(|| Page::Entries(new.to_vec()))?
                }
                None if unknown.contains(&id) => Page::Unknown,
                None => ended.contains(&id).then_some(Page::End)?,
            };
            Some(((id, after), page))
        };
        Ok(keys.iter().filter_map(answer).collect())
    }
}

/// Following feeds.
impl Client {
    /// What a job has emitted and logged so far, after the entry numbered `after`. Pass 0 for all.
    pub async fn feed(&self, id: i64, after: i64) -> Result<Vec<FeedEntry>> {
        let sql = "SELECT * FROM pgrondo.feed($1, $2)";
        self.records(sql, &[(&id, Type::INT8), (&after, Type::INT8)])
            .await
    }

    /// What a job has emitted and logged after the entry numbered `after`, and then what it goes on
    /// to, until it has ended. Pass 0 for all of it, or the last `seq` that you have to resume.
    ///
    /// It outlasts retries of the job and outages of the database. Any number of followers share one
    /// polling task, and none holds a connection. Commit the job's transaction first.
    ///
    /// ```no_run
    /// # async fn example(db: pgrondo::Client, id: i64) -> Result<(), pgrondo::ResultError> {
    /// use futures_util::TryStreamExt;
    ///
    /// let mut feed = db.follow(id, 0);
    /// while let Some(entry) = feed.try_next().await? {
    ///     println!("{}: {}", entry.seq, entry.value);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn follow(
        &self,
        id: i64,
        after: i64,
    ) -> impl Stream<Item = Result<FeedEntry, ResultError>> + Send + Unpin + use<> {
        let pages = stream::try_unfold((self.clone(), after), move |(client, after)| async move {
            match Feeds::wait(&client, (id, after)).await? {
                Page::Entries(page) => {
                    let after = page.last().map_or(after, |entry| entry.seq);
                    Ok(Some((
                        stream::iter(page.into_iter().map(Ok)),
                        (client, after),
                    )))
                }
                Page::End => Ok(None),
                Page::Unknown => Err(ResultError::Unknown { id }),
            }
        });
        Box::pin(pages.try_flatten())
    }
}
