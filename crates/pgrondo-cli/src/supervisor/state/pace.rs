//! How many jobs to send ahead, from how long jobs have been taking.

use std::time::Duration;

/// How much work may wait inside a child.
const WINDOW: Duration = Duration::from_millis(8);
const SLOWEST: Duration = Duration::from_millis(1);
/// On a busy machine the round trip alone can be slower than that, and sending ahead is the cure.
/// So jobs that are mostly quick get this many, as long as their mean is within the window.
const LEAST_AHEAD: usize = 8;
const MOST_AHEAD: usize = 1024;
/// Jobs this quick have no time to wait for I/O.
const CPU_BOUND_DEPTH: usize = 64;
const FEWEST_SAMPLES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pace {
    depth: usize,
    samples: usize,
    quick: usize,
    total: Duration,
}

impl Pace {
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn is_cpu_bound(&self) -> bool {
        self.depth >= CPU_BOUND_DEPTH
    }

    /// Outcomes are read in bursts, so one sample means little: only the mean of many does.
    pub fn record(&mut self, took: Duration, concurrency: usize) {
        self.samples += 1;
        let took = took / concurrency as u32;
        self.quick += usize::from(took <= SLOWEST);
        self.total += took;
        let enough = self.samples >= FEWEST_SAMPLES.max(4 * self.depth);
        if !enough && self.total < 16 * WINDOW {
            return;
        }
        let mean = self.total / self.samples as u32;
        let depth = if mean > SLOWEST {
            let is_mostly_quick = 2 * self.quick >= self.samples && mean <= WINDOW;
            if is_mostly_quick { LEAST_AHEAD } else { 0 }
        } else {
            let fit = WINDOW.as_nanos() / mean.as_nanos().max(1);
            // A power of two, so that the worker's slot count seldom changes.
            1 << fit.min(MOST_AHEAD as u128).ilog2()
        };
        *self = Self {
            depth,
            ..Self::default()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quick_jobs_are_sent_ahead_even_if_the_machine_stalls_now_and_then() {
        for (micros, depth) in [
            (&[5][..], 1024),
            (&[100], 64),
            (&[100, 100, 100, 20_000], 8),
            (&[2_000], 0),
            (&[100, 100, 100, 90_000], 0),
        ] {
            let mut pace = Pace::default();
            for took in micros.iter().cycle().take(16) {
                pace.record(Duration::from_micros(*took), 1);
            }
            assert_eq!(pace.depth(), depth, "{micros:?}");
        }
    }
}
