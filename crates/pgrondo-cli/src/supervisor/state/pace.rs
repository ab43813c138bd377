//! How many jobs to send ahead, from how long jobs have been taking.

use std::time::Duration;

/// How much work may wait inside a child.
const WINDOW: Duration = Duration::from_millis(16);
const SLOWEST: Duration = Duration::from_millis(1);
const MOST_AHEAD: usize = 1024;
/// Jobs this quick have no time to wait for I/O.
const CPU_BOUND_DEPTH: usize = 128;
const FEWEST_SAMPLES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pace {
    depth: usize,
    samples: usize,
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
        self.total += took / concurrency as u32;
        let enough = self.samples >= FEWEST_SAMPLES.max(4 * self.depth);
        if !enough && self.total < 4 * WINDOW {
            return;
        }
        let mean = self.total / self.samples as u32;
        let depth = if mean > SLOWEST {
            0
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
