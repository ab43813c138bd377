//! An installed queue, and a stand-in for a worker that runs jobs when the test says so.

use pgrondo::admin::{Filter, JobRecord, JobState};
use pgrondo::{Client, Schema};
use pgrondo_harness::{Scratch, wait_for, wait_until};
use serde_json::{Value, json};

const WORKER: &str = "'00000000-0000-0000-0000-000000000001'";

pub struct Installed {
    pub db: Client,
    pub sql: tokio_postgres::Client,
    pub scratch: Scratch,
}

pub struct Claimed {
    pub id: i64,
    pub lease: i64,
}

impl Installed {
    pub async fn new() -> Self {
        let scratch = Scratch::after(&Schema::default().migration_sql()).await;
        let db = Client::connect(scratch.url()).await.unwrap();
        let sql = scratch.connect().await;
        Self { db, sql, scratch }
    }

    pub async fn run(&self, sql: &str) {
        self.sql.batch_execute(sql).await.unwrap();
    }

    pub async fn count(&self, from: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {from}");
        self.sql.query_one(&sql, &[]).await.unwrap().get(0)
    }

    pub async fn job(&self, id: i64) -> JobRecord {
        self.db.job(id).await.unwrap().expect("the job exists")
    }

    pub async fn state(&self, id: i64) -> JobState {
        self.job(id).await.state
    }

    /// Oldest first.
    pub async fn jobs(&self) -> Vec<JobRecord> {
        let page = self.db.list_jobs(&Filter::new().limit(1000)).await.unwrap();
        page.jobs.into_iter().rev().collect()
    }

    pub async fn heartbeat(&self, info: Value) {
        let sql = format!("SELECT pgrondo.heartbeat({WORKER}, '{{}}', $1)");
        self.sql.execute(&sql, &[&info]).await.unwrap();
    }

    pub async fn claim(&self, queue: &str) -> Claimed {
        let sql = format!("SELECT id FROM pgrondo.claim($1, {WORKER}, $2) WHERE id IS NOT NULL");
        wait_for("a job to claim", async || {
            let lease = fastrand::i64(1..);
            let row = self.sql.query_opt(&sql, &[&queue, &lease]).await.unwrap()?;
            let id = row.get(0);
            Some(Claimed { id, lease })
        })
        .await
    }

    pub async fn finish(&self, job: &Claimed, outcome: &str) {
        let sql =
            "SELECT FROM pgrondo.finish(ARRAY[$1::int8], ARRAY[$2::int8], ARRAY[$3::text::jsonb])";
        let unchanged = self
            .sql
            .execute(sql, &[&job.lease, &job.id, &outcome])
            .await;
        assert_eq!(unchanged.unwrap(), 0);
    }

    /// Completes the queue's next job with a result given as JSON text.
    pub async fn complete(&self, queue: &str, result: &str) -> i64 {
        let job = self.claim(queue).await;
        let outcome = format!(r#"{{"outcome": "completed", "result": {result}}}"#);
        self.finish(&job, &outcome).await;
        job.id
    }

    /// Makes the queue's next job dead.
    pub async fn bury(&self, queue: &str, error: &str) -> i64 {
        let job = self.claim(queue).await;
        let outcome = json!({"outcome": "failed", "error": error, "fatal": true});
        self.finish(&job, &outcome.to_string()).await;
        job.id
    }

    pub async fn until_a_session_waits_for_a_lock(&self) {
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        wait_until("a lock wait", async || self.count(waiting).await > 0).await;
    }
}

pub fn parsed(raw: &Option<pgrondo::admin::RawJson>) -> Value {
    raw.as_ref()
        .map_or(Value::Null, |raw| serde_json::from_str(raw.get()).unwrap())
}

#[track_caller]
pub fn assert_says(error: impl std::fmt::Display, words: &str) {
    let said = error.to_string();
    assert!(said.contains(words), "expected {words:?} in: {said}");
}
