use pgrondo::db::Session;
use pgrondo::{Client, ErrorKind, NewJob};
use pgrondo_harness::{Pooler, Scratch, wait_until, within};

pub async fn text(session: &Session, sql: &str) -> String {
    session
        .query_one(&format!("SELECT ({sql})::text"), &[])
        .await
        .unwrap()
        .get(0)
}

pub async fn ask(client: &Client, sql: &str) -> String {
    text(&client.connection().await.unwrap(), sql).await
}

async fn single_connection(url: &str) -> Client {
    Client::builder()
        .url(url)
        .pool_size(1)
        .connect()
        .await
        .unwrap()
}

#[tokio::test]
async fn sessions_ignore_the_databases_isolation_and_timeouts() {
    let scratch = Scratch::new().await;
    let db = scratch.connect().await;
    for setting in [
        "default_transaction_isolation = serializable",
        "statement_timeout = 1",
        "lock_timeout = 1",
    ] {
        db.batch_execute(&format!("ALTER DATABASE {} SET {setting}", scratch.name()))
            .await
            .unwrap();
    }

    let client = Client::connect(scratch.url()).await.unwrap();

    assert_eq!(
        ask(&client, "current_setting('transaction_isolation')").await,
        "read committed"
    );
    assert_eq!(
        ask(&client, "current_setting('statement_timeout')").await,
        "0"
    );
    assert_eq!(ask(&client, "current_setting('lock_timeout')").await, "0");
    assert_eq!(
        ask(&client, "current_setting('application_name')").await,
        "pgrondo"
    );
}

#[tokio::test]
async fn the_users_options_override_ours_except_for_isolation() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let options = "-c%20statement_timeout=90s%20-c%20default_transaction_isolation=serializable";
    let client = Client::connect(&format!("{}&options={options}", proxy.url()))
        .await
        .unwrap();

    assert_eq!(
        ask(&client, "current_setting('statement_timeout')").await,
        "90s"
    );
    assert_eq!(
        ask(&client, "current_setting('transaction_isolation')").await,
        "read committed"
    );
}

#[tokio::test]
async fn a_session_keeps_its_settings_between_uses_and_after_an_error() {
    let scratch = Scratch::new().await;
    let client = single_connection(scratch.url()).await;
    ask(&client, "set_config('test.mark', 'kept', false)").await;

    let raise =
        "DO $$ BEGIN RAISE 'no luck' USING DETAIL = 'none at all', HINT = 'try later'; END $$";
    let error = client
        .connection()
        .await
        .unwrap()
        .batch(raise)
        .await
        .unwrap_err();

    assert_eq!(
        error.to_string(),
        "no luck\ndetail: none at all\nhint: try later"
    );
    assert_eq!(
        (error.kind(), error.sqlstate()),
        (ErrorKind::Database, Some("P0001"))
    );
    assert!(!error.is_transient());
    assert_eq!(ask(&client, "current_setting('test.mark')").await, "kept");
}

#[tokio::test]
async fn a_connection_whose_statement_was_given_up_on_is_closed_and_replaced() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let client = single_connection(proxy.url()).await;
    let link = proxy.links().remove(0);
    let trap = proxy.withhold_answer_to("never answered");

    tokio::select! {
        _ = ask(&client, "'never answered'") => panic!("it was answered"),
        () = trap.sprung() => {}
    }

    assert_eq!(within("the next statement", ask(&client, "1")).await, "1");
    wait_until("the old socket closes", async || !link.is_open()).await;
}

#[tokio::test]
async fn a_statement_that_was_given_up_on_does_not_go_on_waiting_for_its_lock() {
    let scratch = Scratch::new().await;
    let holder = single_connection(scratch.url()).await;
    let client = single_connection(scratch.url()).await;
    let lock = "pg_advisory_lock(1)";
    let waiting = "SELECT count(*) FROM pg_stat_activity \
                   WHERE datname = current_database() AND wait_event = 'advisory'";
    ask(&holder, lock).await;

    tokio::select! {
        _ = ask(&client, lock) => panic!("it got the lock"),
        () = wait_until("it waits", async || ask(&holder, waiting).await == "1") => {}
    }

    wait_until("it ends", async || ask(&holder, waiting).await == "0").await;
}

