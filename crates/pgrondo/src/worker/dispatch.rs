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
        let (pass, roll) = {
            let mut core = shared.core();
            let pass = core.pass(Instant::now(), shared.large_args.load(SeqCst), random_lease);
            let roll = sources.roll();
            for source in roll.values() {
                let state = core.source(source.id);
                if !state.requests.is_empty() {
                    source.requests_wait.notify_one();
                }
                if !state.done.is_empty() {
                    source.outcomes_wait.notify_one();
                }
            }
            (pass, roll)
        };
        // Whatever is spawned last runs first, and a job that has arrived should not wait.
        for look in pass.looks {
            let source = &roll[&look.source];
            source.spawn(claim::look(Arc::clone(source), look));
        }
        for order in pass.orders {
            let source = &roll[&order.claim.source];
            source.spawn(claim::claim(Arc::clone(source), order));
        }
        for started in pass.starts {
            Arc::clone(&executor).start(Slot::new(&sources, &roll, started));
        }
        for chunk in pass.chunks {
            let slots = chunk.into_iter().map(|job| Slot::new(&sources, &roll, job));
            Arc::clone(&executor).start_chunk(slots.collect());
        }
        for (source, back_off) in pass.back_offs {
            executor.back_off(source, &back_off.queue, back_off.key.as_deref());
        }
        // It would keep the connections of a removed database open.
        drop(roll);
        shared.passed.notify_waiters();
        let woken = shared.dispatch.notified();
        match pass.deadline {
            Some(deadline) => drop(tokio::time::timeout_at(deadline.into(), woken).await),
            None => woken.await,
        }
        tokio::task::coop::consume_budget().await;
    }
}
