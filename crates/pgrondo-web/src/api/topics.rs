//! Publishing, and changing subscriptions.

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use pgrondo::{OnDuplicate, Target, UniqueWhile};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::ignored::{Nothing, OnlyBody};
use super::jobs::{empty_object, read_options};
use super::{Shared, send, send_changed};
use crate::guard::text;
use crate::problem::{LOOKUP_LIMIT, within};
use crate::visit::Answer;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Publish<'a> {
    topic: String,
    #[serde(borrow, default = "empty_object")]
    payload: &'a RawValue,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

pub async fn publish(State(site): Shared, headers: HeaderMap, OnlyBody(body): OnlyBody) -> Answer {
    let asked: Publish = body.parse("{}")?;
    let key = text(&headers, "idempotency-key");
    let mut options = read_options(asked.options, None, key)?;
    if key.is_some() {
        // A subscription's own choice here would let a repeated request count again.
        options = options
            .unique_while(UniqueWhile::Live)
            .on_duplicate(OnDuplicate::Keep);
    }
    let published = site.db.publish_with(&asked.topic, asked.payload, options);
    send(json!({ "ids": within(LOOKUP_LIMIT, published).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscribe<'a> {
    topic: String,
    kind: String,
    queue: Option<String>,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

pub async fn subscribe(
    State(site): Shared,
    Path(name): Path<String>,
    OnlyBody(body): OnlyBody,
) -> Answer {
    let asked: Subscribe = body.parse("{}")?;
    let options = read_options(asked.options, asked.queue, None)?;
    let saved = site
        .db
        .subscribe(&name, &asked.topic, &asked.kind, &options);
    send_changed(site.change(saved).await?)
}

pub async fn unsubscribe(
    State(site): Shared,
    Path(name): Path<String>,
    OnlyBody(body): OnlyBody,
) -> Answer {
    let Nothing {} = body.parse("{}")?;
    send_changed(site.change(site.db.unsubscribe(&name)).await?)
}
