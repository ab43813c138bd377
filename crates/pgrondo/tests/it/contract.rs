//! The library against sdk/contract.

use std::time::Duration;

use jiff::Timestamp;
use pgrondo::admin::{BatchState, Filter, JobState, QueueSettings};
use pgrondo::{Client, Missed, OnDuplicate, OnParentFailure, Options, Overlap, UniqueWhile};
use serde_json::{Value, json};

use crate::installed::{Installed, assert_says};

fn read(file: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../sdk/contract");
    std::fs::read_to_string(format!("{folder}/{file}")).unwrap()
}

fn contract(file: &str) -> Value {
    serde_json::from_str(&read(file)).unwrap()
}

/// The installation, and the ids of the sample's parent, child and batch.
async fn sample() -> (Installed, [i64; 3]) {
    let queue = Installed::new().await;
    queue.run(&(read("sample.sql") + &read("newer.sql"))).await;
    let ids = queue.sql.query_one("TABLE sample", &[]).await.unwrap();
    (queue, [0, 1, 2].map(|column| ids.get(column)))
}

/// Spells times and fractions in one way.
fn normalised(mut rows: Value, fields: &Value) -> Value {
    for row in rows.as_array_mut().unwrap() {
        for (field, kind) in fields.as_object().unwrap() {
            match (
                kind.as_str().unwrap().trim_end_matches('?'),
                row.get_mut(field),
            ) {
                ("time", Some(Value::String(time))) => {
                    *time = time.parse::<Timestamp>().unwrap().to_string();
                }
                ("number", Some(number)) => *number = json!(number.as_f64()),
                (_, None) if field == "abridged" => row[field] = json!(false),
                _ => {}
            }
        }
    }
    rows
}

#[tokio::test]
async fn records_hold_what_sql_answers() {
    let (queue, [parent, child, _]) = sample().await;
    let (db, all) = (&queue.db, Filter::new());
    for (name, record) in contract("records.json").as_object().unwrap() {
        let ours = match name.as_str() {
            "job" => json!(db.list_jobs(&all).await.unwrap().jobs),
            "attempt" => json!(db.attempts(parent).await.unwrap()),
            "explanation" => json!([db.explain(child).await.unwrap()]),
            "relative" => json!(db.parents(child, 10).await.unwrap()),
            "step" => json!(db.steps(parent).await.unwrap()),
            "batch" => json!(db.batches(None, 10).await.unwrap()),
            "dead_cause" => json!(db.dead_causes(&all).await.unwrap()),
            "queue" => json!(db.queues().await.unwrap()),
            "schedule" => json!(db.schedules().await.unwrap()),
            "subscription" => json!(db.subscriptions().await.unwrap()),
            "rate_limit" => json!(db.rate_limits().await.unwrap()),
            "tally" => json!(db.tally().await.unwrap()),
            "minute" => json!(db.history(Duration::from_secs(3600)).await.unwrap()),
            "worker" => json!(db.workers().await.unwrap()),
            "setting" => json!(db.config().await.unwrap()),
            "segment" => json!(db.segments().await.unwrap()),
            _ => panic!("the library has no record for {name}"),
        };
        let query = record["query"].as_str().unwrap();
        let sql = format!("SELECT jsonb_agg(r) FROM ({query}) r");
        let theirs = queue.sql.query_one(&sql, &[]).await.unwrap().get(0);
        let [mut ours, mut theirs] = [ours, theirs].map(|rows| normalised(rows, &record["fields"]));
        if name == "segment" {
            // A vacuum may come between the two readings.
            for rows in [&mut ours, &mut theirs] {
                let rows = rows.as_array_mut().unwrap().iter_mut();
                rows.for_each(|row| row["bytes"] = json!(row["bytes"].is_u64()));
            }
        }
        assert_eq!(ours, theirs, "{name}");
    }
}

