//! A job's feed as server-sent events. All followers share the client's one polling task.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use pgrondo::admin::JobState;
use pgrondo::{FeedEntry, ResultError};
use serde_json::json;

use super::refuse_unknown;
use crate::guard::text;
use crate::params::whole_number;
use crate::problem::{LOOKUP_LIMIT, Problem, within};
use crate::site::Site;
use crate::visit::{Answer, Visit};

pub async fn follow(
    Visit { site, params, .. }: Visit,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Answer {
    refuse_unknown(&params, &["after"])?;
    let id = whole_number("id", &id)?;
    // A browser reconnects to the same address, so the header is newer than the parameter.
    let resumed_at = text(&headers, "last-event-id").filter(|seq| !seq.is_empty());
    let after = match resumed_at {
        Some(seq) => whole_number("Last-Event-ID", seq)?,
        None => params.number::<u32>("after")?.unwrap_or(0),
    };
    let state = state(&site, id).await?.ok_or_else(|| Problem::no_job(id))?;
    let mut entries = site.db.follow(id, after.into()).peekable();

    // A browser reconnects whenever a stream closes, until it is told this.
    if resumed_at.is_some() && !state.is_live() {
        let is_over =
            async { Ok::<_, Problem>(std::pin::Pin::new(&mut entries).peek().await.is_none()) };
        if within(LOOKUP_LIMIT, is_over).await? {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
    }
    // The comment sends the headers through a proxy before the job has anything to say.
    let events = stream::iter([Event::default().comment("")])
        .chain(events(site.clone(), id, after, entries))
        .take_until(site.closing.clone().cancelled_owned())
        .map(Ok::<_, Infallible>);
    let events = Sse::new(events).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

/// Followers ask one at a time, so that a crowd of them takes one connection and not the pool.
async fn state(site: &Site, id: i64) -> Result<Option<JobState>, Problem> {
    within(LOOKUP_LIMIT, async {
        let _turn = site.followers.lock().await;
        site.db.state(id).await
    })
    .await
}

/// An event for each entry, and then `end` or `problem`.
fn events(
    site: Arc<Site>,
    id: i64,
    after: u32,
    entries: impl Stream<Item = Result<FeedEntry, ResultError>> + Unpin,
) -> impl Stream<Item = Event> {
    stream::unfold(Some((site, entries, after > 0)), move |left| async move {
        let (site, mut entries, has_place) = left?;
        let last = match entries.next().await {
            Some(Ok(entry)) => {
                let event = Event::default().id(entry.seq.to_string());
                let event = event.json_data(&entry).expect("it is JSON");
                return Some((event, Some((site, entries, true))));
            }
            Some(Err(ResultError::Unknown { id })) => Err(Problem::no_job(id)),
            Some(Err(error)) => Err(Problem::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal",
                error.to_string(),
            )),
            None => state(&site, id).await,
        };
        let (name, data) = match last {
            Ok(state) => ("end", json!({ "state": state })),
            Err(problem) => ("problem", problem.to_json()),
        };
        let event = Event::default().event(name).data(data.to_string());
        // With no id at all, a browser would come back as if for the first time.
        Some((if has_place { event } else { event.id("0") }, None))
    })
}
