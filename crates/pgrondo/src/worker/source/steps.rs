//! Saves the steps of many jobs in one commit.

use serde_json::value::RawValue;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::call::{Batches, JsonText, is_refusal};
use super::database::{Source, StepToSave};
use super::feed;
use super::run::lock;
use crate::db::Params;
use crate::error::{Error, Result};

/// Every result comes back as `jsonb` holds it, with its keys in order and its numbers written
/// out, so that the first run sees just what later ones will.
const SAVE: &str = "SELECT saved.status, coalesce(saved.result, given.result) \
                    FROM unnest($4::jsonb[]) WITH ORDINALITY AS given (result, nth) \
                    LEFT JOIN pgrondo.save_steps($1, $2, $3, $4::jsonb[]) AS saved USING (nth) \
                    ORDER BY nth";

/// Makes one try for every step that waits, and answers each. Their handlers repeat what failed.
pub async fn save_waiting(source: &Source) {
    let mut waiting = std::mem::take(&mut *lock(&source.steps));
    waiting.retain(|step| !step.reply.is_closed());
    if !waiting.is_empty() {
        // A later run skips these steps, and would not emit again what they did.
        feed::write_waiting(source).await;
    }
    let mut batches = Batches::new(waiting, |step| step.name.len() + step.result.len());
    while let Some((batch, bytes)) = batches.next() {
        match send(source, &batch, bytes).await {
            Ok(rows) => {
                for (step, row) in batch.into_iter().zip(rows) {
                    drop(step.reply.send(read(&row, step.id)));
                }
            }
            Err(error) if is_refusal(&error) && batch.len() > 1 => batches.halve(batch),
            Err(error) => {
                for step in batch {
                    drop(step.reply.send(Err(error.clone())));
                }
            }
        }
    }
}

async fn send(source: &Source, batch: &[StepToSave], bytes: usize) -> Result<Vec<Row>> {
    let leases: Vec<_> = batch.iter().map(|step| step.lease).collect();
    let ids: Vec<_> = batch.iter().map(|step| step.id).collect();
    let names: Vec<_> = batch.iter().map(|step| &*step.name).collect();
    let results: Vec<_> = batch.iter().map(|step| JsonText(&step.result)).collect();
    let params: &Params<'_> = &[
        (&leases, Type::INT8_ARRAY),
        (&ids, Type::INT8_ARRAY),
        (&names, Type::TEXT_ARRAY),
        (&results, Type::JSONB_ARRAY),
    ];
    let tries = batch.iter().map(|step| step.tries).max();
    (source.send(SAVE, params, bytes, tries.unwrap_or_default())).await
}

fn read(row: &Row, id: i64) -> Result<Option<Box<RawValue>>> {
    let result: JsonText<'_> = row.try_get(1)?;
    // The errors are those that `save_step` raises.
    match row.try_get(0)? {
        None | Some("kept") => result.parse("a step's result").map(Some),
        Some("locked") => Ok(None),
        Some("stale") => {
            let cause = "the job has ended or was given to another worker";
            let message = format!("the lease on job {id} is stale: {cause}");
            Err(Error::from_server("55000", &message, None, None))
        }
        // The name was checked before, so the result is too large.
        Some(_) => {
            let message: String = result.parse("the refusal of a step")?;
            let hint = "Store the data elsewhere and pass a reference to it.";
            Err(Error::from_server("22023", &message, None, Some(hint)))
        }
    }
}
