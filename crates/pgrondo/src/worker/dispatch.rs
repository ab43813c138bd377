//! Carries out what the core decides.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::executor::{Executor, Slot};
use super::source::{Sources, claim, random_lease};

pub(super) async fn dispatch(sources: Arc<Sources>, executor: Arc<dyn Executor>) {
    let shared = &sources.shared;
    loop {
        // Each of these was started by an earlier pass, so the executor has it.
        for (run, reason, deadline) in shared.take_stops() {
            executor.stop(run, reason, deadline);
        }
        let pass = {
            let mut core = shared.core();
            let pass = core.pass(Instant::now(), shared.large_args.load(SeqCst), random_lease);
            for source in &sources.all {
                let state = core.source(source.id);
                if !state.requests.is_empty() {
                    source.requests_wait.notify_one();
                }
                if !state.done.is_empty() {
                    source.outcomes_wait.notify_one();
                }
            }
            pass
        };
        // Whatever is spawned last runs first, and a job that has arrived should not wait.
        for look in pass.looks {
            shared.spawn(claim::look(Arc::clone(sources.get(look.source)), look));
        }
        for order in pass.orders {
            let source = Arc::clone(sources.get(order.claim.source));
            shared.spawn(claim::claim(source, order));
        }
        for started in pass.starts {
            Arc::clone(&executor).start(Slot::new(&sources, started));
        }
        for chunk in pass.chunks {
            let slots = chunk.into_iter().map(|job| Slot::new(&sources, job));
            Arc::clone(&executor).start_chunk(slots.collect());
        }
        for back_off in pass.back_offs {
            executor.back_off(&back_off.queue, back_off.key.as_deref());
        }
        shared.passed.notify_waiters();
        let woken = shared.dispatch.notified();
        match pass.deadline {
            Some(deadline) => drop(tokio::time::timeout_at(deadline.into(), woken).await),
            None => woken.await,
        }
        tokio::task::coop::consume_budget().await;
    }
}
