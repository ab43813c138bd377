//! Each finding is caused, and then cleared by the fix that it gives.

use pgrondo_harness::{OwnServer, Pooler, Scratch, connect, test_server, wait_for, wait_until};
use serde_json::Value;

use crate::installation::Installation;
use crate::program::{Finished, Sandbox};

#[derive(Debug)]
struct Finding {
    level: String,
    detail: String,
    fix: String,
}

/// The first finding of a check that is not `ok`.
fn finding_in(run: &Finished, check: &str) -> Option<Finding> {
    let findings: Vec<Value> =
        serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let has_problem = findings.iter().any(|finding| finding["level"] == "problem");
    assert_eq!(run.status, Some(has_problem.into()), "{run:?}");
    let mut of_check = findings
        .iter()
        .filter(|finding| finding["check"] == check)
        .peekable();
    assert!(
        of_check.peek().is_some(),
        "{check} was not checked: {run:?}"
    );
    let found = of_check.find(|finding| finding["level"] != "ok")?;
    let [level, detail, fix] =
        ["level", "detail", "fix"].map(|key| found[key].as_str().unwrap().to_owned());
    Some(Finding { level, detail, fix })
}

async fn finding(db: &Installation, check: &str, flags: &str) -> Option<Finding> {
    finding_in(&db.run(&format!("doctor --json {flags}")).await, check)
}

impl Finding {
    #[track_caller]
    fn says(&self, level: &str, detail: &str) -> &Self {
        assert!(
            self.level == level && self.detail.contains(detail),
            "{self:?}"
        );
        self
    }

    /// The first command in backquotes.
    fn command(&self) -> &str {
        self.fix
            .split('`')
            .nth(1)
            .unwrap()
            .strip_prefix("pgrondo ")
            .unwrap()
    }

    fn statement(&self) -> &str {
        self.fix.split_once("run ").unwrap().1
    }
}

async fn durable_server() -> OwnServer {
    let durable = [
        "fsync",
        "full_page_writes",
        "synchronous_commit",
        "autovacuum",
    ];
    let builder = durable
        .into_iter()
        .fold(test_server(), |builder, name| builder.setting(name, "on"));
    OwnServer::start(builder.setting("max_prepared_transactions", 1)).await
}

#[tokio::test]
async fn what_a_whole_server_shares_is_examined() {
    let server = durable_server().await;
    let db = Installation::at(server.url()).await;
    let healthy = db.ok("doctor --strict").await;
    assert!(
        healthy.lines().count() == 15 && healthy.lines().all(|line| line.starts_with("ok ")),
        "{healthy}"
    );

    db.execute("SELECT pgrondo.enqueue('a')").await;
    db.execute(
        r#"SELECT pgrondo.finish(ARRAY[1::int8], ARRAY[id], ARRAY['{"outcome": "failed", "fatal": true}'::jsonb])
           FROM pgrondo.claim('default', gen_random_uuid(), 1, 10) WHERE id IS NOT NULL"#,
    )
    .await;
    db.ok("upkeep run").await;
    assert!(db.ok("doctor --strict").await.contains("1 dead job"));
    db.execute("SELECT pgrondo.change_jobs('discard', '{}')")
        .await;

    db.execute("ALTER ROLE CURRENT_USER SET synchronous_commit = off")
        .await;
    let found = finding(&db, "durability", "").await.unwrap();
    assert!(
        found
            .says("warning", "synchronous_commit is off")
            .fix
            .contains("ALTER ROLE")
    );
    db.run("doctor --strict")
        .await
        .fails(1, "0 problems and 1 warning");
    db.execute("ALTER ROLE CURRENT_USER RESET synchronous_commit")
        .await;

    db.execute("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'forgotten'")
        .await;
    let found = finding(&db, "snapshots", "--snapshot-age 0").await.unwrap();
    db.execute(
        found
            .says("warning", "'forgotten'")
            .statement()
            .split(" or ")
            .next()
            .unwrap(),
    )
    .await;

    let stuck = server.connect().await;
    stuck.batch_execute("LISTEN news").await.unwrap();
    stuck.batch_execute("BEGIN").await.unwrap();
    let pid: i32 = stuck
        .query_one("SELECT pg_backend_pid()", &[])
        .await
        .unwrap()
        .get(0);
    db.execute("SELECT pg_notify('news', n || repeat('x', 7900)) FROM generate_series(1, 2100) n")
        .await;
    let found = finding(&db, "notifications", "").await.unwrap();
    assert!(
        found
            .says("warning", "stopped reading")
            .fix
            .contains(&pid.to_string())
    );
    db.execute(&format!("SELECT pg_terminate_backend({pid}, 60000)"))
        .await;
    db.ok("doctor --strict").await;

    let standby = server.standby().await;
    let found = wait_for("the standby", async || finding(&db, "standbys", "").await).await;
    assert!(
        found
            .says("warning", "pg_dump")
            .fix
            .contains("config set reclaim delete")
    );
    db.ok("config set reclaim delete").await;
    assert!(finding(&db, "standbys", "").await.is_none());
    let on_standby = format!("--database-url {}", standby.url());
    finding(&db, "connection", &on_standby)
        .await
        .unwrap()
        .says("problem", "is a standby");
}

