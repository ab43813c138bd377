//! What becomes of a job, by what its handler does.

use std::future::pending;
use std::sync::Mutex;

use pgrondo::admin::JobState::*;
use pgrondo::worker::{Output, Queue};
use pgrondo::{Context, ErrorKind, Failure, Job, NewJob, Schedule};
use pgrondo_harness::{wait_until, within};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::rig::*;

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Job for Greet {
    const KIND: &str = "greet";
    const QUEUE: &str = "greetings";
}

async fn greet(job: Greet, _: Context) -> Result<String, Failure> {
    assert_ne!(job.name, "Eve", "an intruder");
    Ok(format!("Hello, {}!", job.name))
}

fn greeting(name: &str) -> NewJob {
    Greet { name: name.into() }.into()
}

#[tokio::test]
async fn a_job_from_the_callers_transaction_runs_and_stores_its_result() {
    let mut rig = Rig::new().await;
    let worker = start(rig.worker().handle(greet));
    worker.asleep().await;

    let tx = rig.pg.transaction().await.unwrap();
    let id = greeting("Ada").enqueue(&tx).await.unwrap().id;
    tx.commit().await.unwrap();

    let job = rig.reaches(id, Completed).await;
    assert_eq!(
        (job.attempt, job.result.unwrap().get()),
        (1, r#""Hello, Ada!""#)
    );
    let listed = "pgrondo.workers WHERE queues = '{greetings}' AND kinds = '{greet}'";
    assert_eq!(rig.count(listed).await, 1);
    worker.stop().await;
    assert_eq!(rig.count("pgrondo.workers").await, 0);
}

#[tokio::test]
async fn the_context_describes_the_job_and_numbers_keep_every_digit() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().queue("q").state(7_u8));
    let args = r#"[123456789012345678901234567890, 0.10000000000000000000000001]"#;
    let job = NewJob::raw("sum", args)
        .queue("q")
        .priority(2)
        .max_attempts(3)
        .key("acme");
    let id = rig
        .enqueue(job.timeout(HOUR).meta(&json!({"tag": 1})))
        .await;

    let held = starts.next().await;
    assert_eq!((held.id(), held.kind(), held.queue()), (id, "sum", "q"));
    assert_eq!(
        (held.attempt(), held.max_attempts(), held.priority()),
        (1, 3, 2)
    );
    assert_eq!(
        (held.key(), held.timeout(), held.batch()),
        (Some("acme"), Some(HOUR), None)
    );
    assert_eq!(held.raw_args(), args);
    assert_eq!(held.meta::<Value>().unwrap(), json!({"tag": 1}));
    assert_eq!(held.enqueued_at(), rig.job(id).await.enqueued_at);
    assert_eq!((held.state::<u8>(), held.stop_reason()), (&7, None));
}

#[tokio::test]
async fn each_failure_has_its_own_effect() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    for (failure, state, attempt) in [
        (Failure::from("no luck"), Retrying, 1),
        (Failure::fatal("no luck"), Dead, 1),
        (Failure::cancel("no luck"), Cancelled, 1),
        (Failure::snooze(HOUR), Scheduled, 0),
    ] {
        let id = rig.enqueue(job().backoff(HOUR)).await;
        starts.next().await.end(Err(failure));
        let job = rig.reaches(id, state).await;
        assert_eq!(job.attempt, attempt, "{state:?}");
        assert_eq!(job.error.as_deref(), (attempt > 0).then_some("no luck"));
    }
}

