//! Puts the jobs that a claim brings into their queue's chunks, and gives back late chunks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chunks::Chunking;
use super::job::Handle;
use super::state::Core;

impl<H: Handle> Core<H> {
    /// Sets the kinds that a group's queues run in chunks. Jobs in hand stay as they are.
    pub fn set_chunks(&mut self, group: Option<&str>, mut kinds: HashMap<String, Chunking>) {
        for chunking in kinds.values_mut() {
            chunking.size = chunking.size.clamp(1, Chunking::LARGEST);
            chunking.wait = chunking.wait.min(Chunking::LONGEST_WAIT);
        }
        self.chunked_kinds.insert(group.map(Arc::from), kinds);
        self.chunked_kinds.retain(|_, kinds| !kinds.is_empty());
    }

    /// How long a chunk may be open with a job that has a timeout, and how long any may be closed.
    fn chunk_patience(&self) -> Duration {
        self.rules.lease / 4
    }

    /// Moves those of a claim's jobs that run in chunks to theirs.
    pub(super) fn gather(&mut self, index: usize, jobs: &mut Vec<H>, is_full: bool, now: Instant) {
        let patience = self.chunk_patience();
        let queue = &mut self.queues[index];
        match self.chunked_kinds.get(&queue.group_name) {
            Some(kinds) if !jobs.is_empty() => {
                let limit = queue.limit(self.groups[queue.group].slots);
                queue.chunks.gather(jobs, kinds, limit, patience, now);
            }
            Some(_) => {}
            None => queue.chunks.expect_none(),
        }
        if self.rules.until_empty && !is_full {
            queue.chunks.close_all(now);
        }
    }

    /// For when args have spent the byte budget. No claim could then fill a chunk, and those in an
    /// open one would hold up every queue until its wait is over.
    pub(super) fn close_all_chunks(&mut self, now: Instant) {
        for &index in &self.watched {
            self.queues[index].chunks.close_all(now);
        }
    }

    /// Gives back the chunks that have found no slot for too long. Returns when to look again.
    pub(super) fn give_back_late_chunks(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let patience = self.chunk_patience();
        while let Some(jobs) = self.queues[index].chunks.take_late(patience, now) {
            self.release(index, jobs, now);
        }
        self.queues[index].chunks.next_due(patience)
    }
}
