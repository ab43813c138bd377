//! Bounds the memory that large args and results take.
//!
//! The worker claims nothing while its byte budget is spent, and large args count only until they
//! are written to the child. In the other direction, large frames are read one at a time, and only
//! while the results before them are getting to the database. The rest wait in their children.
//! So does what a child emits faster than the feeds are written.

use std::time::Duration;

use super::Engine;
use super::children::Child;
use crate::state::ChildId;

/// The worker claims nothing while large args and unsent outcomes come to this much. It is more than
/// the largest args that a job may have, so that no one job can stop the claims.
pub const BYTE_BUDGET: usize = 33 << 20;
const LARGE_FRAME: usize = 1 << 20;
const MOST_UNSENT: usize = 16 << 20;
/// A child that stalls in the middle of a frame holds up the others for no longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LargeFrames {
    /// Whose large frame is being read, and when it last had the chance to go on.
    reading: Option<(ChildId, Duration)>,
    /// Children whose sockets are left unread for now.
    pub waiting: Vec<ChildId>,
}

impl Engine {
    fn is_in_large_frame(&self, id: ChildId) -> bool {
        let link = self.children.get(&id).and_then(|child| child.link.as_ref());
        link.is_some_and(|link| link.partial_frame_bytes() >= LARGE_FRAME)
    }

    /// If the child's socket may not be read now, this notes it for a later turn.
    pub(super) fn may_read(&mut self, id: ChildId) -> bool {
        // A child that was asked to stop is killed unless its outcome is heard in time.
        let may_wait = |child: &&Child| !child.asked || child.is_application();
        let Some(child) = self.children.get(&id).filter(may_wait) else {
            return true;
        };
        let fed = child.fed.and_then(|job| self.runs.get(&job));
        let waits_for_feed = fed.is_some_and(|run| run.slot.feed_is_full());
        if !waits_for_feed && (!self.is_in_large_frame(id) || self.may_read_large_frame(id)) {
            return true;
        }
        if !self.large_frames.waiting.contains(&id) {
            self.large_frames.waiting.push(id);
        }
        false
    }

    fn may_read_large_frame(&mut self, id: ChildId) -> bool {
        let reading = (self.large_frames.reading).filter(|(reader, at)| {
            self.is_in_large_frame(*reader) && self.now < *at + LONGEST_PAUSE
        });
        let reader = reading.map_or(id, |(reader, _)| reader);
        if reader == id {
            self.large_frames.reading = Some((id, self.now));
        }
        reader == id && self.around.control.unsent_bytes() < MOST_UNSENT
    }

    pub(super) fn serve_waiting_sockets(&mut self) {
        for id in std::mem::take(&mut self.large_frames.waiting) {
            self.serve_socket(id);
            self.obey();
        }
    }
}
