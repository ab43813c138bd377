//! Writes the feeds of many jobs in one commit.
//!
//! The task that sends steps and outcomes does this first, so whatever a handler emitted is stored
//! before the step or the outcome that followed it.

use tokio_postgres::types::Type;

use super::call::{Batches, JsonText, Tries, is_refusal};
use super::database::Source;
use super::feed_buffer::Entry;
use super::health::Part;
use crate::db::Params;
use crate::error::Result;

const APPEND: &str = "SELECT FROM pgrondo.append_feed($1, $2, $3, $4, $5)";

/// Writes every entry that waits, through any outage.
pub async fn write_waiting(source: &Source) {
    let mut batches = Batches::new(source.feeds.take(), Entry::bytes);
    while let Some((batch, bytes)) = batches.next() {
        match send(source, &batch, bytes).await {
            Ok(()) => {}
            Err(error) if is_refusal(&error) && batch.len() > 1 => {
                batches.halve(batch);
                continue;
            }
            // Outcomes wait behind this, so a feed that cannot be written must not stop them.
            Err(error) => {
                let (job, entries) = (batch[0].id, batch.len());
                log!(WARN, job, "{entries} entries of feeds are lost: {error}");
            }
        }
        source.feeds.written(bytes);
    }
}

async fn send(source: &Source, batch: &[Entry], bytes: usize) -> Result<()> {
    let leases: Vec<_> = batch.iter().map(|entry| entry.lease).collect();
    let ids: Vec<_> = batch.iter().map(|entry| entry.id).collect();
    let kinds: Vec<_> = batch.iter().map(|entry| entry.kind).collect();
    let values: Vec<_> = batch.iter().map(|entry| JsonText(&entry.json)).collect();
    let nths: Vec<_> = batch.iter().map(|entry| entry.nth).collect();
    let params: &Params<'_> = &[
        (&leases, Type::INT8_ARRAY),
        (&ids, Type::INT8_ARRAY),
        (&kinds, Type::TEXT_ARRAY),
        (&values, Type::JSONB_ARRAY),
        (&nths, Type::INT4_ARRAY),
    ];
    let mut tries = Tries::default();
    loop {
        match source.send(APPEND, params, bytes, tries).await {
            Err(error) if error.is_transient() => source.health.failed(Part::Feed, &error),
            answer => {
                source.health.succeeded(Part::Feed);
                return answer.map(drop);
            }
        }
        tries.pause().await;
    }
}
