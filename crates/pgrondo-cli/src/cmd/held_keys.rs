//! `queues keys`.

use anyhow::Result;
use pgrondo::Client;

use crate::output;
use crate::words::{self, count, or_blank};

pub async fn list(client: &Client, queue: Option<&str>, as_json: bool) -> Result<()> {
    let keys = client.held_keys(queue).await?;
    let headings = [
        "QUEUE", "KEY", "HELD BY", "WAITING", "LIMIT", "RATE", "FREE",
    ];
    output::list(as_json, &keys, "held keys", headings, |held| {
        [
            held.queue.clone(),
            words::cut(&held.key, 60).into(),
            held.reason.clone(),
            count(held.waiting) + if held.waiting < 1000 { "" } else { "+" },
            or_blank(held.key_limit),
            or_blank(held.key_rate.as_ref()),
            or_blank(held.until.map(words::from_now)),
        ]
    })
}
