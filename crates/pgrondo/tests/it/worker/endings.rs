//! How an attempt's ending reaches middleware, hooks and the log, and what it survives on its way.

use std::future::pending;
use std::sync::{Arc, Mutex};

use pgrondo::admin::JobState::*;
use pgrondo::testing::{self, Outcome};
use pgrondo::{Context, Failure, FailureError, FailureKind, Job, JobError, NewJob, Schedule};
use pgrondo_harness::{connect, wait_until};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::rig::*;

#[derive(Serialize, Deserialize)]
struct Do(String);

impl Job for Do {
    const KIND: &str = "do";
}

fn act(what: &str) -> NewJob {
    Do(what.to_owned()).into()
}

#[tokio::test]
async fn middleware_and_hooks_see_a_panic_and_a_timeout() {
    let rig = Rig::new().await;
    for (what, kind) in [
        ("panic", FailureKind::Panic),
        ("hang", FailureKind::Timeout),
        ("fail", FailureKind::Error),
    ] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (by_middleware, by_hook) = (Arc::clone(&seen), Arc::clone(&seen));
        let worker = rig
            .worker()
            .stop_grace(100 * MS)
            .handle(|Do(what), _| async move {
                match &*what {
                    "panic" => panic!("no good"),
                    "hang" => pending().await,
                    _ => Err::<(), _>(std::io::Error::other("no disk").into()),
                }
            });
        let worker = worker.wrap(move |_, next| {
            let seen = Arc::clone(&by_middleware);
            async move {
                let ending = next.run().await;
                tokio::task::yield_now().await;
                seen.lock()
                    .unwrap()
                    .push(ending.as_ref().unwrap_err().kind());
                ending
            }
        });
        let worker = worker
            .on_attempt_end(|_, _| panic!("a hook's own fault"))
            .on_attempt_end(move |_, ending| {
                let failure = ending.unwrap_err();
                assert_eq!(
                    failure.downcast_ref::<std::io::Error>().is_some(),
                    what == "fail"
                );
                by_hook.lock().unwrap().push(failure.kind());
            });
        let timeout = if what == "hang" { 10 * MS } else { HOUR };
        assert!(matches!(
            testing::run(worker, act(what).timeout(timeout)).await,
            Outcome::Failed(_)
        ));
        assert_eq!(*seen.lock().unwrap(), [kind; 2]);
    }
}

#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("no such customer")]
    NoCustomer,
    #[error("the bank is busy")]
    Busy,
    #[error("something went wrong")]
    Job(#[source] FailureError),
}

impl JobError for ShopError {
    fn is_fatal(&self) -> bool {
        matches!(self, Self::NoCustomer)
    }
}

impl From<Failure> for ShopError {
    fn from(failure: Failure) -> Self {
        Self::Job(failure.into_error())
    }
}

#[tokio::test]
async fn an_error_type_of_the_users_says_what_is_fatal_and_carries_a_suspension() {
    async fn handler(Do(what): Do, ctx: Context) -> Result<(), ShopError> {
        match &*what {
            "sleep" => Ok(ctx.sleep("nap", HOUR).await?),
            "step" => Ok(ctx
                .try_step("find", async { Err(ShopError::NoCustomer) })
                .await?),
            "busy" => Err(ShopError::Busy),
            _ => Err(ShopError::NoCustomer),
        }
    }
    let rig = Rig::new().await;
    for (what, outcome) in [
        ("sleep", Outcome::Snoozed(HOUR)),
        (
            "step",
            Outcome::Fatal("something went wrong: no such customer".into()),
        ),
        ("busy", Outcome::Failed("the bank is busy".into())),
        ("fatal", Outcome::Fatal("no such customer".into())),
    ] {
        assert_eq!(
            testing::run(rig.worker().try_handle(handler), act(what)).await,
            outcome
        );
    }
}

