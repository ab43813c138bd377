//! The clock that the protocol names, which the supervisor shares with its children.

use std::time::Duration;

use nix::libc;

/// Reads `CLOCK_MONOTONIC`. An `Instant` hides its reading, and is another clock on some systems.
pub fn monotonic() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` outlives the call, which cannot fail for this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