#[tokio::test]
async fn a_server_that_is_away_or_a_schema_that_does_not_fit_is_a_problem() {
    let (empty, sandbox) = (Scratch::new().await, Sandbox::new());
    let examine = async |url, check| {
        finding_in(
            &sandbox
                .run(&["doctor", "--json", "--database-url", url])
                .await,
            check,
        )
        .unwrap()
    };
    assert_eq!(
        examine(empty.url(), "schema")
            .await
            .says("problem", "not installed")
            .command(),
        "migrate"
    );
    let away = empty.proxy();
    away.refuse();
    examine(away.url(), "connection")
        .await
        .says("problem", "could not connect");

    let db = Installation::at(empty.url()).await;
    db.execute("INSERT INTO pgrondo.version (version, oldest_client) VALUES (1000, 1000)")
        .await;
    assert!(
        examine(empty.url(), "schema")
            .await
            .says("problem", "too new")
            .fix
            .contains("upgrade")
    );
}

#[tokio::test]
async fn a_role_without_access_is_told_how_to_get_it() {
    let db = Installation::new().await;
    let role = format!("doctor_{:x}", fastrand::u64(..));
    db.execute(&format!("CREATE ROLE {role}")).await;
    let as_role = async |flags: &str, check| {
        let mut command = db.command(&format!("doctor --json {flags}"));
        finding_in(
            &crate::program::run(command.env("PGOPTIONS", format!("-c role={role}"))).await,
            check,
        )
    };
    as_role("--schema elsewhere", "rights")
        .await
        .unwrap()
        .says("problem", "may not install");
    db.ok(as_role("", "rights")
        .await
        .unwrap()
        .says("problem", "no access")
        .command())
        .await;
    assert!(as_role("", "rights").await.is_none());
    as_role("", "sequences")
        .await
        .unwrap()
        .says("unknown", "permission denied");
    db.run("grant nobody_of_this_name reader")
        .await
        .fails(2, "nobody_of_this_name");
    db.execute(&format!("DROP OWNED BY {role}; DROP ROLE {role}"))
        .await;
}

#[tokio::test]
async fn an_empty_listen_url_is_none() {
    let db = Installation::new().await;
    assert!(finding(&db, "listen", "--listen-url=").await.is_none());
}

#[tokio::test]
async fn a_pooler_in_the_way_of_listen_is_noticed() {
    let db = Installation::new().await;
    let pooler = Pooler::to(&db.url).await;
    let pooled = format!("--database-url {}", pooler.url());
    let found = finding(&db, "listen", &pooled).await.unwrap();
    assert!(found.says("warning", "pooler").fix.contains("--listen-url"));
    assert!(
        finding(&db, "listen", &format!("{pooled} --listen-url {}", db.url))
            .await
            .is_none()
    );
}

