use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pgrondo::admin::JobState;
use pgrondo::{
    Client, ErrorKind, Job, NewJob, OnDuplicate, OnParentFailure, Options, Schema, Target,
    UniqueWhile,
};
use pgrondo_harness::Scratch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::installed::{Installed, assert_says, parsed};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Job for Greet {
    const KIND: &str = "greet";
}

fn greet(name: &str) -> Greet {
    Greet { name: name.into() }
}

#[derive(Serialize, Deserialize)]
struct Invoice {
    tenant: u32,
}

impl Job for Invoice {
    const KIND: &str = "invoice";
    const QUEUE: &str = "billing";

    fn options(&self) -> Options {
        Options::new().key(self.tenant).priority(2).delay(HOUR)
    }
}

#[tokio::test]
async fn a_job_is_stored_with_its_kinds_defaults_unless_the_call_overrides_them() {
    let it = Installed::new().await;
    let plain = greet("Ada").enqueue(&it.db).await.unwrap();
    assert!(!plain.duplicate);
    let job = it.job(plain.id).await;
    assert_eq!((&*job.kind, &*job.queue), ("greet", "default"));
    assert_eq!(parsed(&job.args), json!({"name": "Ada"}));
    assert_eq!(job.state, JobState::Ready);

    let invoice = Invoice { tenant: 7 };
    let job = it.job(invoice.enqueue(&it.db).await.unwrap().id).await;
    assert_eq!((&*job.queue, job.priority), ("billing", 2));
    assert_eq!(job.state, JobState::Scheduled);

    let time: Timestamp = "2100-01-02T03:04:05.678Z".parse().unwrap();
    let call = invoice
        .enqueue(&it.db)
        .queue("other")
        .priority(1)
        .run_at(time);
    let job = it.job(call.await.unwrap().id).await;
    assert_eq!((&*job.queue, job.priority), ("other", 1));
    assert_eq!((job.run_at, job.key.as_deref()), (Some(time), Some("7")));
}

#[tokio::test]
async fn a_calls_max_attempts_replaces_a_kinds_step_attempts() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Patient;
    impl Job for Patient {
        const KIND: &str = "patient";
        fn options(&self) -> pgrondo::Options {
            pgrondo::Options::new().step_attempts(9)
        }
    }

    let it = Installed::new().await;
    let once = Patient.enqueue(&it.db).max_attempts(1).await.unwrap();
    let usual = Patient.enqueue(&it.db).await.unwrap();
    assert_eq!(it.job(once.id).await.max_attempts, 1);
    assert_eq!(it.job(usual.id).await.max_attempts, 9);
}

