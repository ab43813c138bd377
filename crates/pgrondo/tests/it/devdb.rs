//! The private server and the proxy, on which the other tests' conclusions rest.

use std::net::TcpListener;

use pgrondo_harness::devdb::{Builder, Error};
use pgrondo_harness::{OwnServer, Scratch, connect, wait_until};

async fn count(db: &tokio_postgres::Client, table: &str) -> i64 {
    db.query_one(&format!("SELECT count(*) FROM {table}"), &[])
        .await
        .unwrap()
        .get(0)
}

#[tokio::test]
async fn a_crashed_server_recovers_its_commits_on_the_same_port() {
    let server = OwnServer::new().await;
    let before = server.connect().await;
    before
        .batch_execute("CREATE TABLE kept AS SELECT 1")
        .await
        .unwrap();

    server.crash().await;
    assert!(before.batch_execute("SELECT").await.is_err());
    server.restart().await;

    assert_eq!(count(&server.connect().await, "kept").await, 1);
    assert!(server.log().contains("automatic recovery in progress"));
}

#[test]
fn a_temporary_server_leaves_no_files_and_frees_its_port() {
    let server = Builder::temporary().start().unwrap();
    let (data, port) = (server.data_dir().to_owned(), server.port());
    assert!(matches!(
        Builder::temporary().port(port).start(),
        Err(Error::PortTaken(_))
    ));

    drop(server);

    assert!(!data.exists());
    TcpListener::bind(("127.0.0.1", port)).unwrap();
}

#[test]
fn a_server_that_cannot_start_quotes_its_log() {
    let error = Builder::temporary()
        .setting("no_such_setting", "it's")
        .start()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains(r#"unrecognized configuration parameter "no_such_setting""#),
        "{error}"
    );
}

#[tokio::test]
async fn a_statement_whose_answer_is_dropped_has_committed() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let db = connect(proxy.url()).await;
    let trap = proxy.drop_answer_to("INSERT");
    db.batch_execute("CREATE TABLE t (n int)").await.unwrap();

    assert!(db.batch_execute("INSERT INTO t VALUES (1)").await.is_err());

    trap.sprung().await;
    assert_eq!(count(&connect(proxy.url()).await, "t").await, 1);
}

#[tokio::test]
async fn a_half_closed_link_keeps_its_session_until_it_is_cut() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    let (chosen, other) = (connect(proxy.url()).await, connect(proxy.url()).await);
    chosen
        .batch_execute("SELECT pg_advisory_lock(1)")
        .await
        .unwrap();
    let link = proxy.links_that_sent("pg_advisory_lock(").remove(0);
    let lock_is_free = async || {
        other
            .query_one("SELECT pg_try_advisory_lock(1)", &[])
            .await
            .unwrap()
            .get::<_, bool>(0)
    };

    link.half_close();
    wait_until("the client sees the end", async || chosen.is_closed()).await;
    assert!(!lock_is_free().await);

    link.cut();
    wait_until("the session ends", lock_is_free).await;
}

#[test]
fn a_build_that_lacks_a_library_says_what_to_install() {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::TempDir::new().unwrap();
    // The loader's own words, from a program that is linked to a library that it cannot find.
    let build = "echo 'int main() { return 0; }' > main.c
                 cc -shared -fPIC main.c -o libgone.so.2 -Wl,-soname,libgone.so.2
                 cc main.c -Wl,--no-as-needed ./libgone.so.2 -o postgres
                 touch initdb pg_ctl";
    let mut shell = std::process::Command::new("sh");
    let built = shell.args(["-ec", build]).current_dir(&dir);
    assert!(built.status().unwrap().success());
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();

    let error = pgrondo_harness::devdb::Installation::at(&dir)
        .unwrap_err()
        .to_string();

    assert!(error.contains("needs libgone.so.2"), "{error}");
    assert!(
        error.contains(&pgrondo_harness::devdb::install_command()),
        "{error}"
    );
}
