//! Twins: jobs from different databases that have the same id.
//!
//! The engine and the state machine know a run by its job's id. If a twin has taken that, the run
//! gets an alias, which is negative like the id of a chunk. A child that says so in its hello is told
//! both, and names the run by its alias. Any other sees only the true id, and never holds two twins.

use pgrondo::worker::executor::{RunId, SourceId};

use super::Engine;
use super::children::Child;
use super::jobs::Run;
use crate::state::JobId;

impl Child {
    /// The run that this child means by an id.
    pub(super) fn key_of(&self, id: i64) -> JobId {
        self.aliases.get(&id).copied().unwrap_or(id)
    }

    /// Settles what it will call a run that it is about to be sent.
    pub(super) fn introduce(&mut self, run: &mut Run, key: JobId) {
        run.known_as = if self.takes_aliases { key } else { run.slot.id };
        if run.known_as == key {
            self.forget(key);
        } else {
            self.aliases.insert(run.known_as, key);
        }
    }

    pub(super) fn forget(&mut self, id: i64) {
        if !self.aliases.is_empty() {
            self.aliases.remove(&id);
        }
    }
}

impl Engine {
    fn aliases_of(&self, id: i64) -> impl Iterator<Item = (SourceId, JobId)> {
        let all = self
            .aliases
            .range((id, SourceId(0))..=(id, SourceId(usize::MAX)));
        all.map(|((_, source), alias)| (*source, *alias))
    }

    /// Where a run of this job is, if there is one.
    pub(super) fn key_of(&self, run: RunId) -> JobId {
        (self.aliases.get(&(run.id, run.source)).copied()).unwrap_or(run.id)
    }

    /// The id that a user knows a run by.
    pub(super) fn id_of(&self, key: JobId) -> i64 {
        self.runs.get(&key).map_or(key, |run| run.slot.id)
    }

    pub(super) fn new_alias(&mut self, run: RunId) -> JobId {
        let alias = self.new_negative_id();
        self.aliases.insert((run.id, run.source), alias);
        alias
    }

    pub(super) fn new_negative_id(&mut self) -> JobId {
        self.negative_ids += 1;
        -self.negative_ids
    }

    /// Has the state machine keep a new run, which has its chunk by now, apart from its twins.
    pub(super) fn keep_from_twins(&mut self, key: JobId) {
        if self.aliases.is_empty() {
            return;
        }
        let id = self.id_of(key);
        let mut twins: Vec<_> = self.aliases_of(id).map(|(_, alias)| alias).collect();
        twins.extend(self.runs.contains_key(&id).then_some(id));
        if twins.len() > 1 {
            for twin in twins {
                let run = self
                    .runs
                    .get_mut(&twin)
                    .expect("an alias ends with its run");
                run.has_twin = true;
                self.state.share_id(run.chunk.unwrap_or(twin), id);
            }
        }
    }
}
