use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use pgrondo_harness::{connect, wait_for, wait_until};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{PATH, Site, all_die, exits, is_alive, stop};
use crate::program::signal;

const POOL: &str = "[pools.main]\ncommand = ['python3', 'child.py']\n";

#[tokio::test]
async fn a_pool_grows_with_its_backlog_shrinks_to_nothing_and_wakes_again() {
    let site = Site::new().await;
    let supervisor = site.python("--min-children 0 --max-children 5 --idle-timeout 100ms");
    let children = "SELECT jsonb_array_length(info #> '{pools,0,children}') FROM pgrondo.workers";
    site.sees("SELECT count(*) FROM pgrondo.workers", "1").await;
    assert_eq!(site.read("children"), "");
    let ids = site.enqueue_many("hold", 8).await;
    let pids = site.lines("holding", 5).await;
    assert_eq!(pids.iter().collect::<HashSet<_>>().len(), 5);
    site.sees(
        &format!("SELECT progress->>'message' FROM pgrondo.job({})", ids[0]),
        "half",
    )
    .await;
    site.sees(children, "5").await;
    assert_eq!(site.lines("holding", 5).await.len(), 5);
    site.write("go", "");
    site.ends(ids[7], "completed", 1).await;
    all_die(&site.lines("children", 5).await).await;
    site.ends(site.enqueue("pid", "{}", "{}").await, "completed", 1)
        .await;
    stop(supervisor).await;
}

#[tokio::test]
async fn a_child_is_recycled_after_its_jobs_its_age_or_its_memory() {
    let site = Site::new().await;
    site.enqueue_many("pid", 20).await;
    exits(site.python("-c 1 --max-jobs 4 --until-empty")).await;
    // A child and its successor overlap, so the jobs may run out before either has had its four.
    let shares = "SELECT ARRAY[max(n), sum(n)] \
        FROM (SELECT count(result) n FROM pgrondo.jobs GROUP BY result->'pid') _";
    assert_eq!(site.value(shares).await, "{4,20}");
    for (flags, kind) in [
        ("-c 1 --max-age 200ms", "pid"),
        ("-c 1 --max-memory 100MB", "bloat"),
    ] {
        let supervisor = site.python(flags);
        let old = site
            .ends(site.enqueue(kind, "{}", "{}").await, "completed", 1)
            .await
            .pid();
        all_die(&[old]).await;
        site.ends(site.enqueue("pid", "{}", "{}").await, "completed", 1)
            .await;
        let log = site.whole_log(stop(supervisor).await);
        assert!(!log.contains("a child exited"));
    }
}

#[tokio::test]
async fn sighup_applies_the_file_and_a_bad_file_or_a_broken_child_changes_nothing() {
    let site = Site::new().await;
    let schedule = |name| format!("[schedules.{name}]\nspec = '0 0 1 1 *'\nkind = 'pid'\n");
    let version = async |queue| {
        let id = site.enqueue_on(queue, "pid", "{}", "{}").await;
        site.ends(id, "completed", 1).await.json()["version"].clone()
    };
    let schedules = "SELECT string_agg(name, ' ') FROM pgrondo.schedules";
    site.write(
        "pgrondo.toml",
        &format!(
            "{POOL}min_children = 2\nmax_children = 2\nenv.VERSION = '1'\n{}",
            schedule("old")
        ),
    );
    let supervisor = site.start("", &[]);
    let old = site.lines("children", 2).await;
    site.logs_times(2, "is ready").await;
    site.sees(schedules, "old").await;

    site.write("pgrondo.toml", &format!("{POOL}max_childs = 3"));
    signal(&supervisor, Signal::SIGHUP);
    site.logs("not reloaded: pgrondo.toml:3: unknown key").await;
    site.write(
        "pgrondo.toml",
        "[pools.main]\ncommand = 'exit 7'\nmin_children = 2",
    );
    signal(&supervisor, Signal::SIGHUP);
    site.logs("exited with status 7 before it said hello").await;
    assert_eq!(version("default").await, "1");
    assert!(old.iter().all(|pid| is_alive(pid)));

    let extra = "[pools.extra]\ncommand = 'python3 child.py'\nqueues = ['x']\nenv.VERSION = '3'\n";
    site.write(
        "pgrondo.toml",
        &format!("{POOL}env.VERSION = '2'\n{extra}{}", schedule("new")),
    );
    signal(&supervisor, Signal::SIGHUP);
    all_die(&old).await;
    assert_eq!([version("default").await, version("x").await], ["2", "3"]);
    site.sees(schedules, "new").await;
    assert_eq!(
        site.value("SELECT count(*) FROM pgrondo.workers").await,
        "1"
    );
    stop(supervisor).await;
}

#[tokio::test]
async fn a_busy_child_that_is_scaled_down_finishes_its_job_through_a_shutdown() {
    let site = Site::new().await;
    site.write("pgrondo.toml", &format!("{POOL}max_children = 2"));
    let ids = site.enqueue_many("hold", 2).await;
    let supervisor = site.start("--grace 1h", &[]);
    let pids = site.lines("holding", 2).await;
    site.write(
        "pgrondo.toml",
        &format!("{POOL}max_children = 1\nkill_after = 0"),
    );
    signal(&supervisor, Signal::SIGHUP);
    site.lines("children", 3).await;
    signal(&supervisor, Signal::SIGTERM);
    site.logs("stopping once").await;
    site.write("go", "");
    exits(supervisor).await;
    for id in ids {
        assert!(pids.contains(&site.ends(id, "completed", 1).await.pid()));
    }
}

