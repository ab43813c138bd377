use std::os::unix::fs::PermissionsExt;

use pgrondo::db::{Config, Connector, Session};
use pgrondo::{Client, Error, ErrorKind, Schema};
use pgrondo_harness::{OwnServer, Scratch, test_server, wait_until, within};
use tempfile::TempDir;

use crate::pool::{ask, text};

/// Connects with exactly these environment variables.
pub async fn open(string: &str, variables: &[(&str, &str)]) -> Result<Session, Error> {
    let look_up = |name: &str| {
        variables
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.to_owned())
    };
    let connector = Connector::new(Config::parse_with(string, &look_up)?, Schema::default());
    within("a connection or an error", connector.connect()).await
}

#[track_caller]
pub fn assert_says(outcome: Result<impl std::fmt::Debug, Error>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)),
        "{error:?}"
    );
}

const PASSWORD: &str = r"p@ss: \w'd/?%";

/// A server on which the user `app` needs [`PASSWORD`].
async fn server_with_password(builder: pgrondo_harness::devdb::Builder) -> OwnServer {
    let rules = "host all postgres all trust\nhost all app all scram-sha-256\nlocal all app scram-sha-256\n";
    let server = OwnServer::start(builder.file("pg_hba.conf", rules)).await;
    server
        .connect()
        .await
        .batch_execute(&format!("CREATE USER app PASSWORD $${PASSWORD}$$"))
        .await
        .unwrap();
    server
}

