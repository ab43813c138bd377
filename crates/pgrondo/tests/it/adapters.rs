//! Every driver is put through the same calls, in a transaction that rolls back and one that commits.

use pgrondo::admin::JobState;
use pgrondo::{Batch, ErrorKind, NewJob, Schema, Target};
use pgrondo_harness::Pooler;
use serde_json::json;

use crate::installed::{Installed, assert_says, parsed};

fn job(n: u32) -> NewJob {
    NewJob::new("count", &json!({"n": n, "text": "\"{a,b}\" \\ 🎉"}))
}

/// Makes every kind of call. It adds six jobs, and cancels the victim.
macro_rules! call_everything {
    ($target:expr, $victim:expr) => {{
        let first = job(1).enqueue($target).unique_key("first").await.unwrap();
        let again = job(9).enqueue($target).unique_key("first").await.unwrap();
        assert_eq!((again.id, again.duplicate), (first.id, true));
        let batch = Batch::new().create($target).await.unwrap();
        job(2).enqueue($target).batch(batch).await.unwrap();
        let uniform = NewJob::enqueue_many($target, [job(3), job(4)])
            .await
            .unwrap();
        let mixed = NewJob::enqueue_many($target, [job(5), job(6).priority(1)])
            .await
            .unwrap();
        assert_eq!((uniform.len(), mixed.len()), (2, 2));
        ($target).close_batch(batch).await.unwrap();
        ($target).wake("default").await.unwrap();
        assert!(($target).signal(first.id, "go", &1).await.unwrap());
        assert!(
            ($target)
                .signal_unique("count", "first", "go", &2, "default")
                .await
                .unwrap()
        );
        assert_eq!(
            ($target).publish("nobody.listens", &1).await.unwrap(),
            [0; 0]
        );
        let second = std::time::Duration::from_secs(1);
        ($target).back_off("idle", second, None).await.unwrap();
        assert!(($target).cancel($victim).await.unwrap());
        assert!(!($target).cancel($victim).await.unwrap());
    }};
}

/// The server's errors come through whole. The target must not be in a transaction.
macro_rules! check_errors {
    ($target:expr) => {{
        let error = job(0)
            .enqueue($target)
            .option("dely", &1)
            .await
            .unwrap_err();
        assert_eq!(error.sqlstate(), Some("22023"));
        assert_says(error.hint().unwrap(), "delay");
        let elsewhere = Schema::new("elsewhere").unwrap();
        let error = job(0)
            .enqueue(($target).in_schema(&elsewhere))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::SchemaMissing);
    }};
}

async fn with_a_victim() -> (Installed, i64) {
    let it = Installed::new().await;
    let victim = job(0).enqueue(&it.db).await.unwrap().id;
    (it, victim)
}

async fn assert_nothing_happened(it: &Installed, victim: i64) {
    assert_eq!(it.count("pgrondo.jobs").await, 1);
    assert_eq!(it.count("pgrondo.batches").await, 0);
    assert_eq!(it.state(victim).await, JobState::Ready);
}

async fn assert_everything_happened(it: &Installed, victim: i64) {
    let args: Vec<_> = it
        .jobs()
        .await
        .iter()
        .map(|job| parsed(&job.args))
        .collect();
    let expected = (0..=6).map(|n| json!({"n": n, "text": "\"{a,b}\" \\ 🎉"}));
    assert_eq!(args, expected.collect::<Vec<_>>());
    assert_eq!(it.count("pgrondo.batches").await, 1);
    assert_eq!(it.state(victim).await, JobState::Cancelled);
}

#[tokio::test]
async fn calls_follow_a_tokio_postgres_transaction_even_behind_a_pooler() {
    let (it, victim) = with_a_victim().await;
    let pooler = Pooler::to(it.scratch.url()).await;
    let mut connection = pgrondo_harness::connect(pooler.url()).await;
    check_errors!(&connection);

    let tx = connection.transaction().await.unwrap();
    call_everything!(&tx, victim);
    tx.rollback().await.unwrap();
    assert_nothing_happened(&it, victim).await;

    let tx = connection.transaction().await.unwrap();
    call_everything!(&tx, victim);
    assert_nothing_happened(&it, victim).await;
    tx.commit().await.unwrap();
    assert_everything_happened(&it, victim).await;
}

