use pgrondo::{Client, ErrorKind, Schema};
use pgrondo_harness::{Scratch, wait_for, wait_until, within};

use crate::connecting::assert_says;
use crate::pool::ask;

const WAITING_FOR_A_LOCK: &str = "SELECT query_start::text FROM pg_stat_activity \
    WHERE datname = current_database() AND wait_event_type = 'Lock'";

async fn client_in(scratch: &Scratch, schema: &str) -> Client {
    Client::builder()
        .url(scratch.url())
        .schema(schema)
        .connect()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_schema_is_missing_until_it_is_migrated_and_a_second_migration_keeps_its_jobs() {
    let scratch = Scratch::new().await;
    let client = client_in(&scratch, "pgrondo").await;
    let advice = ["not installed", "run `pgrondo migrate`"];
    assert_says(
        client.check_schema().await,
        ErrorKind::SchemaMissing,
        &advice,
    );
    let enqueue = client
        .connection()
        .await
        .unwrap()
        .batch("SELECT pgrondo.enqueue('greet')")
        .await;
    assert_says(enqueue, ErrorKind::SchemaMissing, &advice);

    let first = client.migrate().await.unwrap();
    ask(&client, "pgrondo.enqueue('greet')").await;
    let second = client.migrate().await.unwrap();

    let latest = Schema::latest_version();
    assert_eq!(
        [(first.from, first.to), (second.from, second.to)],
        [(None, latest), (Some(latest), latest)]
    );
    assert_eq!(client.check_schema().await.unwrap(), latest);
    assert_eq!(ask(&client, "SELECT count(*) FROM pgrondo.jobs").await, "1");
}

#[tokio::test]
async fn migrations_take_turns_even_where_the_default_isolation_is_serializable() {
    let scratch = Scratch::new().await;
    let (mut first, watcher) = (scratch.connect().await, scratch.connect().await);
    let serializable = format!(
        "ALTER DATABASE {} SET default_transaction_isolation = serializable",
        scratch.name()
    );
    watcher.batch_execute(&serializable).await.unwrap();
    let unfinished = first.transaction().await.unwrap();
    unfinished
        .batch_execute(&Schema::default().migration_sql())
        .await
        .unwrap();

    let client = client_in(&scratch, "pgrondo").await;
    let others =
        [client.clone(), client].map(|client| tokio::spawn(async move { client.migrate().await }));
    wait_until("both wait", async || {
        watcher.query(WAITING_FOR_A_LOCK, &[]).await.unwrap().len() == 2
    })
    .await;
    unfinished.commit().await.unwrap();

    for other in others {
        within("a migration", other).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_migration_that_meets_a_lock_steps_back_and_tries_again() {
    let scratch = Scratch::new().await;
    let client = client_in(&scratch, "pgrondo").await;
    client.migrate().await.unwrap();
    let (reader, watcher) = (scratch.connect().await, scratch.connect().await);
    reader
        .batch_execute("BEGIN; SELECT FROM pgrondo.jobs")
        .await
        .unwrap();

    let migration = tokio::spawn(async move { client.migrate().await });
    let attempt = async || {
        Some(
            watcher
                .query_opt(WAITING_FOR_A_LOCK, &[])
                .await
                .unwrap()?
                .get::<_, String>(0),
        )
    };
    let first = wait_for("a first attempt", attempt).await;
    wait_until("a second attempt", async || {
        attempt().await.is_some_and(|later| later != first)
    })
    .await;
    reader.batch_execute("COMMIT").await.unwrap();

    within("the migration", migration).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_newer_schema_is_never_downgraded_and_is_refused_once_it_drops_this_client() {
    let scratch = Scratch::new().await;
    let client = client_in(&scratch, "pgrondo").await;
    client.migrate().await.unwrap();
    let (ours, next) = (Schema::latest_version(), Schema::latest_version() + 1);
    let db = scratch.connect().await;
    let upgrade = format!(
        "INSERT INTO pgrondo.version VALUES ({next}, {ours}); ALTER VIEW pgrondo.jobs RENAME TO newer"
    );
    db.batch_execute(&upgrade).await.unwrap();

    assert_eq!(client.migrate().await.unwrap().to, next);
    assert_eq!(client.check_schema().await.unwrap(), next);
    assert_eq!(
        ask(&client, "to_regclass('pgrondo.jobs') IS NULL").await,
        "true"
    );

    db.batch_execute("UPDATE pgrondo.version SET oldest_client = version")
        .await
        .unwrap();
    assert_says(
        client.check_schema().await,
        ErrorKind::SchemaTooNew,
        &["too new", "upgrade pgrondo"],
    );
    assert_says(
        client.migrate().await,
        ErrorKind::SchemaTooNew,
        &["too new"],
    );

    db.batch_execute("UPDATE pgrondo.version SET oldest_client = 0, version = 0 WHERE version = 1; DELETE FROM pgrondo.version WHERE version > 0").await.unwrap();
    assert_says(
        client.check_schema().await,
        ErrorKind::SchemaTooOld,
        &["version 0", "run `pgrondo migrate`"],
    );
}

#[tokio::test]
async fn schemas_with_odd_names_work_side_by_side() {
    let scratch = Scratch::new().await;
    for name in ["user", "My \"Jobs\"; --pgrondo.é{version}", &"x".repeat(63)] {
        let client = client_in(&scratch, name).await;
        assert_says(
            client.check_schema().await,
            ErrorKind::SchemaMissing,
            &[&format!("--schema '{name}'")],
        );
        // A database has one pgmq schema, so the oddest name gets it.
        if name.contains('"') {
            client.migrate_with_pgmq().await.unwrap();
        } else {
            client.migrate().await.unwrap();
        }

        let id = ask(&client, "pgrondo.enqueue('greet')").await;

        assert_eq!(
            ask(&client, &format!("SELECT state FROM pgrondo.job({id})")).await,
            "ready"
        );
        assert_eq!(ask(&client, "SELECT count(*) FROM pgrondo.jobs").await, "1");
        assert_eq!(
            ask(&client, "to_regnamespace('pgrondo') IS NULL").await,
            "true"
        );
    }
}

#[test]
fn names_that_could_break_out_of_sql_or_be_cut_short_are_refused() {
    for name in [
        "",
        "it's",
        "a$$b",
        "100%",
        r"a\b",
        "a\nb",
        "pg_jobs",
        &"é".repeat(32),
    ] {
        assert_says(
            Schema::new(name),
            ErrorKind::InvalidInput,
            &["cannot be the schema's name"],
        );
    }
}

#[tokio::test]
async fn a_role_with_no_right_on_the_database_can_install_into_a_schema_made_for_it() {
    let scratch = Scratch::new().await;
    let (admin, role) = (scratch.connect().await, scratch.name());
    admin
        .batch_execute(&format!("CREATE ROLE {role}"))
        .await
        .unwrap();
    let joint = if scratch.url().contains('?') {
        '&'
    } else {
        '?'
    };
    let client = Client::connect(&format!("{}{joint}options=-c%20role={role}", scratch.url()))
        .await
        .unwrap();
    assert_says(
        client.migrate().await,
        ErrorKind::Database,
        &["permission denied", "an empty schema"],
    );

    admin
        .batch_execute(&format!("CREATE SCHEMA pgrondo AUTHORIZATION {role}"))
        .await
        .unwrap();
    client.migrate().await.unwrap();

    ask(&client, "pgrondo.enqueue('greet')").await;
    admin
        .batch_execute(&format!("DROP OWNED BY {role} CASCADE; DROP ROLE {role}"))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_failed_migration_names_its_file_and_leaves_nothing_behind() {
    let scratch = Scratch::new().await;
    let in_the_way = "CREATE SCHEMA pgrondo; CREATE TABLE pgrondo.ready ()";
    scratch
        .connect()
        .await
        .batch_execute(in_the_way)
        .await
        .unwrap();
    let client = client_in(&scratch, "pgrondo").await;

    assert_says(
        client.migrate().await,
        ErrorKind::Database,
        &["the migration failed in ", ".sql", "\"ready\""],
    );

    assert_eq!(
        ask(
            &client,
            "SELECT count(*) FROM pg_tables WHERE schemaname = 'pgrondo'"
        )
        .await,
        "1"
    );
}

#[tokio::test]
async fn the_script_leaves_the_settings_of_a_migration_tools_transaction_alone() {
    let scratch = Scratch::new().await;
    let tool = scratch.connect().await;
    tool.batch_execute("BEGIN; SET LOCAL search_path = app; SET LOCAL lock_timeout = '7s'")
        .await
        .unwrap();

    tool.batch_execute(&Schema::default().migration_sql())
        .await
        .unwrap();

    let settings =
        "SELECT current_setting('search_path') || ' ' || current_setting('lock_timeout')";
    assert_eq!(
        tool.query_one(settings, &[])
            .await
            .unwrap()
            .get::<_, &str>(0),
        "app 7s"
    );
}
