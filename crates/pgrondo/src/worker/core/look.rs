//! Which doubtful queues are looked at together, and which just claim.

use std::sync::Arc;
use std::time::Instant;

use super::job::{Handle, SourceId};
use super::queue::{Place, QueueState};
use super::state::Core;

/// A look delays the jobs that it finds by a round trip, so fewer queues than this just claim.
const SMALLEST_LOOK: usize = 4;
const LARGEST_LOOK: usize = 500;

/// One call in place of the claims of many queues, most of which will be empty.
#[derive(Debug)]
pub struct Look {
    pub source: SourceId,
    /// Each queue's place in the core, and its name.
    pub queues: Vec<(usize, Arc<str>)>,
}

impl<H: Handle> Core<H> {
    /// Has a source's doubtful queues looked at together or, if they are few, join their lines.
    pub(super) fn look(&mut self, id: SourceId, now: Instant) -> Option<Look> {
        let source = &self.sources[id.0];
        if source.doubtful.is_empty() {
            return None;
        }
        let are_many = source.doubtful.len() >= SMALLEST_LOOK;
        let is_looking = source.is_looking;
        let may_look = !is_looking && self.may_claim(id, now);
        if are_many && !may_look {
            return None;
        }
        let (mut queues, mut later) = (Vec::new(), Vec::new());
        while queues.len() < LARGEST_LOOK
            && let Some(index) = self.next_doubtful(id)
        {
            let queue = &self.queues[index];
            if is_looking && self.polls_among_sources(queue) {
                later.push(index);
                continue;
            }
            // Of a herd that one job woke, all but the winner need only see that it is gone.
            let prefers_look = are_many || queue.outrun > 0 || self.polls_among_sources(queue);
            queues.extend(self.end_doubt(index, prefers_look && may_look, now));
        }
        let source = self.source(id);
        source.doubtful.extend(later);
        if queues.is_empty() {
            return None;
        }
        source.is_looking = true;
        source.calls_under_way += 1;
        Some(Look { source: id, queues })
    }

    fn next_doubtful(&mut self, id: SourceId) -> Option<usize> {
        std::iter::from_fn(|| self.sources[id.0].doubtful.pop_front()).find(|&index| {
            let queue = &self.queues[index];
            queue.place == Place::Doubtful && queue.source == id
        })
    }

    /// A claim keeps a slot idle until it is answered. The polls of many idle databases, as with
    /// `notify` off, would keep them all, so they look instead.
    fn polls_among_sources(&self, queue: &QueueState<H>) -> bool {
        self.present.len() > 1 && queue.sleeper.is_dozing()
    }

    /// Returns the queue's entry in the look, if it needs one. Without a look, it joins its line.
    fn end_doubt(&mut self, index: usize, looks: bool, now: Instant) -> Option<(usize, Arc<str>)> {
        let queue = &mut self.queues[index];
        (queue.place, queue.expects_work) = (Place::Resting, !looks);
        let entry = (looks && self.poll_sleeper(index, now, true)).then(|| {
            self.queues[index].is_looked_at = true;
            (index, Arc::clone(&self.queues[index].name))
        });
        self.watch(index);
        self.file(index, now);
        entry
    }
}