#[tokio::test]
async fn a_password_comes_from_the_string_the_service_the_variable_or_the_file_in_that_order() {
    let server = server_with_password(test_server()).await;
    let port = server.port();
    let home = TempDir::new().unwrap();
    let in_home = ("HOME", home.path().to_str().unwrap());
    let bare = format!("postgres://app@127.0.0.1:{port}/postgres");
    assert_says(
        open(&bare, &[in_home]).await,
        ErrorKind::Authentication,
        &["wants a password", ".pgpass"],
    );

    let passfile = home.path().join(".pgpass");
    let escaped = PASSWORD.replace('\\', r"\\").replace(':', r"\:");
    let lines = format!(
        "#*:*:*:*:no\r\n*:1:*:*:no\r\n*:*:*:other:no\r\n127.0.0.1:{port}:*:app:{escaped}\r\n*:*:*:*:no\r\n"
    );
    std::fs::write(&passfile, lines).unwrap();
    std::fs::set_permissions(&passfile, PermissionsExt::from_mode(0o644)).unwrap();
    assert_says(
        open(&bare, &[in_home]).await,
        ErrorKind::Authentication,
        &["wants a password"],
    );
    std::fs::set_permissions(&passfile, PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(
        text(&open(&bare, &[in_home]).await.unwrap(), "current_user").await,
        "app"
    );

    let wrong = [in_home, ("PGPASSWORD", "hunter2")];
    let error = open(&bare, &wrong).await.unwrap_err();
    assert_eq!(
        (error.sqlstate(), error.is_transient()),
        (Some("28P01"), false)
    );
    assert!(
        error
            .to_string()
            .contains("check the user and the password")
            && !format!("{error:?}").contains("hunter2")
    );

    let services = format!(
        "[other]\nport=1\n\n[jobs]\n# ours\nhost=127.0.0.1\nport={port}\nuser=app\npassword={PASSWORD}\n"
    );
    std::fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    open("service=jobs dbname=postgres", &wrong).await.unwrap();
    let overridden = open("service=jobs dbname=postgres password=no", &wrong).await;
    assert_says(
        overridden,
        ErrorKind::Authentication,
        &["password authentication failed"],
    );
    assert_says(
        open("service=job", &wrong).await,
        ErrorKind::InvalidInput,
        &["\"job\" is not defined"],
    );

    let encoded = format!("postgresql://app:p@ss:%20%5Cw'd%2F?%25@127.0.0.1:{port}/postgres");
    open(&encoded, &wrong).await.unwrap();
    let quoted = format!(
        r"host=127.0.0.1 port = {port} user=app dbname=postgres password='p@ss: \\w\'d/?%'"
    );
    open(&quoted, &wrong).await.unwrap();
}

#[tokio::test]
async fn a_unix_socket_is_named_in_any_of_libpqs_ways_and_needs_no_tls() {
    let dir = TempDir::new_in("/tmp").unwrap();
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let dir = dir.path().to_str().unwrap();
    let server = server_with_password(test_server().setting("unix_socket_directories", dir)).await;
    let port = server.port().to_string();
    let variables = [
        ("PGPORT", &*port),
        ("PGUSER", "app"),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", "postgres"),
    ];

    for string in [
        format!("postgres://{}/postgres", dir.replace('/', "%2F")),
        format!("postgres:///?host={dir}&sslmode=verify-full"),
        format!("host={dir}"),
    ] {
        let session = open(&string, &variables).await.unwrap();
        assert_eq!(
            text(&session, "inet_client_addr() IS NULL").await,
            "true",
            "{string}"
        );
    }
    open("", &[&variables[..], &[("PGHOST", dir)]].concat())
        .await
        .unwrap();
}

#[tokio::test]
async fn among_several_hosts_the_wanted_kind_is_found_and_found_again_after_a_failover() {
    let primary = OwnServer::new().await;
    let standby = primary.standby().await;
    let down = primary.proxy();
    down.refuse();
    let url = |ports: &[u16], wanted: &str| {
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        format!(
            "postgres://postgres@{}/postgres?sslmode=disable&target_session_attrs={wanted}",
            hosts.join(",")
        )
    };
    let (p, s) = (primary.port(), standby.port());
    for (ports, wanted, expected) in [
        (&[down.port(), s, p][..], "any", s),
        (&[s, p], "read-write", p),
        (&[s, p], "primary", p),
        (&[s, p], "", p),
        (&[s], "", s),
        (&[p, s], "read-only", s),
        (&[p, s], "standby", s),
        (&[p, s], "prefer-standby", s),
        (&[p], "prefer-standby", p),
    ] {
        let session = open(&url(ports, wanted), &[]).await.unwrap();
        assert_eq!(
            text(&session, "inet_server_port()").await,
            expected.to_string(),
            "{wanted}"
        );
    }
    let words = [
        &format!(":{}", down.port()),
        &*format!(":{s}: the server is read-only"),
    ];
    assert_says(
        open(&url(&[down.port(), s], "read-write"), &[]).await,
        ErrorKind::Unavailable,
        &words,
    );

    let client = Client::connect(&url(&[p, s], "")).await.unwrap();
    drop((
        client.connection().await.unwrap(),
        client.connection().await.unwrap(),
    ));
    let admin = primary.connect().await;
    admin
        .batch_execute("ALTER SYSTEM SET default_transaction_read_only = on")
        .await
        .unwrap();
    admin
        .batch_execute("SELECT pg_reload_conf()")
        .await
        .unwrap();
    standby.promote().await;
    wait_until("read-only", async || {
        ask(&client, "current_setting('transaction_read_only')").await == "on"
    })
    .await;

    let write = async || {
        client
            .connection()
            .await
            .unwrap()
            .batch("CREATE TABLE t ()")
            .await
    };
    assert!(write().await.unwrap_err().is_transient());
    write().await.unwrap();
    assert_eq!(ask(&client, "inet_server_port()").await, s.to_string());
}

#[tokio::test]
async fn a_server_that_accepts_and_then_stays_silent_times_out() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    proxy.stall();

    let outcome = open(&format!("{}&connect_timeout=1", proxy.url()), &[]).await;

    assert_says(
        outcome,
        ErrorKind::Unavailable,
        &["no answer within 1s", "check the host and the port"],
    );
}

#[tokio::test]
async fn a_missing_database_is_named_and_not_transient() {
    let scratch = Scratch::new().await;

    let error = Client::connect(&scratch.url().replace(scratch.name(), "no_such_db"))
        .await
        .unwrap_err();

    assert!(!error.is_transient());
    assert_says(
        Err::<(), _>(error),
        ErrorKind::Database,
        &["\"no_such_db\" does not exist", "createdb"],
    );
}

#[tokio::test]
async fn a_lazy_client_works_once_its_server_is_back() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    proxy.refuse();
    let client = Client::builder().url(proxy.url()).build().unwrap();
    let port = proxy.port().to_string();
    assert_says(
        client.connection().await,
        ErrorKind::Unavailable,
        &["could not connect to 127.0.0.1", &port],
    );

    proxy.resume();

    assert_eq!(ask(&client, "1").await, "1");
}
