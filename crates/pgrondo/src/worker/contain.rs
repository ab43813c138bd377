//! Turns a handler's panic, or its being dropped, into a failure like any other.

use std::panic::AssertUnwindSafe;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::context::Context;
use super::core::Stop;
use super::failure::Failure;

/// Runs the user's code until it ends, panics or must be forced to stop.
pub(super) async fn contain<T, F: Future<Output = Result<T, Failure>>>(
    start: impl FnOnce() -> F,
    overdue: impl Future<Output = Stop>,
) -> Result<T, Failure> {
    let contained = AssertUnwindSafe(async {
        tokio::select! {
            biased;
            ending = start() => ending,
            reason = overdue => Err(match reason.is_excused() {
                true => Failure::interrupted(),
                false => reason.into(),
            }),
        }
    });
    let ending = contained.catch_unwind().await;
    ending.unwrap_or_else(|panic| Err(Failure::panicked(&*panic)))
}

/// Waits until a handler must be dropped. A chunk's goes on while it has a job that is not cancelled.
pub(super) async fn overdue(context: &Context) -> Stop {
    let companions = context.notes().companions.clone();
    if companions.is_empty() {
        return context.leased().overdue().await;
    }
    let jobs = companions.iter().chain([context]);
    let mut stops: FuturesUnordered<_> = jobs.map(|job| job.leased().overdue()).collect();
    while let Some(reason) = stops.next().await {
        if reason != Stop::Cancel {
            return reason;
        }
    }
    Stop::Cancel
}
