//! How many jobs to send ahead, from how long jobs have been taking.

use std::time::Duration;

/// How much work may wait inside a child.
const WINDOW: Duration = Duration::from_millis(8);
const SLOWEST: Duration = Duration::from_millis(1);
const MOST_AHEAD: usize = 1024;

/// On a busy machine the wait for a core outweighs quick jobs, and only a deeper pipe spreads it
/// thinner. So while most jobs are quick, whatever their mean, they get a longer window.
const BUSY_WINDOW: Duration = Duration::from_millis(40);
const QUICK: Duration = Duration::from_micros(500);
const MOST_AHEAD_WHEN_BUSY: usize = 64;
const PROBE: usize = 4;

/// Jobs this quick have no time to wait for I/O.
const CPU_BOUND: Duration = Duration::from_micros(125);
const FEWEST_SAMPLES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pace {
    depth: usize,
    cpu_bound: bool,
    samples: usize,
    quick: usize,
    saw_a_fast_one: bool,
    total: Duration,
}

impl Pace {
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn is_cpu_bound(&self) -> bool {
        self.cpu_bound
    }

    /// Outcomes are read in bursts, so one sample means little: only the mean of many does.
    pub fn record(&mut self, took: Duration, concurrency: usize) {
        let took = took / concurrency as u32;
        self.samples += 1;
        self.quick += usize::from(took <= QUICK);
        self.saw_a_fast_one |= took <= SLOWEST;
        self.total += took;
        let enough = self.samples >= FEWEST_SAMPLES.max(4 * self.depth);
        if !enough && self.total < 16 * WINDOW {
            return;
        }
        let mean = self.total / self.samples as u32;
        let fit = |window: Duration, most: usize| {
            (window.as_nanos() / mean.as_nanos().max(1)).min(most as u128)
        };
        let mut depth = if mean <= SLOWEST {
            fit(WINDOW, MOST_AHEAD)
        } else {
            0
        };
        if 2 * self.quick >= self.samples {
            depth = depth.max(fit(BUSY_WINDOW, MOST_AHEAD_WHEN_BUSY));
        } else if self.depth == 0 && self.saw_a_fast_one {
            // Each of these samples included a round trip. A short pipe shows the jobs alone.
            depth = depth.max(fit(BUSY_WINDOW, PROBE));
        }
        *self = Self {
            // A power of two, so that the worker's slot count seldom changes.
            depth: depth.checked_ilog2().map_or(0, |bits| 1 << bits),
            cpu_bound: mean <= CPU_BOUND,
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
            (&[900], 8),
            (&[100, 100, 100, 9_000], 16),
            (&[800, 5_000, 5_000, 5_000], 4),
            (&[2_000], 0),
            (&[100, 100, 100, 200_000], 0),
        ] {
            let mut pace = Pace::default();
            for took in micros.iter().cycle().take(16) {
                pace.record(Duration::from_micros(*took), 1);
            }
            assert_eq!(pace.depth(), depth, "{micros:?}");
        }
    }
}