#[tokio::test]
async fn the_session_that_holds_a_snapshot_and_blocks_a_prune_is_named() {
    let db = Installation::new().await;
    db.execute("SELECT pgrondo.configure('retention', '1s'), pgrondo.configure('snapshot_grace', '0s'), pgrondo.enqueue('a')").await;
    db.work("default", "NULL").await;
    let reader = connect(&db.url).await;
    let report = "SET application_name = 'monthly report'; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pgrondo.jobs";
    reader.batch_execute(report).await.unwrap();

    assert!(finding(&db, "snapshots", "").await.is_none());
    finding(&db, "snapshots", "--snapshot-age 0")
        .await
        .unwrap()
        .says("warning", "monthly report");
    let blocked = wait_for("a blocked prune", async || {
        db.ok("upkeep run").await;
        finding(&db, "prunes", "").await
    })
    .await;
    assert!(db.ok("upkeep status").await.contains("monthly report"));
    db.execute(blocked.says("warning", "monthly report").statement())
        .await;
    wait_until("the prune", async || {
        db.ok("upkeep run").await;
        finding(&db, "prunes", "").await.is_none()
    })
    .await;

    db.ok("upkeep hold").await;
    db.ok(finding(&db, "prunes", "")
        .await
        .unwrap()
        .says("warning", "held")
        .command())
        .await;
    assert!(finding(&db, "prunes", "").await.is_none());
}

#[tokio::test]
async fn a_lagging_sequence_is_repaired_only_on_request() {
    let db = Installation::new().await;
    db.feed("enqueue a --file -", "[1,2,3]").await.ok();
    db.ok("jobs cancel --all --yes").await;
    db.execute("SELECT setval('pgrondo.job_id', 1, false)")
        .await;
    finding(&db, "sequences", "").await.unwrap();
    db.ok(finding(&db, "sequences", "")
        .await
        .unwrap()
        .says("problem", "job_id")
        .command())
        .await;
    assert!(finding(&db, "sequences", "").await.is_none());
    assert!(db.ok("enqueue a").await.parse::<i64>().unwrap() > 3);
}

#[tokio::test]
async fn jobs_that_nobody_will_run_are_found() {
    let db = Installation::new().await;
    let beat = |upkeep| {
        let info = format!(r#"{{"queues": ["mail"], "lease": "1h", "upkeep": {upkeep}}}"#);
        format!("SELECT pgrondo.heartbeat(gen_random_uuid(), '{{}}', '{info}')")
    };
    db.execute(&beat(false)).await;
    finding(&db, "workers", "")
        .await
        .unwrap()
        .says("warning", "no worker does upkeep");
    db.execute(&beat(true)).await;

    let later = db.ok("enqueue send --queue later --delay 1h").await;
    finding(&db, "workers", "")
        .await
        .unwrap()
        .says("warning", "no worker");
    db.ok(&format!("jobs cancel {later}")).await;

    db.ok("enqueue send --queue mial --delay 50ms").await;
    wait_until("its time", async || {
        finding(&db, "workers", "").await.unwrap().level == "problem"
    })
    .await;
    let found = finding(&db, "workers", "").await.unwrap();
    db.ok(&format!(
        "{} --yes",
        found
            .says("problem", "\"mial\" has 1 live job and no worker")
            .command()
    ))
    .await;
    db.ok("queues pause mail --reason testing").await;
    db.ok(finding(&db, "workers", "")
        .await
        .unwrap()
        .says("warning", "testing")
        .command())
        .await;
    assert!(finding(&db, "workers", "").await.is_none());
}

#[tokio::test]
async fn dead_jobs_a_failing_queue_and_a_late_schedule_are_warnings() {
    let db = Installation::new().await;
    assert!(finding(&db, "failures", "").await.is_none());
    db.execute("SELECT pgrondo.enqueue('a') FROM generate_series(1, 10)")
        .await;
    db.execute(
        r#"SELECT pgrondo.finish(ARRAY[1::int8], ARRAY[id], ARRAY['{"outcome": "failed", "fatal": true}'::jsonb])
           FROM pgrondo.claim('default', gen_random_uuid(), 1, 10) WHERE id IS NOT NULL"#,
    )
    .await;
    let said = wait_for("the failures to be counted", async || {
        db.ok("upkeep run").await;
        Some(db.ok("doctor").await).filter(|said| said.contains("10 of 10 attempts failed"))
    })
    .await;
    assert!(said.contains("10 dead jobs"), "{said}");

    db.execute("SELECT pgrondo.set_schedule('nightly', '@daily', 'a')")
        .await;
    assert!(finding(&db, "schedules", "").await.is_none());
    db.execute("UPDATE pgrondo.schedule SET next_at = now() - interval '2h'")
        .await;
    let late = finding(&db, "schedules", "").await.unwrap();
    db.ok(late.says("warning", "2h late").command()).await;
    assert!(finding(&db, "schedules", "").await.is_none());
}
