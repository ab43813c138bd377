//! Exhaustive searches of the protocols' interleavings.
//!
//! Each rule is stated with `always`, because stateright's `eventually` misses failures on cycles.
//! A `sometimes` shows that the search reaches the states that make the rules worth checking.

mod doorbell;
mod leases;
mod prune;
