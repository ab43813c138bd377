//! How far the waits inside a step have counted their signals.
//!
//! A wait is known by its signal's name and by how many such waits came before it in the run. A
//! later run skips a stored step with the waits in it, and would give their signals out again.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::worker::source::{JsonText, LeasedJob};

/// The number of the last wait, by the name that it is counted under.
#[derive(Default)]
pub struct Counts(pub BTreeMap<String, i32>);

/// A counter's name may have NULs, which `jsonb` cannot hold, so it is stored as the parts between.
type Stored = Vec<(Vec<String>, i32)>;

fn name_for(step: &str) -> String {
    let name = format!("pgrondo:waits:{step}");
    if name.len() <= 1000 {
        return name;
    }
    let digest = Sha256::digest(step);
    let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("pgrondo:waits#{hex}")
}

impl Counts {
    pub async fn load(job: &LeasedJob, step: &str) -> Result<Self> {
        let Some(json) = job.step(&name_for(step)).await? else {
            return Ok(Self::default());
        };
        let stored: Stored = JsonText(json.get()).parse("the counts of a step's waits")?;
        let joined = (stored.into_iter()).map(|(parts, nth)| (parts.join("\0"), nth));
        Ok(Self(joined.collect()))
    }

    /// This comes before the step is stored, so that no run finds the step without it.
    pub async fn save(&self, job: &LeasedJob, step: &str) -> Result<()> {
        let parts = |counter: &str| counter.split('\0').map(str::to_owned).collect();
        let stored: Stored = (self.0.iter().map(|(counter, nth)| (parts(counter), *nth))).collect();
        let json = serde_json::json!(stored).to_string();
        job.save_step(&name_for(step), &json).await.map(drop)
    }
}