#[tokio::test]
async fn every_option_reaches_the_database() {
    let it = Installed::new().await;
    let parent = greet("parent").enqueue(&it.db).await.unwrap().id;
    let batch = pgrondo::Batch::new().create(&it.db).await.unwrap();
    let expiry: Timestamp = "2100-01-01T00:00:00Z".parse().unwrap();
    let enqueue = greet("child")
        .enqueue(&it.db)
        .delay(HOUR)
        .expires_at(expiry)
        .max_attempts(3)
        .backoff(Duration::from_millis(250))
        .timeout(Duration::from_secs(90))
        .unique_key("u")
        .on_duplicate(OnDuplicate::Keep)
        .unique_while(UniqueWhile::Waiting)
        .unique_for(Duration::from_secs(5))
        .key("k")
        .key_limit(2)
        .after([parent])
        .on_parent_failure(OnParentFailure::Run)
        .batch(batch)
        .meta(&json!({"tag": "x"}))
        .notify(false);
    let job = it.job(enqueue.await.unwrap().id).await;

    assert_eq!((job.max_attempts, job.batch), (3, Some(batch)));
    assert_eq!(parsed(&job.meta), json!({"tag": "x"}));
    let delay = job.run_at.unwrap().duration_since(job.enqueued_at);
    assert!(delay > SignedDuration::from_mins(55) && delay < SignedDuration::from_mins(65));
    let stored = parsed(&job.options);
    let expected = json!({
        "backoff": 0.25, "timeout": 90, "unique_key": "u", "unique_while": "waiting",
        "unique_for": 5, "key": "k", "key_limit": 2, "on_parent_failure": "run",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&stored[name], value, "{name}");
    }
    assert_eq!(
        stored["expires_at"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap(),
        expiry
    );
    assert_eq!(it.db.parents(job.id, 10).await.unwrap()[0].id, parent);
}

#[tokio::test]
async fn the_caller_learns_of_a_duplicate() {
    let it = Installed::new().await;
    let first = greet("Ada").enqueue(&it.db).unique_key(1).await.unwrap();
    let kept = greet("Bo").enqueue(&it.db).unique_key(1).await.unwrap();
    assert_eq!(
        (first.duplicate, kept.duplicate, kept.id),
        (false, true, first.id)
    );
    assert_eq!(parsed(&it.job(first.id).await.args)["name"], "Ada");

    let replace = greet("Cy").enqueue(&it.db).unique_key(1);
    assert!(
        replace
            .on_duplicate(OnDuplicate::Replace)
            .await
            .unwrap()
            .duplicate
    );
    assert_eq!(parsed(&it.job(first.id).await.args)["name"], "Cy");

    let twins = Greet::enqueue_many(&it.db, [greet("Di"), greet("Ed")]);
    let twins = twins.unique_key(2).await.unwrap();
    assert_eq!((twins[0].duplicate, twins[1].duplicate), (false, true));
    assert_eq!(twins[0].id, twins[1].id);

    assert!(it.db.cancel_unique("greet", "1", "default").await.unwrap());
    assert_eq!(it.state(first.id).await, JobState::Cancelled);
}

#[tokio::test]
async fn args_pass_unchanged_on_every_path() {
    let it = Installed::new().await;
    let deep = "[".repeat(1000) + &"]".repeat(1000);
    for args in [
        "[123456789012345678901234567890, 0.10000000000000000000000001]",
        r#""a\\u0000 pgrondo.jobs $1 '; \" 🎉""#,
        "null",
        &deep,
    ] {
        let job = NewJob::raw("it's \"odd\"", args).queue("pgrondo.🎉");
        let mut all = vec![job.clone().enqueue(&it.db).await.unwrap()];
        all.extend(NewJob::enqueue_many(&it.db, [&job]).await.unwrap());
        let mixed = [job.clone().priority(1), job];
        all.extend(NewJob::enqueue_many(&it.db, mixed).await.unwrap());
        for enqueued in all {
            let job = it.job(enqueued.id).await;
            assert_eq!(job.args.as_ref().map_or("null", |raw| raw.get()), args);
            assert_eq!((&*job.kind, &*job.queue), ("it's \"odd\"", "pgrondo.🎉"));
        }
    }
}

#[tokio::test]
async fn what_jsonb_cannot_hold_is_refused_without_harm_to_the_transaction() {
    let it = Installed::new().await;
    let mut connection = it.scratch.connect().await;
    let tx = connection.transaction().await.unwrap();
    let plain = || NewJob::raw("k", "{}");
    let oversized = format!("\"{}\"", "x".repeat(32 << 20));
    for (job, words) in [
        (
            NewJob::of(&greet("a\0b")),
            "args: PostgreSQL cannot store the NUL",
        ),
        (NewJob::raw("k", r#"["\\\u0000"]"#), "NUL"),
        (
            NewJob::raw("k\0", "{}"),
            "kind: PostgreSQL cannot store the NUL",
        ),
        (plain().queue("\0"), "queue's name"),
        (plain().meta(&json!({"a": "\0"})), "meta: PostgreSQL cannot"),
        (NewJob::raw("k", oversized), "over the limit of 32 MiB"),
        (
            NewJob::raw("k", r#"{}, "queue": "other""#),
            "not valid JSON",
        ),
        (
            NewJob::new("k", &HashMap::from([((1, 2), 3)])),
            "cannot be written as JSON",
        ),
    ] {
        let in_bulk = NewJob::enqueue_many(&tx, [&plain(), &job])
            .await
            .unwrap_err();
        assert_says(&in_bulk, "at index 1: ");
        assert_says(in_bulk, words);
        assert_says(job.enqueue(&tx).await.unwrap_err(), words);
    }
    plain().enqueue(&tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(it.count("pgrondo.jobs").await, 1);
}

#[tokio::test]
async fn a_bad_option_is_named_and_nothing_is_enqueued() {
    let it = Installed::new().await;
    let both = Options::from_json(r#"{"delay": 1, "run_at": "2100-01-01T00:00:00Z"}"#).unwrap();
    for (job, words) in [
        (NewJob::raw("", "{}"), "kind is empty"),
        (NewJob::raw("k", "{}").priority(9), "priority must be"),
        (
            NewJob::raw("k", "{}").option("priorty", &1),
            r#"did you mean "priority""#,
        ),
        (
            NewJob::raw("k", "{}").delay(Duration::MAX),
            "delay must be a duration",
        ),
        (NewJob::raw("k", "{}").options(both), "run_at and delay"),
    ] {
        assert_says(job.enqueue(&it.db).await.unwrap_err(), words);
    }
    assert_says(
        Options::from_json("[]").unwrap_err(),
        "must be a JSON object",
    );
    assert_eq!(it.count("pgrondo.jobs").await, 0);
}

#[tokio::test]
async fn jobs_in_bulk_keep_their_order_and_their_own_options() {
    let it = Installed::new().await;
    let invoices = [1, 1, 2].map(|tenant| Invoice { tenant });
    let enqueued = Invoice::enqueue_many(&it.db, &invoices)
        .priority(5)
        .await
        .unwrap();
    let jobs = it.jobs().await;
    assert_eq!(jobs.len(), 3);
    for ((job, enqueued), invoice) in jobs.iter().zip(enqueued).zip(invoices) {
        assert_eq!(
            (job.id, &*job.queue, job.priority),
            (enqueued.id, "billing", 5)
        );
        assert_eq!(job.key, Some(invoice.tenant.to_string()));
    }
    let none = NewJob::enqueue_many(&it.db, Vec::<NewJob>::new());
    assert_eq!(none.await.unwrap(), []);
}

/// Over 4 MiB before the last job, which is therefore in a chunk of its own.
fn several_chunks(last: NewJob) -> Vec<NewJob> {
    let padding = "x".repeat(1 << 20);
    let large = (0..5).map(|n| NewJob::raw("large", format!("[{n}, \"{padding}\"]")));
    large.chain([last]).collect()
}

#[tokio::test]
async fn a_bulk_of_several_chunks_is_all_or_nothing() {
    let it = Installed::new().await;
    let spoilt = several_chunks(NewJob::raw("last", "[5]").priority(9));
    assert_says(
        NewJob::enqueue_many(&it.db, &spoilt).await.unwrap_err(),
        "priority",
    );
    assert_says(
        NewJob::enqueue_many(&it.sql, &spoilt).await.unwrap_err(),
        "priority",
    );
    assert_eq!(it.count("pgrondo.jobs").await, 0);

    let sound = several_chunks(NewJob::raw("last", "[5]"));
    let on_our_pool = NewJob::enqueue_many(&it.db, &sound).await.unwrap();
    let on_a_bare_connection = NewJob::enqueue_many(&it.sql, &sound).await.unwrap();
    for enqueued in [on_our_pool, on_a_bare_connection] {
        let ids: Vec<_> = enqueued.iter().map(|job| job.id).collect();
        let sql = "SELECT array_agg(id ORDER BY args -> 0) FROM pgrondo.jobs WHERE id = ANY ($1)";
        let by_args: Vec<i64> = it.sql.query_one(sql, &[&ids]).await.unwrap().get(0);
        assert!(ids.len() == 6 && ids.is_sorted() && ids == by_args);
    }
}

#[tokio::test]
async fn a_great_many_small_jobs_each_get_an_id() {
    let it = Installed::new().await;
    let jobs = (0..40_000).map(|n| greet(&n.to_string()));
    let enqueued = Greet::enqueue_many(&it.db, jobs).await.unwrap();
    assert_eq!(enqueued.len(), 40_000);
    assert!(enqueued.is_sorted_by(|a, b| a.id < b.id));
    assert_eq!(
        parsed(&it.job(enqueued[39_999].id).await.args)["name"],
        "39999"
    );
}

#[tokio::test]
async fn a_missing_or_too_new_schema_is_explained_on_every_target() {
    let scratch = Scratch::new().await;
    let bare = scratch.connect().await;
    let errors = async || {
        let db = Client::connect(scratch.url()).await.unwrap();
        [
            greet("Ada").enqueue(&db).await.unwrap_err(),
            greet("Ada").enqueue(&bare).await.unwrap_err(),
            Greet::enqueue_many(&bare, [greet("Bo")]).await.unwrap_err(),
            db.queues().await.unwrap_err(),
        ]
    };
    for error in errors().await {
        assert_eq!(error.kind(), ErrorKind::SchemaMissing);
        assert_says(error, "pgrondo migrate");
    }

    Client::connect(scratch.url())
        .await
        .unwrap()
        .migrate()
        .await
        .unwrap();
    let upgrade = "INSERT INTO pgrondo.version (version, oldest_client) VALUES (99, 98)";
    bare.batch_execute(upgrade).await.unwrap();
    for error in errors().await {
        assert_eq!(error.kind(), ErrorKind::SchemaTooNew);
        assert_says(error, "upgrade pgrondo");
    }
    assert_eq!(bare.execute("TABLE pgrondo.jobs", &[]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_target_can_name_another_schema() {
    let scratch = Scratch::new().await;
    let name = "my \"pgrondo.\" jobs";
    let db = Client::builder()
        .url(scratch.url())
        .schema(name)
        .build()
        .unwrap();
    db.migrate().await.unwrap();
    let (bare, schema) = (scratch.connect().await, Schema::new(name).unwrap());

    let ours = greet("Ada").enqueue(&db).await.unwrap().id;
    let theirs = greet("Bo")
        .enqueue(bare.in_schema(&schema))
        .await
        .unwrap()
        .id;
    assert!(bare.in_schema(&schema).cancel(ours).await.unwrap());
    assert_eq!(
        db.job(ours).await.unwrap().unwrap().state,
        JobState::Cancelled
    );
    assert_eq!(
        db.job(theirs).await.unwrap().unwrap().state,
        JobState::Ready
    );
    let unnamed = greet("Cy").enqueue(&bare).await.unwrap_err();
    assert_eq!(unnamed.kind(), ErrorKind::SchemaMissing);
}