#[cfg(feature = "anyhow")]
#[test]
fn a_failure_survives_the_trip_through_anyhow() {
    let trips: [fn(anyhow::Error) -> Failure; 2] = [Failure::from, JobError::into_failure];
    for trip in trips {
        let snooze = trip(Failure::snooze(HOUR).into());
        assert_eq!(
            (snooze.kind(), snooze.delay()),
            (FailureKind::Snooze, Some(HOUR))
        );
        let fatal = trip(anyhow::Error::from(Failure::fatal("no card")).context("charging"));
        assert_eq!(
            (fatal.kind(), fatal.error()),
            (FailureKind::Fatal, Some("charging: no card"))
        );
    }
    let plain = anyhow::Error::from(ShopError::Busy).into_failure();
    assert!(matches!(plain.downcast_ref(), Some(ShopError::Busy)));
}

#[tokio::test]
async fn a_completion_in_a_transaction_is_reported_as_it_was_stored() {
    async fn handler(Do(what): Do, ctx: Context) -> Result<&'static str, Failure> {
        let mut own = connect(ctx.state::<String>()).await;
        let completion = ctx.isolate().await?;
        let tx = own.transaction().await?;
        completion.complete(&tx, "stored").await?;
        if what == "forget" {
            return Ok("returned");
        }
        tx.commit().await?;
        Err("too late to matter".into())
    }
    let rig = Rig::new().await;
    let worker = || rig.worker().state(rig.url.clone()).handle(handler);
    assert_eq!(
        testing::run(worker(), act("commit")).await,
        Outcome::Completed(json!("stored"))
    );

    let (committed, forgotten) = (
        rig.enqueue(act("commit")).await,
        rig.enqueue(act("forget").backoff(HOUR)).await,
    );
    let worker = start(worker());
    rig.reaches(committed, Completed).await;
    assert!(
        rig.reaches(forgotten, Retrying)
            .await
            .error
            .unwrap()
            .contains("without committing")
    );
    wait_until("both attempts", async || worker.metric("jobs_total") == 2.0).await;
    assert_eq!(
        worker.metric(r#"jobs_total{queue="default",outcome="completed"}"#),
        1.0
    );
}

#[tokio::test]
async fn blocking_work_that_has_timed_out_keeps_its_slot() {
    let rig = Rig::new().await;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let worker = rig
        .worker()
        .concurrency(1)
        .stop_grace(MS)
        .state(Mutex::new(released));
    let worker = start(worker.handle_any(|ctx| async move {
        let own = ctx.clone();
        let blocked = move || {
            own.state::<Mutex<std::sync::mpsc::Receiver<()>>>()
                .lock()
                .unwrap()
                .recv()
        };
        let _ = ctx.spawn_blocking(blocked).await;
        Ok(())
    }));
    let blocking = rig.enqueue(job().timeout(10 * MS).max_attempts(1)).await;
    rig.reaches(blocking, Dead).await;
    let next = rig.enqueue(job()).await;
    let status = worker.status();
    assert_eq!((status.running, status.queues[0].running), (0, 1));
    drop(release);
    rig.reaches(next, Completed).await;
}

#[tokio::test]
async fn args_that_do_not_decode_can_be_left_for_a_newer_worker() {
    let log = Log::capture();
    let rig = Rig::new().await;
    let id = rig.enqueue(NewJob::raw("do", r#"{"version": 2}"#)).await;
    let worker = rig
        .worker()
        .put_back_bad_args()
        .handle(|_: Do, _| async { Ok(()) });
    assert_eq!(testing::fast_forward(worker).await.other, 1);
    assert_eq!(rig.reaches(id, Scheduled).await.attempt, 0);
    let warnings = log.lines("another worker");
    assert!(
        warnings.len() == 1 && warnings[0].contains("could not decode"),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn a_worker_says_why_it_stops_and_which_handlers_it_will_never_call() {
    let log = Log::capture();
    let rig = Rig::new().await;
    for worker in [rig.worker(), rig.worker().app("shop")] {
        let worker = worker.queue("mail").handle(|_: Do, _| async { Ok(()) });
        let worker = start(worker.schedule(Schedule::new("nightly", "61 * * * *", job())));
        assert!(!worker.ready().await);
        let cause = worker.status().waiting_for.unwrap();
        assert!(cause.contains("nightly") && cause.contains("61"), "{cause}");
    }
    assert_eq!(log.lines("nightly").len(), 2);
    assert_eq!(
        log.lines(r#"handles "do" but does not serve its queue "default""#)
            .len(),
        2
    );
}
