//! Saving and listing the subscriptions of topics.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::RawJson;
use crate::client::Client;
use crate::error::Result;
use crate::json;
use crate::options::Options;

/// A saved subscription.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SubscriptionRecord {
    pub name: String,
    /// It may have `*` for one dotted word and `#` for any number.
    pub topic: String,
    pub kind: String,
    pub queue: String,
    /// The options that each job is enqueued with, under those of the publisher.
    pub options: RawJson,
    /// The app that declares it. `None` if it was made at run time.
    pub app: Option<String>,
}

/// Subscriptions.
impl Client {
    /// Every subscription, by name.
    pub async fn subscriptions(&self) -> Result<Vec<SubscriptionRecord>> {
        let sql = "SELECT * FROM pgrondo.topic_subscriptions ORDER BY name";
        self.records(sql, &[]).await
    }

    /// Has each publish to a matching topic enqueue a job of this kind, with the queue and the
    /// other options given. It replaces the subscription of that name. False if that was saved just
    /// so already.
    pub async fn subscribe(
        &self,
        name: &str,
        topic: &str,
        kind: &str,
        options: &Options,
    ) -> Result<bool> {
        let queue = options.chosen_queue().unwrap_or("default");
        let texts = [name, topic, kind, queue, &options.to_json()?];
        for (text, what) in texts
            .iter()
            .zip(["the name", "the topic", "the kind", "the queue"])
        {
            json::refuse_nul(text, what)?;
        }
        let params = texts.each_ref().map(|text| (text as _, Type::TEXT));
        self.value(
            "SELECT pgrondo.subscribe($1, $2, $3, $4, $5::jsonb)",
            &params,
        )
        .await
    }

    /// Removes a subscription, and leaves its jobs. False if there is none of that name.
    pub async fn unsubscribe(&self, name: &str) -> Result<bool> {
        let sql = "SELECT pgrondo.unsubscribe($1)";
        self.value(sql, &[(&name, Type::TEXT)]).await
    }
}