#[tokio::test]
async fn a_failed_job_is_retried_until_it_is_dead_and_keeps_its_causes() {
    #[derive(Debug, thiserror::Error)]
    #[error("could not send")]
    struct Unsent(#[source] std::io::Error);

    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let id = rig.enqueue(job().max_attempts(2).backoff(HOUR)).await;

    starts
        .next()
        .await
        .end(Err(Failure::retry_in(20 * MS, "busy")));
    let second = starts.next().await;
    assert_eq!(second.attempt(), 2);
    second.end(Err(Unsent(std::io::Error::other("no route")).into()));

    assert_eq!(
        rig.reaches(id, Dead).await.error.unwrap(),
        "could not send: no route"
    );
}

#[tokio::test]
async fn a_panic_or_args_that_do_not_decode_fail_only_their_own_job() {
    let rig = Rig::new().await;
    let deep = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    let jobs = [
        (greeting("Ada"), None),
        (greeting("Eve"), Some("an intruder")),
        (
            NewJob::raw("greet", r#"{"name": 5}"#),
            Some("expected a string"),
        ),
        (NewJob::raw("any", deep), Some("recursion limit")),
        (
            NewJob::raw("stateful", "{}"),
            Some("no u8 was given to Worker::state"),
        ),
        (greeting("Bo"), None),
    ];
    let mut ids = Vec::new();
    for (job, _) in &jobs {
        ids.push(
            rig.enqueue(job.clone().queue("greetings").backoff(HOUR))
                .await,
        );
    }

    let worker = rig.worker().handle(greet);
    let worker = worker.handle_kind("any", |ctx| async move { Ok(ctx.args::<Value>()?) });
    let worker = worker.handle_kind("stateful", |ctx| std::future::ready(Ok(*ctx.state::<u8>())));
    start(worker.until_empty()).ended().await;

    for (id, (_, cause)) in ids.into_iter().zip(jobs) {
        let job = rig.job(id).await;
        assert_eq!(
            job.state,
            if cause.is_some() { Retrying } else { Completed }
        );
        assert!(
            job.error.unwrap_or_default().contains(cause.unwrap_or("")),
            "{cause:?}"
        );
    }
}

#[tokio::test]
async fn an_unknown_kind_waits_for_a_newer_worker_with_no_attempt_spent() {
    let rig = Rig::new().await;
    let id = rig.enqueue(greeting("Ada")).await;
    start(
        rig.worker()
            .queue("greetings")
            .handle_kind("old", succeed)
            .until_empty(),
    )
    .ended()
    .await;
    let job = rig.job(id).await;
    assert_eq!((job.state, job.attempt), (Scheduled, 0));

    let _newer = start(rig.worker().handle(greet));
    rig.db.retry(id).await.unwrap();
    assert_eq!(rig.reaches(id, Completed).await.attempt, 1);
}

#[tokio::test]
async fn nul_is_cleaned_from_errors_and_results_and_its_spelling_is_not() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let (text, stored) = ("a\0b \\u0000", "a\u{fffd}b \\u0000");

    let id = rig.enqueue(job()).await;
    starts.next().await.end(Err(Failure::fatal(text)));
    assert_eq!(rig.reaches(id, Dead).await.error.unwrap(), stored);

    let id = rig.enqueue(job()).await;
    starts.next().await.end(Ok(text.into()));
    let result = rig.reaches(id, Completed).await.result.unwrap();
    assert_eq!(
        serde_json::from_str::<String>(result.get()).unwrap(),
        stored
    );
}

#[tokio::test]
async fn a_result_that_the_database_refuses_is_fatal_to_its_own_job_alone() {
    let rig = Rig::new().await;
    let ids = rig.enqueue_many(10, job().backoff(HOUR)).await;
    let bad = ids[6];
    let worker = rig.worker().handle_any(move |ctx| async move {
        let result = if ctx.id() == bad { r#""\ud800""# } else { "1" };
        Ok(RawValue::from_string(result.to_owned())?)
    });
    start(worker.until_empty()).ended().await;

    assert_eq!(rig.count("pgrondo.jobs WHERE state = 'completed'").await, 9);
    let error = rig.reaches(bad, Dead).await.error.unwrap();
    assert!(error.contains("refused the handler's outcome"), "{error}");
}

#[tokio::test]
async fn a_result_that_is_too_large_does_not_repeat_the_work() {
    let rig = Rig::new().await;
    let id = rig
        .enqueue(job().max_attempts(2).backoff(std::time::Duration::ZERO))
        .await;
    let worker = (rig.worker()).handle_any(|_| async { Ok("x".repeat(32 << 20)) });
    start(worker.until_empty()).ended().await;

    let job = rig.reaches(id, Dead).await;
    assert_eq!(job.attempt, 1);
    assert!(job.error.unwrap().contains("over the limit of 32 MiB"));
}

#[tokio::test]
async fn middleware_runs_around_the_handler_and_may_change_its_outcome() {
    type Log = Mutex<Vec<&'static str>>;
    let rig = Rig::new().await;
    let id = rig.enqueue(greeting("Ada")).await;
    let worker = rig.worker().handle(greet).state(Log::default());
    let worker = worker.wrap(|ctx, next| async move {
        ctx.state::<Log>().lock().unwrap().push("outer");
        let output = next.run().await?;
        Output::new(&json!([*ctx.state::<Log>().lock().unwrap(), output.json()]))
    });
    let worker = worker.wrap(|ctx, next| {
        ctx.state::<Log>().lock().unwrap().push("inner");
        next.run()
    });
    start(worker.until_empty()).ended().await;

    let result = rig.job(id).await.result.unwrap();
    assert_eq!(result.get(), r#"[["outer", "inner"], "\"Hello, Ada!\""]"#);
}

#[tokio::test]
async fn a_schedule_declared_in_code_is_saved_and_fires() {
    let rig = Rig::new().await;
    let schedule = Schedule::new("tick", "* * * * * *", job());
    let (_worker, mut starts) = start_holding(rig.worker().schedule(schedule));
    assert_eq!(starts.next().await.kind(), "task");
}

#[tokio::test]
async fn a_worker_with_no_handler_does_upkeep_for_one_that_opted_out() {
    let rig = Rig::new().await;
    let (opted_out, mut starts) = start_holding(rig.worker().upkeep(false));
    opted_out.asleep().await;
    let keeper = start(rig.worker());
    wait_until("the turn", async || keeper.status().upkeep).await;
    assert!(!opted_out.status().upkeep && keeper.status().queues.is_empty());

    rig.db
        .set_schedule(&Schedule::new("tick", "* * * * * *", job()))
        .await
        .unwrap();
    starts.next().await;
}

#[tokio::test]
async fn a_mistake_in_the_settings_ends_the_worker_with_its_cause() {
    let rig = Rig::new().await;
    let worker = || rig.worker().handle(greet);
    for (worker, cause) in [
        (worker().handle(greet), "two handlers"),
        (worker().queue(""), "a queue's name"),
        (worker().queue(Queue::new("q").weight(0)), "weight"),
        (worker().lease(MS), "lease"),
        (worker().listen_url("mysql://x"), "listen_url"),
        (
            worker().schedule(Schedule::new("s", "@daily", job()).timezone("Mars/Olympus")),
            "Mars",
        ),
        (rig.worker().queue("q"), "no handler"),
    ] {
        let control = worker.control();
        let error = within(cause, worker.run_until(pending::<()>()))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(cause == "Mars" || error.kind() == ErrorKind::InvalidInput);
        assert!(!control.ready().await);
    }
}

#[tokio::test]
async fn an_error_or_a_panic_is_stored_and_logged_without_its_secrets() {
    const TEXT: &str =
        "redis://a@b:s3@cret@cache/0?password=s3 refused Bearer sk_live_0123456789abcdef";
    let log = Log::capture();
    let rig = Rig::new().await;
    let ids = rig.enqueue_many(2, job().max_attempts(1)).await;
    let panics = ids[0];
    let _worker = start(rig.worker().handle_any(move |ctx| async move {
        assert!(ctx.id() != panics, "{TEXT}");
        Err::<(), _>(TEXT.into())
    }));
    let masked = "redis://a@b:***@cache/0?password=*** refused Bearer ***";
    for id in ids {
        let error = rig.reaches(id, Dead).await.error.unwrap();
        assert!(error.ends_with(masked), "{error}");
    }
    assert_eq!(log.lines(masked).len(), 2);
}