#[tokio::test]
async fn nobody_inherits_a_transaction_that_was_given_up_on() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let client = single_connection(proxy.url()).await;
    let trap = proxy.withhold_answer_to("never answered");
    let stuck = async {
        let mut connection = client.connection().await.unwrap();
        let transaction = connection.transaction().await.unwrap();
        transaction.batch_execute("SELECT 'never answered'").await
    };
    tokio::select! {
        _ = stuck => panic!("it was answered"),
        () = trap.sprung() => {}
    }

    let connection = within("a connection", client.connection()).await.unwrap();
    within("BEGIN", connection.begin()).await.unwrap();
    connection
        .batch("CREATE TABLE unfinished ()")
        .await
        .unwrap();
    drop(connection);

    assert_eq!(
        ask(&client, "to_regclass('unfinished') IS NULL").await,
        "true"
    );
}

#[tokio::test]
async fn a_terminated_session_gives_a_transient_error_and_is_replaced() {
    let scratch = Scratch::new().await;
    let client = single_connection(scratch.url()).await;

    let terminate = "SELECT pg_terminate_backend(pg_backend_pid())";
    let error = client
        .connection()
        .await
        .unwrap()
        .batch(terminate)
        .await
        .unwrap_err();

    assert!(error.is_transient(), "{error:?}");
    assert_eq!(ask(&client, "1").await, "1");
}

#[tokio::test]
async fn a_listening_session_gets_notifications_until_its_connection_ends() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let client = Client::connect(proxy.url()).await.unwrap();
    let (session, mut notifications) = client.pool().connector().listen().await.unwrap();
    session.batch("LISTEN bell").await.unwrap();

    ask(&client, "pg_notify('bell', 'ding')").await;
    assert_eq!(
        within("a notification", notifications.recv())
            .await
            .unwrap()
            .payload(),
        "ding"
    );

    proxy.cut();
    assert!(within("the end", notifications.recv()).await.is_none());
}

#[tokio::test]
async fn behind_pgbouncer_statements_run_at_read_committed_and_leave_no_setting_behind() {
    let scratch = Scratch::new().await;
    let serializable = format!(
        "ALTER DATABASE {} SET default_transaction_isolation = serializable",
        scratch.name()
    );
    scratch
        .connect()
        .await
        .batch_execute(&serializable)
        .await
        .unwrap();
    let pooler = Pooler::to(scratch.url()).await;
    let client = Client::connect(pooler.url()).await.unwrap();
    let isolation = "current_setting('transaction_isolation')";

    client.migrate().await.unwrap();
    let answers = futures_util::future::join_all((0..20).map(|_| ask(&client, isolation))).await;
    let error = client
        .connection()
        .await
        .unwrap()
        .batch("SELECT 1 / 0")
        .await
        .unwrap_err();

    let connection = client.connection().await.unwrap();
    connection.begin().await.unwrap();
    connection.batch("CREATE TABLE undone ()").await.unwrap();
    connection.rollback().await.unwrap();

    assert_eq!(ask(&client, "to_regclass('undone') IS NULL").await, "true");
    assert_eq!(answers, ["read committed"; 20]);
    assert_eq!(error.sqlstate(), Some("22012"));
    assert_eq!(
        ask(&client, "SELECT count(*) FROM pg_prepared_statements").await,
        "0"
    );
    let application = pgrondo_harness::connect(pooler.url()).await;
    let theirs = application
        .query_typed_one(&format!("SELECT {isolation}"), &[])
        .await
        .unwrap();
    assert_eq!(theirs.get::<_, &str>(0), "serializable");
}

#[tokio::test]
async fn an_enqueue_stays_prepared_on_a_direct_connection_and_never_behind_pgbouncer() {
    let scratch = Scratch::new().await;
    let pooler = Pooler::to(scratch.url()).await;
    for (url, prepared) in [(scratch.url(), "1"), (pooler.url(), "0")] {
        let client = single_connection(url).await;
        for _ in 0..2 {
            // A migration replaces the function under the statement.
            client.migrate().await.unwrap();
            let job = NewJob::new("greet", &serde_json::json!({}));
            job.enqueue(&client).await.unwrap();
        }
        let count = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%enqueue(%'";
        assert_eq!(ask(&client, count).await, prepared);
    }
}
