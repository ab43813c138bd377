use std::time::Duration;

use pgrondo::admin::{Action, BatchState, Filter, JobState, QueueSettings};
use pgrondo::{Batch, NewJob, Target};
use pgrondo_harness::wait_for;
use serde_json::json;

use crate::installed::{Installed, assert_says, parsed};

const HOUR: Duration = Duration::from_secs(3600);

fn job(kind: &str) -> NewJob {
    NewJob::raw(kind, "{}")
}

async fn enqueue(it: &Installed, job: NewJob) -> i64 {
    job.enqueue(&it.db).await.unwrap().id
}

#[tokio::test]
async fn all_that_is_kept_about_a_job_can_be_read_and_then_erased() {
    let it = Installed::new().await;
    let parent = enqueue(&it, NewJob::raw("parent", r#"{"secret": 1}"#)).await;
    let child = enqueue(&it, job("child").after([parent])).await;
    assert_eq!(
        it.db.explain(child).await.unwrap().unwrap().reason,
        "parents"
    );

    let run = it.claim("default").await;
    let (lease, id) = (run.lease, run.id);
    it.run(&format!(
        r#"SELECT pgrondo.save_step({lease}, {id}, 'charge', '42'), pgrondo.save_progress({lease}, {id},
           '{{"fraction": 0.5, "message": "half", "checkpoint": [1]}}')"#
    ))
    .await;
    it.finish(
        &run,
        r#"{"outcome": "failed", "error": "boom", "delay": "1h"}"#,
    )
    .await;

    let failed = it.job(parent).await;
    assert_eq!((failed.state, failed.attempt), (JobState::Retrying, 1));
    assert_eq!(failed.error.as_deref(), Some("boom"));
    assert_eq!(failed.progress.unwrap().fraction, Some(0.5));
    assert_eq!(parsed(&failed.checkpoint), json!([1]));
    let steps = it.db.steps(parent).await.unwrap();
    assert_eq!(
        (&*steps[0].name, parsed(&steps[0].result)),
        ("charge", json!(42))
    );
    assert_eq!(it.db.children(parent, 10).await.unwrap()[0].id, child);
    assert!(it.db.children(parent, 0).await.unwrap().is_empty());
    it.db.erase(parent).await.expect_err("it is live");

    assert!(it.db.retry(parent).await.unwrap());
    assert_eq!(it.complete("default", "7").await, parent);
    let attempts = it.db.attempts(parent).await.unwrap();
    let outcomes: Vec<_> = attempts.iter().map(|a| (a.attempt, &*a.outcome)).collect();
    assert_eq!(outcomes, [(1, "failed"), (2, "completed")]);
    let parents = it.db.parents(child, 10).await.unwrap();
    assert_eq!(parents[0].state, Some(JobState::Completed));
    assert_eq!(parsed(&parents[0].result), json!(7));

    assert!(it.db.erase(parent).await.unwrap());
    let shown = serde_json::to_string(&it.job(parent).await).unwrap();
    assert!(shown.contains(r#""state":"completed""#) && !shown.contains("secret"));
    assert!(it.db.job(child + 1000).await.unwrap().is_none());
    assert!(it.db.explain(child + 1000).await.unwrap().is_none());
}

#[tokio::test]
async fn jobs_are_listed_by_filter_in_pages() {
    let it = Installed::new().await;
    let mut mail = Vec::new();
    for n in 0..5 {
        mail.push(enqueue(&it, NewJob::new("send", &format!("to-{n}")).queue("mail")).await);
    }
    let large = NewJob::new("large", &"x".repeat(100_000));
    let large = enqueue(&it, large.key("k").delay(HOUR)).await;
    let ids = async |filter: Filter| -> Vec<i64> {
        let page = it.db.list_jobs(&filter).await.unwrap();
        page.jobs.iter().map(|job| job.id).collect()
    };

    let mut filter = Filter::new().queue("mail").limit(2);
    let mut seen = Vec::new();
    loop {
        let page = it.db.list_jobs(&filter).await.unwrap();
        assert!(page.jobs.len() <= 2);
        seen.extend(page.jobs.iter().map(|job| job.id));
        let Some(next) = page.next else { break };
        filter = filter.before(next);
    }
    seen.reverse();
    assert_eq!(seen, mail);

    assert_eq!(ids(Filter::new().search("TO-3")).await, [mail[3]]);
    assert_eq!(ids(Filter::new().ids([mail[1]])).await, [mail[1]]);
    assert_eq!(
        ids(Filter::new().state(JobState::Scheduled).key("k")).await,
        [large]
    );
    let enqueued_at = it.job(large).await.enqueued_at;
    assert_eq!(ids(Filter::new().since(enqueued_at)).await, [large]);
    let page = it.db.list_jobs(&Filter::new().kind("large")).await.unwrap();
    assert!(page.jobs[0].abridged && page.jobs[0].args.is_none());
    assert_says("done".parse::<JobState>().unwrap_err(), "completed");
}

#[tokio::test]
async fn dead_jobs_are_grouped_by_cause_and_replayed_or_discarded() {
    let it = Installed::new().await;
    let mut ids = Vec::new();
    for error in ["order 17 not found", "order 4242 not found", "disk full"] {
        enqueue(&it, job("ship")).await;
        ids.push(it.bury("default", error).await);
    }
    let causes = it.db.dead_causes(&Filter::new()).await.unwrap();
    assert_eq!(
        causes.iter().map(|cause| cause.jobs).collect::<Vec<_>>(),
        [2, 1]
    );

    let orders = Filter::new().cause(&causes[0].cause);
    let counted = it
        .db
        .change_jobs(Action::Replay, &orders)
        .dry_run(true)
        .await
        .unwrap();
    assert_eq!((counted.matched, counted.changed), (2, 0));
    assert_eq!(it.state(ids[0]).await, JobState::Dead);
    let replayed = it
        .db
        .change_jobs(Action::Replay, &orders)
        .rate("1/h")
        .await
        .unwrap();
    assert_eq!(replayed.changed, 2);
    let due = [
        it.job(ids[0]).await.run_at.unwrap(),
        it.job(ids[1]).await.run_at.unwrap(),
    ];
    assert!(due[0].duration_since(due[1]).abs().as_mins() >= 59);

    let discarded = it
        .db
        .change_jobs(Action::Discard, &Filter::new().error("DISK"))
        .await;
    assert_eq!(discarded.unwrap().changed, 1);
    assert_eq!(it.db.dead_causes(&Filter::new()).await.unwrap(), []);
}

#[tokio::test]
async fn a_large_change_reports_its_progress_step_by_step() {
    let it = Installed::new().await;
    let jobs = 12_000;
    NewJob::enqueue_many(&it.db, vec![job("many"); jobs as usize])
        .await
        .unwrap();
    let spared = enqueue(&it, job("spared")).await;

    let filter = Filter::new().kind("many");
    let mut change = it.db.change_jobs(Action::Move("slow".into()), &filter);
    let mut progress = Vec::new();
    while let Some(so_far) = change.step().await.unwrap() {
        progress.push(so_far.changed);
    }
    assert!(progress.len() > 1 && progress.is_sorted(), "{progress:?}");
    assert_eq!(progress.last(), Some(&jobs));
    assert_eq!(
        it.count("pgrondo.jobs WHERE queue = 'slow'").await,
        jobs as i64
    );

    let cancelled = it
        .db
        .change_jobs(Action::Cancel, &Filter::new().ids([spared]))
        .await;
    assert_eq!(cancelled.unwrap().changed, 1);
    let retried = it
        .db
        .change_jobs(Action::Retry, &Filter::new().ids([spared]))
        .await;
    assert_eq!(retried.unwrap().changed, 1);
    assert_eq!(it.state(spared).await, JobState::Ready);
}

#[tokio::test]
async fn a_queue_is_limited_paused_and_resumed() {
    let it = Installed::new().await;
    let id = enqueue(&it, job("k").queue("api")).await;
    let api = async || it.db.queues().await.unwrap().remove(0);

    it.db
        .set_rate_limit("vendor", "600/m", Some(5))
        .await
        .unwrap();
    let settings = QueueSettings::new()
        .key_limit(2)
        .max_running(8)
        .rate("10/s")
        .burst(3);
    let settings = settings.rate_limits(["vendor"]).low_priority_share(0.25);
    it.db.configure_queue("api", &settings).await.unwrap();
    let queue = api().await;
    assert_eq!(
        (queue.ready, queue.key_limit, queue.max_running),
        (1, Some(2), Some(8))
    );
    assert_eq!(
        (queue.rate.as_deref(), queue.burst),
        (Some("10/s"), Some(3))
    );
    assert_eq!(queue.low_priority_share, Some(0.25));
    let limit = it.db.rate_limits().await.unwrap().remove(0);
    assert_eq!(
        (&*limit.name, limit.burst, limit.queues),
        ("vendor", Some(5), vec!["api".into()])
    );
    it.db
        .drop_rate_limit("vendor")
        .await
        .expect_err("it is in use");

    let reset = QueueSettings::new().key_limit(None).rate_limits([""; 0]);
    it.db.configure_queue("api", &reset).await.unwrap();
    assert_eq!(
        (api().await.key_limit, api().await.max_running),
        (None, Some(8))
    );
    it.db.drop_rate_limit("vendor").await.unwrap();
    for bad in [
        QueueSettings::new().rate("fast"),
        QueueSettings::new().low_priority_share(f64::NAN),
    ] {
        let error = it.db.configure_queue("api", &bad).await.unwrap_err();
        assert_eq!(error.sqlstate(), Some("22023"));
    }

    assert!(
        it.db
            .pause("api", Some("outage"), Some("ops"))
            .await
            .unwrap()
    );
    assert_eq!(api().await.pause_reason.as_deref(), Some("outage"));
    assert_says(it.db.explain(id).await.unwrap().unwrap().detail, "ops");
    assert!(it.db.resume("api").await.unwrap());
    assert!(!it.db.resume("api").await.unwrap());
}

#[tokio::test]
async fn counts_workers_and_storage_are_readable() {
    let it = Installed::new().await;
    NewJob::enqueue_many(&it.db, vec![job("k"); 3])
        .await
        .unwrap();
    it.complete("default", "1").await;
    it.bury("default", "no").await;
    it.db.maintain().await.unwrap();

    let tally = it.db.tally().await.unwrap().remove(0);
    assert_eq!(
        (tally.enqueued, tally.completed, tally.dead, tally.live),
        (3, 1, 1, 1)
    );
    let history = it.db.history(HOUR).await.unwrap();
    assert_eq!(
        history.iter().map(|minute| minute.completed).sum::<i64>(),
        1
    );

    it.heartbeat(json!({"queues": ["default"], "lease": "1h", "host": "here"}))
        .await;
    let worker = it.db.workers().await.unwrap().remove(0);
    assert_eq!(
        (worker.alive, worker.lease, worker.kinds),
        (true, 3600.0, None)
    );
    assert_says(worker.info, "here");

    let setting = async |name: &str| {
        let config = it.db.config().await.unwrap();
        config.into_iter().find(|setting| setting.name == name)
    };
    it.db.configure("retention", "2h").await.unwrap();
    assert_eq!(setting("retention").await.unwrap().value, "2h");
    for duration in [Some(HOUR), None] {
        it.db.hold_upkeep(duration).await.unwrap();
        assert!(setting("held_until").await.is_some());
        it.db.release_upkeep().await.unwrap();
        assert_eq!(setting("held_until").await, None);
    }
    let segments = it.db.segments().await.unwrap();
    assert_eq!(
        segments
            .iter()
            .filter(|segment| segment.state == "open")
            .count(),
        1
    );

    assert_eq!(it.db.repair_sequences(true).await.unwrap(), []);
    it.run("SELECT setval('pgrondo.job_id', 1)").await;
    assert_eq!(it.db.repair_sequences(false).await.unwrap()[0].was, 1);
    assert_says(
        it.db.grant_access("postgres", "redaer").await.unwrap_err(),
        "reader",
    );
}

#[tokio::test]
async fn a_batch_runs_its_last_jobs_once_it_is_closed_and_done() {
    let it = Installed::new().await;
    let batch = Batch::new()
        .name("album")
        .on_success(job("publish").queue("last"));
    let batch = batch
        .on_end(job("tidy").queue("last"))
        .create(&it.db)
        .await
        .unwrap();
    NewJob::enqueue_many(&it.db, vec![job("resize"); 2])
        .batch(batch)
        .await
        .unwrap();
    it.complete("default", "1").await;
    let record = it.db.batch(batch).await.unwrap().unwrap();
    assert_eq!(
        (record.state, record.total, record.pending),
        (BatchState::Open, 2, 1)
    );
    assert_eq!(
        it.state(record.on_success.unwrap()).await,
        JobState::Blocked
    );

    it.db.close_batch(batch).await.unwrap();
    it.complete("default", "2").await;
    let last = [
        it.complete("last", "3").await,
        it.complete("last", "4").await,
    ];
    assert!(last.contains(&record.on_success.unwrap()) && last.contains(&record.on_end.unwrap()));
    let ended = wait_for("the batch's end", async || {
        it.db
            .batch(batch)
            .await
            .unwrap()
            .filter(|batch| batch.ended_at.is_some())
    });
    assert_eq!(ended.await.state, BatchState::Completed);

    let doomed = Batch::new().create(&it.db).await.unwrap();
    enqueue(&it, job("resize").batch(doomed)).await;
    assert_eq!(it.db.cancel_batch(doomed).await.unwrap(), 1);
    assert_eq!(it.db.batches(None, 1).await.unwrap()[0].id, doomed);
    let older = it.db.batches(Some(doomed), 10).await.unwrap();
    assert_eq!(older[0].name.as_deref(), Some("album"));
}
