//! What the worker promises an executor that is not its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pgrondo::Worker;
use pgrondo::admin::JobState::*;
use pgrondo::worker::executor::{Executor, Outcome, RunId, Slot};
use pgrondo::worker::{Queue, Stop};
use pgrondo_harness::within;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::rig::*;

type Request = (RunId, Stop, Option<Instant>);

struct Relay(UnboundedSender<Slot>, UnboundedSender<Request>);

impl Executor for Relay {
    fn start(self: Arc<Self>, slot: Slot) {
        drop(self.0.send(slot));
    }

    fn stop(&self, run: RunId, reason: Stop, deadline: Option<Instant>) {
        let _ = self.1.send((run, reason, deadline));
    }
}

fn start_relaying(
    worker: Worker,
) -> (Spawned, UnboundedReceiver<Slot>, UnboundedReceiver<Request>) {
    let ((to_slots, slots), (to_stops, stops)) = (unbounded_channel(), unbounded_channel());
    (
        start(worker.executor(Relay(to_slots, to_stops))),
        slots,
        stops,
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_gets_its_groups_jobs_in_order_and_its_outcomes_are_kept() {
    let rig = Rig::new().await;
    let ids = rig.enqueue_many(300, job().queue("q").backoff(HOUR)).await;
    let (worker, mut slots, _) = start_relaying(rig.worker().claim_ahead(Duration::ZERO));
    worker.set_group("pool", 0, &[Queue::new("q")]).unwrap();
    worker.set_info("pools", json!(["a\0"]));
    assert!(worker.ready().await);
    let listed = "pgrondo.workers WHERE info ? 'pools' AND queues = '{q}' AND kinds IS NULL";
    rig.count_reaches(listed, 1).await;
    assert!(slots.is_empty());

    worker.set_slots("pool", 32);
    for id in ids {
        let slot = within("a job", slots.recv()).await.unwrap();
        assert_eq!((slot.id, slot.group()), (id, Some("pool")));
        slot.end(Outcome::Crashed {
            error: "died".into(),
            only_job: true,
        });
    }
    let failed = "pgrondo.jobs WHERE state = 'retrying' AND error = 'died'";
    rig.count_reaches(failed, 300).await;
}

#[tokio::test]
async fn a_slot_that_is_dropped_releases_its_job() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().max_attempts(1)).await;
    let (_worker, mut slots, _) = start_relaying(rig.worker().queue("default"));
    let first = within("the job", slots.recv()).await.unwrap().run_id();
    let again = within("the job again", slots.recv()).await.unwrap();
    assert_eq!((again.id, again.attempt), (id, 1));
    assert_ne!(again.run_id(), first);
}

#[tokio::test]
async fn it_is_only_told_to_stop_a_job_and_decides_when_that_has_ended() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().timeout(MS).backoff(HOUR)).await;
    let worker = rig.worker().queue("default").stop_grace(Duration::ZERO);
    let (worker, mut slots, mut stops) = start_relaying(worker);
    let slot = within("the job", slots.recv()).await.unwrap();

    worker.stop_now();
    let (run, reason, deadline) = within("the order to kill", stops.recv()).await.unwrap();
    assert_eq!((run, reason), (slot.run_id(), Stop::Shutdown));
    assert!(deadline.unwrap() <= Instant::now());
    assert_eq!(
        (rig.job(id).await.state, worker.has_ended()),
        (Running, false)
    );

    slot.end(Outcome::failed("killed"));
    worker.ended().await;
    assert_eq!(rig.job(id).await.error.unwrap(), "killed");
}
