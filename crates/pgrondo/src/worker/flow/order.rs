//! The order in which steps and waits that were under way together got their answers.
//!
//! By the time of a later run the loser of a `select!` may be ready too, and only this can tell
//! which came first. It is kept as steps, each a list of the questions' keys.
//!
//! Among steps alone it shows only in what yields results as they come, such as `buffer_unordered`.
//! So that joining steps costs no commit, their order is stored only before a wait or a failure,
//! and only if a later run would not find the same by itself.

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
    /// How many of the unsaved had a wait beside them, or won a race.
    urgent: usize,
    last_turn: u64,
    /// One of the unsaved overtook one that began before it.
    is_shuffled: bool,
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

    pub fn note_end(&mut self, turn: u64) {
        let is_overtaken = turn < std::mem::replace(&mut self.last_turn, turn);
        self.is_shuffled |= is_overtaken && !self.unsaved.is_empty();
    }

    pub fn push(&mut self, key: String) {
        self.unsaved.push(key);
    }

    /// The last that was pushed may have decided a race.
    pub fn mark_urgent(&mut self) {
        self.urgent += 1;
    }

    /// Takes back the last, which was urgent.
    pub fn pop(&mut self) {
        self.unsaved.pop();
        self.urgent -= 1;
    }

    /// This comes before a step's work, which may follow from who won.
    pub async fn save_winners(&mut self, job: &LeasedJob) -> Result<()> {
        match self.urgent {
            0 => Ok(()),
            _ => self.save(job).await,
        }
    }

    /// This comes before a wait is asked about, and before the run ends with the job unfinished.
    pub async fn save(&mut self, job: &LeasedJob) -> Result<()> {
        if !self.unsaved.is_empty() && (self.urgent > 0 || self.is_shuffled) {
            let list = serde_json::Value::from(&self.unsaved[..]).to_string();
            job.save_step(&self.next_name(), &list).await?;
            self.unsaved.clear();
            (self.urgent, self.is_shuffled) = (0, false);
            self.saved_lists += 1;
        }
        Ok(())
    }
}
