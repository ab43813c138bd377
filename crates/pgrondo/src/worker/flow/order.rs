//! The order in which steps and waits that were under way together got their answers.
//!
//! By the time of a later run the loser of a `select!` may be ready too, and only this can tell
//! which came first. It is kept as steps, each a list of the questions' keys.

use std::collections::HashMap;

use crate::error::Result;
use crate::worker::source::{JsonText, LeasedJob};

/// The place of a question that no earlier run gave one. It comes after all that have.
pub const UNPLACED: usize = usize::MAX;

#[derive(Default)]
pub struct Order {
    places: HashMap<String, usize>,
    unsaved: Vec<String>,
    saved_lists: usize,
}

impl Order {
    fn next_name(&self) -> String {
        format!("pgrondo:first:{}", self.saved_lists + 1)
    }

    pub async fn load(&mut self, job: &LeasedJob) -> Result<()> {
        while let Some(list) = job.step(&self.next_name()).await? {
            for key in JsonText(list.get()).parse::<Vec<String>>("the order of the job's steps")? {
                let place = self.places.len();
                self.places.entry(key).or_insert(place);
            }
            self.saved_lists += 1;
        }
        Ok(())
    }

    pub fn place_of(&self, key: impl FnOnce() -> String) -> usize {
        let place = (!self.places.is_empty()).then(|| self.places.get(&key()));
        place.flatten().copied().unwrap_or(UNPLACED)
    }

    pub fn push(&mut self, key: String) {
        self.unsaved.push(key);
    }

    pub fn pop(&mut self) {
        self.unsaved.pop();
    }

    /// This comes before anything else that is stored or done, which may follow from that order.
    pub async fn save(&mut self, job: &LeasedJob) -> Result<()> {
        if !self.unsaved.is_empty() {
            let list = serde_json::Value::from(&self.unsaved[..]).to_string();
            job.save_step(&self.next_name(), &list).await?;
            self.unsaved.clear();
            self.saved_lists += 1;
        }
        Ok(())
    }
}