#[tokio::test]
async fn schedules_from_a_child_are_saved_and_upkeep_alone_fires_them() {
    let site = Site::new().await;
    let hello = r#"{"schedules": [{"name": "bad", "spec": "never", "kind": "k"}, {"name": 1},
        {"name": "tick", "spec": "* * * * * *", "kind": "k", "queue": "q", "args": {"a": 1}}]}"#;
    let supervisor = site.start("--no-upkeep", &["python3", "child.py", hello]);
    site.sees(
        "SELECT string_agg(name, ' ') FROM pgrondo.schedules",
        "tick",
    )
    .await;
    site.logs_times(2, "not saved").await;
    let log = site.whole_log(stop(supervisor).await);
    assert_eq!(log.matches("not saved").count(), 2);
    let fired = r#"SELECT count(*) > 0 FROM pgrondo.jobs WHERE queue = 'q' AND args = '{"a": 1}'"#;
    assert_eq!(site.value(fired).await, "false");
    let upkeep = site.start("--upkeep-only", &[]);
    site.sees(fired, "true").await;
    stop(upkeep).await;
}

#[tokio::test]
async fn a_child_that_dies_while_its_queue_is_paused_waits_for_the_resume() {
    let site = Site::new().await;
    site.value("SELECT pgrondo.pause('default')").await;
    let id = site.enqueue("pid", "{}", "{}").await;
    let script = r#"[ -e resumed ] && exec python3 child.py
        echo '{"type":"hello","protocol":1}' >&3; sleep 0.3"#;
    let supervisor = site.start(
        "-c 1 --lease 3s --retry-interval 1ms",
        &["sh", "-c", script],
    );
    let state = "SELECT info #>> '{pools,0,children,0,state}' FROM pgrondo.workers";
    site.sees(state, "waiting").await;
    site.write("resumed", "");
    site.value("SELECT pgrondo.resume('default')").await;
    site.ends(id, "completed", 1).await;
    stop(supervisor).await;
}

async fn get(address: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn children_wait_for_the_database_and_the_probes_say_so() {
    let site = Site::new().await;
    let proxy = site.scratch.proxy();
    proxy.refuse();
    let mut run = site.supervisor("--metrics 127.0.0.1:0", &["python3", "child.py"]);
    let supervisor = run.env("DATABASE_URL", proxy.url()).spawn().unwrap();
    let address = site
        .logs("serving default")
        .await
        .split("http://")
        .nth(1)
        .unwrap()
        .split('/')
        .next()
        .unwrap()
        .to_owned();
    let shows = async |path, text| {
        wait_until(text, async || get(&address, path).await.contains(text)).await
    };
    shows(
        "/metrics",
        r#"pgrondo_children{pool="default",state="waiting"} 1"#,
    )
    .await;
    assert!(get(&address, "/healthz").await.contains("200 OK"));
    assert!(get(&address, "/readyz").await.contains("503"));
    assert_eq!(site.read("children"), "");

    proxy.resume();
    shows("/readyz", "200 OK").await;
    site.ends(
        site.enqueue("crash", "{}", r#"{"max_attempts": 1}"#).await,
        "dead",
        1,
    )
    .await;
    shows(
        "/metrics",
        r#"pgrondo_child_restarts_total{pool="default",reason="crash"} 1"#,
    )
    .await;
    shows("/metrics", r#"outcome="crashed"} 1"#).await;
    stop(supervisor).await;
}

#[tokio::test]
async fn dev_runs_the_pools_and_restarts_them_when_their_source_changes() {
    let site = Site::new().await;
    // Under root, the server runs as another user.
    std::fs::set_permissions(site.path(), PermissionsExt::from_mode(0o755)).unwrap();
    site.write("pgrondo.toml", "[pools.main]\ncommand = ['sh', 'start.sh']");
    site.write("start.sh", "VERSION=1 exec python3 child.py");
    let log = std::fs::File::create(site.path().join("log")).unwrap();
    let mut dev = site
        .command(&["dev", "--listen", "0"])
        .env("PATH", &*PATH)
        .stderr(log)
        .spawn()
        .unwrap();
    let url = BufReader::new(dev.stdout.as_mut().unwrap())
        .lines()
        .next_line()
        .await;
    let db = connect(&url.unwrap().unwrap()).await;
    let version = async || -> String {
        let id: i64 = db
            .query_one("SELECT pgrondo.enqueue('pid')", &[])
            .await
            .unwrap()
            .get(0);
        let sql = "SELECT result->>'version' FROM pgrondo.job($1)";
        wait_for("a result", async || {
            db.query_one(sql, &[&id]).await.unwrap().get(0)
        })
        .await
    };
    assert_eq!(version().await, "1");
    let old = site.lines("children", 1).await;
    site.write("start.sh", "VERSION=22 exec python3 child.py");
    all_die(&old).await;
    assert_eq!(version().await, "22");
    stop(dev).await;
    assert!(
        !site
            .lines("children", 2)
            .await
            .iter()
            .any(|pid| is_alive(pid))
    );
}

#[tokio::test]
async fn a_back_off_gives_back_a_job_that_waits_for_its_child() {
    let site = Site::new().await;
    let supervisor = site.start(
        "--lease 1h --start-timeout 1h --min-children 0",
        &["sh", "-c", "echo > pids; sleep 600"],
    );
    site.sees("SELECT count(*) FROM pgrondo.workers", "1").await;
    let id = site.enqueue("pid", "{}", "{}").await;
    site.lines("pids", 1).await;
    let state = format!("SELECT state FROM pgrondo.job({id})");
    site.sees(&state, "running").await;
    // The request is repeated, since one that comes before the worker listens is not heard.
    let back_off = r#"SELECT pgrondo.back_off('default', '"1h"')"#;
    wait_until("the job to go back", async || {
        site.value(back_off).await;
        site.value(&state).await == "ready"
    })
    .await;
    stop(supervisor).await;
}
