use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use axum::extract::Path as UrlPath;
use nix::sys::signal::Signal;
use pgrondo_harness::devdb::{Installation, install_command};
use pgrondo_harness::{connect, wait_until, within};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::program::{Finished, Sandbox, finish, run, signal};

struct Dev {
    child: Child,
    url: String,
}

impl Dev {
    async fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut url = String::new();
        let mut stdout = BufReader::new(child.stdout.as_mut().unwrap());
        within("the URL", stdout.read_line(&mut url)).await.unwrap();
        assert!(url.starts_with("postgres://"), "{url} {:#?}", {
            signal(&child, Signal::SIGKILL);
            finish(child).await
        });
        Self {
            child,
            url: url.trim().to_owned(),
        }
    }

    fn address(&self) -> String {
        self.url.split(['@', '/']).nth(3).unwrap().to_owned()
    }

    async fn stop(self, with: Signal) -> Finished {
        signal(&self.child, with);
        finish(self.child).await
    }
}

/// A sandbox that the server's user can enter, so that the data goes away with it.
fn open_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::set_permissions(sandbox.path(), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox
}

#[tokio::test]
async fn dev_is_found_by_other_commands_and_keeps_its_data_and_url_between_runs() {
    // Under root this directory is closed to the server's user, as /root is.
    let sandbox = Sandbox::new();
    std::fs::set_permissions(sandbox.path(), PermissionsExt::from_mode(0o700)).unwrap();
    let first = Dev::start(&mut sandbox.command(&["dev", "--schema", "mine"])).await;
    let (url, address) = (first.url.clone(), first.address());
    connect(&url)
        .await
        .batch_execute("CREATE TABLE kept AS SELECT 7 AS n")
        .await
        .unwrap();

    let elsewhere = Sandbox::new();
    let found = run(sandbox.command(&["migrate"]).current_dir(elsewhere.path()))
        .await
        .ok();
    assert!(found.contains("The schema mine is up to date"), "{found}");
    let without_password = format!("postgres://postgres@{address}/postgres");
    sandbox
        .run(&["migrate", "--database-url", &without_password])
        .await
        .fails(1, "wants a password");
    sandbox
        .run(&["dev"])
        .await
        .fails(1, "`pgrondo dev` is already running");

    let stopped = first.stop(Signal::SIGINT).await;
    assert!(
        !stopped
            .stderr
            .contains(url.split([':', '@']).nth(2).unwrap()),
        "the password was logged"
    );
    stopped.ok();
    assert!(TcpStream::connect(&address).is_err());
    sandbox
        .run(&["migrate"])
        .await
        .fails(2, "no database is given");

    let second = Dev::start(&mut sandbox.command(&["dev"])).await;
    assert_eq!(second.url, url);
    assert_eq!(
        connect(&url)
            .await
            .query_one("TABLE kept", &[])
            .await
            .unwrap()
            .get::<_, i32>(0),
        7
    );
    second.stop(Signal::SIGTERM).await.ok();
    let log = std::fs::read_to_string(sandbox.path().join(".pgrondo/postgres.log")).unwrap();
    assert_eq!(
        log.matches("database system is shut down").count(),
        2,
        "{log}"
    );
    std::fs::remove_dir_all(
        sandbox
            .path()
            .join(".pgrondo/postgres")
            .canonicalize()
            .unwrap(),
    )
    .unwrap();
}

#[tokio::test]
async fn a_killed_dev_takes_its_server_with_it() {
    let sandbox = open_sandbox();
    let dev =
        Dev::start(&mut sandbox.command(&["dev", "--dir", "here", "--set", "work_mem=7MB"])).await;
    let work_mem = connect(&dev.url)
        .await
        .query_one("SHOW work_mem", &[])
        .await
        .unwrap();
    assert_eq!(work_mem.get::<_, &str>(0), "7MB");

    dev.stop(Signal::SIGKILL).await;

    let pid_file = sandbox.path().join("here/postgres/data/postmaster.pid");
    assert!(pid_file.with_file_name("PG_VERSION").exists());
    wait_until("the server stops", async || !pid_file.exists()).await;
    sandbox
        .run(&["migrate"])
        .await
        .fails(2, "no database is given");
}

#[tokio::test]
async fn dev_names_a_taken_port_and_a_wrong_installation() {
    let sandbox = open_sandbox();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();

    run(sandbox
        .command(&["dev"])
        .env("PGRONDO_PG_BIN", sandbox.path()))
    .await
    .fails(1, "PGRONDO_PG_BIN");
    sandbox
        .run(&["dev", "--port", &port])
        .await
        .fails(1, &format!("port {port} is taken"));
}

/// Packs a release whose programs hand over to the local installation.
fn pack_release(dir: &Path) -> Vec<u8> {
    let local = Installation::find(None).unwrap();
    let bin = dir.join("release/bin");
    std::fs::create_dir_all(&bin).unwrap();
    for name in ["postgres", "initdb", "pg_ctl"] {
        let script = format!(
            "#!/bin/sh\nexec '{}' \"$@\"\n",
            local.program(name).display()
        );
        std::fs::write(bin.join(name), script).unwrap();
        std::fs::set_permissions(bin.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut tar = std::process::Command::new("tar");
    tar.args(["-czf", "-", "release"])
        .current_dir(dir)
        .output()
        .unwrap()
        .stdout
}

/// Serves an archive under every release's name, with the checksum of `summed`.
async fn mirror(archive: Vec<u8>, summed: &[u8]) -> String {
    use sha2::Digest;
    let sum: String = sha2::Sha256::digest(summed)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let answer = async move |UrlPath((_version, file)): UrlPath<(String, String)>| match file
        .strip_suffix(".sha256")
    {
        Some(name) => format!("{sum}  {name}\n").into_bytes(),
        None => archive,
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/{version}/{file}", axum::routing::get(answer));
    let moved = async || axum::response::Redirect::to("/elsewhere/archive");
    let routes = routes.route("/moved/{version}/{file}", axum::routing::get(moved));
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

#[tokio::test]
async fn a_download_is_checked_and_then_kept() {
    let sandbox = open_sandbox();
    let cache = sandbox.path().join("cache");
    let archive = pack_release(sandbox.path());
    let dev_from = |mirror: &str| {
        let mut command = sandbox.command(&["dev", "--download"]);
        command
            .env("PGRONDO_PG_MIRROR", mirror)
            .env("PGRONDO_PG_CACHE", &cache)
            .env("PATH", "")
            .env("no_proxy", "127.0.0.1");
        command
    };
    let good = mirror(archive.clone(), &archive).await;
    let cut_short = mirror(archive[..100].to_vec(), &archive).await;
    let empty = format!("{good}/nothing/here");

    run(&mut dev_from(&empty))
        .await
        .fails(1, &install_command());
    run(&mut dev_from(&cut_short))
        .await
        .fails(1, "does not match its published checksum");
    let moved = format!("{good}/moved");
    run(&mut dev_from(&moved)).await.fails(1, "without TLS");
    let local = format!("file://{}", sandbox.path().display());
    run(&mut dev_from(&local)).await.fails(1, "No such file");
    assert_eq!(cache.read_dir().unwrap().count(), 0);

    let fetched = Dev::start(&mut dev_from(&good))
        .await
        .stop(Signal::SIGINT)
        .await;
    assert!(
        fetched.stderr.contains("matches its checksum"),
        "{fetched:#?}"
    );
    let from_cache = Dev::start(&mut dev_from(&empty)).await;
    connect(&from_cache.url)
        .await
        .batch_execute("SELECT")
        .await
        .unwrap();
    from_cache.stop(Signal::SIGINT).await.ok();
}
