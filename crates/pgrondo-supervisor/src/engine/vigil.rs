//! Keeps jobs from outliving their lease when the loop itself is frozen or stuck.

use std::time::{Duration, Instant};

use super::{Engine, TICK};
use crate::os::monotonic;

/// The worker beats for this long after the loop's last tick. Its lease then runs out.
const BEATS_FOR: Duration = Duration::from_secs(5);
/// A loop that is turning gives itself this long for its next tick.
const SLACK: Duration = TICK.saturating_mul(3);

impl Engine {
    pub(super) fn show_life(&mut self) {
        self.around.control.beat_until(Instant::now() + BEATS_FOR);
        let end_by = self.around.control.jobs_must_end_by();
        if end_by == self.jobs_end_by && end_by.is_some_and(|at| at > Instant::now() + SLACK) {
            return;
        }
        self.jobs_end_by = end_by;
        let left = end_by.map_or(Duration::ZERO, |at| {
            at.saturating_duration_since(Instant::now())
        });
        // While the database is away, the loop ends the jobs itself, and idle children may stay.
        let is_needed = left > SLACK || !self.runs.is_empty();
        (self.watchdog).set_deadline(is_needed.then(|| monotonic() + left.max(SLACK)));
    }

    /// Runs before a turn looks at any exit.
    pub(super) fn note_freeze(&mut self) {
        if (self.watchdog.deadline()).is_some_and(|at| self.epoch + self.now >= at) {
            for child in self.children.values_mut() {
                child.outlived_lease = true;
            }
            self.jobs_end_by = None;
            self.show_life();
        }
    }
}