#[tokio::test]
async fn calls_follow_a_deadpool_transaction() {
    let (it, victim) = with_a_victim().await;
    let config = it.scratch.url().parse().unwrap();
    let manager = deadpool_postgres::Manager::new(config, tokio_postgres::NoTls);
    let pool = deadpool_postgres::Pool::builder(manager).build().unwrap();
    check_errors!(&pool);
    let mut connection = pool.get().await.unwrap();
    check_errors!(&connection);

    let tx = connection.transaction().await.unwrap();
    call_everything!(&tx, victim);
    tx.rollback().await.unwrap();
    assert_nothing_happened(&it, victim).await;

    let tx = connection.transaction().await.unwrap();
    call_everything!(&tx, victim);
    tx.commit().await.unwrap();
    assert_everything_happened(&it, victim).await;
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn calls_follow_an_sqlx_transaction() {
    let (it, victim) = with_a_victim().await;
    let pool = sqlx::PgPool::connect(it.scratch.url()).await.unwrap();
    check_errors!(&pool);
    let mut connection = pool.acquire().await.unwrap();
    check_errors!(&mut connection);
    check_errors!(&mut *connection);

    let mut tx = pool.begin().await.unwrap();
    call_everything!(&mut tx, victim);
    tx.rollback().await.unwrap();
    assert_nothing_happened(&it, victim).await;

    let mut tx = pool.begin().await.unwrap();
    call_everything!(&mut tx, victim);
    tx.commit().await.unwrap();
    assert_everything_happened(&it, victim).await;

    drop(connection);
    pool.close().await;
    assert!(job(0).enqueue(&pool).await.unwrap_err().is_transient());
}

#[cfg(feature = "diesel-async")]
#[tokio::test]
async fn calls_follow_a_diesel_transaction() {
    use diesel::result::Error::RollbackTransaction;
    use diesel_async::{AsyncConnection, AsyncPgConnection};

    let (it, victim) = with_a_victim().await;
    let mut connection = AsyncPgConnection::establish(it.scratch.url())
        .await
        .unwrap();
    check_errors!(&mut connection);

    let rolled_back = connection.transaction::<(), _, _>(async |tx| {
        call_everything!(&mut *tx, victim);
        Err(RollbackTransaction)
    });
    assert_eq!(rolled_back.await, Err(RollbackTransaction));
    assert_nothing_happened(&it, victim).await;

    let committed = connection.transaction(async |tx| {
        call_everything!(&mut *tx, victim);
        diesel::QueryResult::Ok(())
    });
    committed.await.unwrap();
    assert_everything_happened(&it, victim).await;
}

#[cfg(feature = "sea-orm")]
#[tokio::test]
async fn calls_follow_a_sea_orm_transaction() {
    use sea_orm::TransactionTrait;

    let (it, victim) = with_a_victim().await;
    let orm = sea_orm::Database::connect(it.scratch.url()).await.unwrap();
    check_errors!(&orm);

    let tx = orm.begin().await.unwrap();
    call_everything!(&tx, victim);
    tx.rollback().await.unwrap();
    assert_nothing_happened(&it, victim).await;

    let tx = orm.begin().await.unwrap();
    call_everything!(&tx, victim);
    tx.commit().await.unwrap();
    assert_everything_happened(&it, victim).await;
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn a_client_from_a_sqlx_pool_has_its_database_and_its_settings() {
    use sqlx::postgres::PgConnectOptions;

    let queue = Installed::new().await;
    let options: PgConnectOptions = queue.scratch.url().parse().unwrap();
    let options = options
        .application_name("my shop & co")
        .options([("work_mem", "7MB")]);
    let db = pgrondo::Client::from_sqlx(&sqlx::PgPool::connect_lazy_with(options.clone()))
        .await
        .unwrap();
    let id = job(1).enqueue(&db).await.unwrap().id;
    assert!(queue.db.job(id).await.unwrap().is_some());
    let sql = "SELECT current_setting('application_name') || ', ' || current_setting('work_mem')";
    let row = db
        .connection()
        .await
        .unwrap()
        .query_one(sql, &[])
        .await
        .unwrap();
    assert_eq!(row.get::<_, &str>(0), "my shop & co, 7MB");

    let inline = sqlx::PgPool::connect_lazy_with(options.ssl_client_key_from_pem("a secret"));
    let refusal = pgrondo::Client::from_sqlx(&inline)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("only from a file") && !refusal.contains("a secret"),
        "{refusal}"
    );
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn a_sqlx_pool_may_have_a_directory_as_its_host() {
    use sqlx::postgres::PgConnectOptions;

    let empty = tempfile::tempdir().unwrap();
    let directory = empty.path().to_str().unwrap();
    let options = PgConnectOptions::new_without_pgpass().host(directory);
    let pool = sqlx::PgPool::connect_lazy_with(options.username("ada"));
    let error = pgrondo::Client::from_sqlx(&pool).await.unwrap_err();
    assert!(error.to_string().contains(directory), "{error}");
}