#[test]
fn every_option_and_word_has_its_setter() {
    let options = contract("options.json");
    let seconds = Duration::from_secs_f64;
    let time = |name: &str| {
        options["job"][name]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
    };
    let job = Options::new()
        .priority(2)
        .expires_at(time("expires_at"))
        .backoff(seconds(2.5))
        .timeout(seconds(3.5))
        .unique_key("order-7")
        .on_duplicate(OnDuplicate::Replace)
        .unique_while(UniqueWhile::Waiting)
        .unique_for(seconds(4.5))
        .key("tenant")
        .key_limit(2)
        .key_rate("5/s")
        .key_burst(3)
        .cost(2)
        .on_dead(pgrondo::OnDead::new("alert").queue("alerts"))
        .after([2])
        .on_parent_failure(OnParentFailure::Run)
        .batch(1)
        .meta(&json!({"snake_case": 1}))
        .notify(false);
    let delayed = job.clone().delay(seconds(1.5)).max_attempts(3);
    let timed = job.run_at(time("run_at")).step_attempts(4);
    for (ours, rivals) in [
        (delayed, ["run_at", "step_attempts"]),
        (timed, ["delay", "max_attempts"]),
    ] {
        let mut theirs = options["job"].clone();
        (theirs.as_object_mut().unwrap()).retain(|name, _| !rivals.contains(&name.as_str()));
        let theirs = Options::from_json(&theirs.to_string()).unwrap();
        assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
    }

    let settings = QueueSettings::new()
        .key_limit(2)
        .max_running(5)
        .rate("10/s")
        .burst(20)
        .rate_limits(["shared"])
        .low_priority_share(0.25)
        .key_rate("5/s")
        .key_burst(3)
        .on_dead(json!({"kind": "alert", "queue": "alerts"}))
        .step_attempts(4);
    assert_eq!(json!(settings), options["queue"]);
    let filter: Filter = serde_json::from_value(options["filter"].clone()).unwrap();
    assert_eq!(json!(filter), options["filter"]);
    let words = json!({
        "on_duplicate": [OnDuplicate::Keep, OnDuplicate::Replace],
        "unique_while": [UniqueWhile::Live, UniqueWhile::Waiting],
        "on_parent_failure": [OnParentFailure::Wait, OnParentFailure::Run],
        "missed": Missed::ALL,
        "overlap": Overlap::ALL,
        "state": JobState::ALL,
    });
    assert_eq!(words, options["words"]);
}

#[test]
fn durations_are_read_as_sql_reads_them() {
    let durations = contract("durations.json");
    for (text, seconds) in durations["seconds"].as_object().unwrap() {
        let length = Duration::from_secs_f64(seconds.as_f64().unwrap());
        assert_eq!(pgrondo::duration::parse(text).unwrap(), length, "{text}");
    }
    for text in durations["refused"].as_array().unwrap() {
        let refusal = pgrondo::duration::parse(text.as_str().unwrap()).unwrap_err();
        assert_says(refusal, "is not a duration");
    }
}

#[tokio::test]
async fn words_and_fields_of_a_newer_schema_do_no_harm() {
    let (queue, [parent, child, batch]) = sample().await;
    let db = Client::builder().url(queue.scratch.url()).schema("newer");
    let db = db.connect().await.unwrap();
    let states = [
        db.job(parent).await.unwrap().unwrap().state,
        db.list_jobs(&Filter::new()).await.unwrap().jobs[0].state,
        db.parents(child, 1).await.unwrap()[0].state.unwrap(),
    ];
    assert_eq!(states, [JobState::Unknown; 3]);
    assert_eq!(db.attempts(parent).await.unwrap()[0].outcome, "novel");
    assert_eq!(db.explain(child).await.unwrap().unwrap().reason, "novel");
    let batch = db.batch(batch).await.unwrap().unwrap();
    assert_eq!(batch.state, BatchState::Unknown);
    let schedule = &db.schedules().await.unwrap()[0];
    assert_eq!(
        (schedule.missed, schedule.overlap),
        (Missed::Unknown, Overlap::Unknown)
    );
    let ended = db.result::<Value>(parent, Duration::from_secs(90)).await;
    assert_says(ended.unwrap_err(), "ended novel: refused");

    for word in ["novel", "unknown"] {
        let typed = serde_json::from_value::<Filter>(json!({ "state": word }));
        assert_says(typed.unwrap_err(), "completed");
    }
}
