//! The commands over several databases, whose ids collide.

use std::fs::File;

use pgrondo_harness::{Proxy, Scratch, wait_until, within};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::installation::Installation;
use crate::program::{self, Finished, answer_at_terminal, finish};

const NOWHERE: &str = "host=/nonexistent user=nobody";

/// Their names are in the `pgrondo.toml` of `eu`'s directory, where the commands run.
struct Two {
    eu: Installation,
    us: Installation,
}

impl Two {
    /// `eu` has the jobs 1 and 2 in `mail`, and `us` has 1 to 3.
    async fn new() -> Self {
        let (eu, us) = tokio::join!(Installation::new(), Installation::new());
        for (db, name, jobs) in [(&eu, "eu", 2), (&us, "us", 3)] {
            let args = format!("array_fill('{{}}'::jsonb, ARRAY[{jobs}])");
            let sql = format!("SELECT pgrondo.enqueue_many('of_{name}', {args}, 'mail')");
            db.execute(&sql).await;
        }
        let two = Self { eu, us };
        two.name(&[("eu", &two.eu.url), ("us", &two.us.url)]);
        two
    }

    fn name(&self, databases: &[(&str, &str)]) {
        let lines = databases
            .iter()
            .map(|(name, url)| format!("{name} = '{url}'\n"));
        self.write(&format!("[databases]\n{}", lines.collect::<String>()));
    }

    fn write(&self, text: &str) {
        std::fs::write(self.eu.sandbox.path().join("pgrondo.toml"), text).unwrap();
    }

    fn command(&self, call: &str) -> Command {
        let mut command = self.eu.command(call);
        command.env("DATABASE_URL", NOWHERE);
        command
    }

    async fn run(&self, call: &str) -> Finished {
        program::run(&mut self.command(call)).await
    }

    async fn ok(&self, call: &str) -> Vec<String> {
        lines(&self.run(call).await.ok())
    }

    async fn cancelled(&self) -> [String; 2] {
        let sql = "SELECT coalesce(string_agg(id::text, ' ' ORDER BY id), '')
                   FROM pgrondo.jobs WHERE state = 'cancelled'";
        [&self.eu.column(sql).await, &self.us.column(sql).await].map(|rows| rows.concat())
    }
}

/// With their spaces collapsed.
fn lines(text: &str) -> Vec<String> {
    let collapse = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    text.lines().map(collapse).collect()
}

fn report(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap()
}

#[tokio::test]
async fn a_list_has_its_totals_first_and_then_each_database() {
    let two = Two::new().await;
    let listed = two.ok("queues list").await;
    assert_eq!(listed[0], "Total of 2 databases:");
    assert_eq!(listed[2], "mail 5 0 0 0 0 0");
    assert!(listed[4].starts_with("DATABASE QUEUE READY"), "{listed:?}");
    assert!(listed[5].starts_with("eu mail 2 ") && listed[6].starts_with("us mail 3 "));

    let exact = "SELECT pgrondo.enqueue('big', '[12345678901234567890123, 1.10]')";
    two.us.execute(exact).await;
    let jobs = two.run("jobs list -n 1 --json").await;
    assert!(jobs.stdout.contains("[12345678901234567890123, 1.10]"));
    assert_eq!(report(&jobs)["databases"][0]["result"][0]["kind"], "of_eu");
    let newest = two.run("jobs list -n 1").await;
    newest.fails(0, "eu: For older jobs, add --before eu:2");
    let older = two.ok("jobs list --before eu:2").await;
    assert!(older.len() == 2 && older[1].starts_with("eu:1 ready"));

    let alone = two.run("queues list --json --database eu").await;
    assert_eq!(report(&alone)[0]["ready"], 2);
}

#[tokio::test]
async fn an_id_reaches_only_its_own_database() {
    let two = Two::new().await;
    assert_eq!(
        two.ok("jobs show us:1").await[..2],
        ["id us:1", "kind of_us"]
    );
    for (call, complaint) in [
        ("jobs cancel eu:1 2", "the id 2 needs its database"),
        ("jobs cancel eu:1 asia:2", "no database named asia"),
        ("jobs cancel us:1 --database eu", "that --database picks"),
        ("jobs cancel --batch 1 --yes", "needs its database"),
        ("enqueue k --after eu:1,us:1", "must be of one database"),
        ("enqueue k", "as with --database eu"),
        ("jobs cancel --kind k --unique-key u", "in one database"),
        (
            "--database eu jobs cancel --all --yes --database us",
            "same side",
        ),
    ] {
        two.run(call).await.fails(2, complaint);
    }
    assert_eq!(two.cancelled().await, ["", ""]);

    assert_eq!(
        two.ok("jobs cancel eu:1 us:2").await,
        [
            "Total of 2 databases: 2 matched, 2 changed.",
            "eu: Cancelled 1 job.",
            "us: Cancelled 1 job."
        ]
    );
    assert_eq!(two.cancelled().await, ["1", "2"]);
    two.ok("jobs move eu:2 us:1 --to slow").await;
    let moved = "SELECT id::text FROM pgrondo.jobs WHERE queue = 'slow'";
    assert_eq!(two.eu.column(moved).await, ["2"]);
    assert_eq!(two.us.column(moved).await, ["1"]);

    let child = two.ok("enqueue child --after us:3").await;
    assert!(child[0].starts_with("us:"), "{child:?}");
    assert!(two.ok(&format!("explain {}", child[0])).await[0].contains('3'));
    assert!(two.ok("enqueue k --database eu").await[0].starts_with("eu:"));
}

#[tokio::test]
async fn one_that_is_away_or_on_another_version_is_named_and_the_others_are_changed() {
    let two = Two::new().await;
    let newer = "INSERT INTO pgrondo.version (version, oldest_client) VALUES (999, 999)";
    two.us.execute(newer).await;
    let away = format!("{NOWHERE} password=hunter2");
    two.name(&[("asia", &away), ("eu", &two.eu.url), ("us", &two.us.url)]);

    let listed = two.run("queues list").await;
    listed.fails(1, "2 of 3 databases failed\nasia: could not connect");
    listed.fails(1, "\nus: the schema");
    let shown = lines(&listed.stdout);
    assert_eq!(shown[0], "Total of 1 of 3 databases, without asia, us:");
    assert_eq!((shown[2].as_str(), shown.len()), ("mail 2 0 0 0 0 0", 6));

    let changed = two.run("jobs cancel --all --yes --json").await;
    changed.fails(1, "asia");
    let changed_report = report(&changed);
    assert_eq!(changed_report["total"], json!({"matched": 2, "changed": 2}));
    assert_eq!(changed_report["missing"], json!(["asia", "us"]));
    assert_eq!(changed_report["databases"][0]["result"], Value::Null);
    assert!(changed_report["databases"][0]["error"]["hint"].is_string());
    assert_eq!(two.cancelled().await, ["1 2", ""]);

    let nobody = two
        .run("queues list --json --database asia --database us")
        .await;
    assert_eq!(report(&nobody)["total"], Value::Null);
    assert!(!format!("{listed:?}{changed:?}{nobody:?}").contains("hunter2"));
}

#[tokio::test]
async fn one_that_is_silent_holds_up_no_other() {
    let two = Two::new().await;
    let proxy = Proxy::to(&two.eu.url);
    two.name(&[("eu", proxy.url()), ("us", &two.us.url)]);
    proxy.stall();
    let given_up = two.run("queues list --patience 100ms").await;
    given_up.fails(1, "there was no answer within 100ms");
    assert!(given_up.stderr.contains("\neu") && !given_up.stdout.contains("eu mail"));

    let change = two.command("jobs cancel --all --yes").spawn().unwrap();
    let is_done = async || two.cancelled().await == ["", "1 2 3"];
    wait_until("us is changed while eu is silent", is_done).await;
    proxy.resume();
    assert!(finish(change).await.ok().contains("eu: Cancelled 2 jobs."));
}

#[tokio::test]
async fn a_slow_change_is_not_given_up_and_the_others_are_reported_meanwhile() {
    // The patience also bounds the connecting, so a round that a stall spoils is run with more.
    for patience in ["1s", "4s", "16s"] {
        let two = Two::new().await;
        two.eu.execute("BEGIN; LOCK pgrondo.version").await;
        let path = two.eu.sandbox.path().join("said");
        let mut change = two.command(&format!("queues pause mail --patience {patience}"));
        let mut change = change.stdout(File::create(&path).unwrap()).spawn().unwrap();
        let said = || std::fs::read_to_string(&path).unwrap();
        let mut remarks = BufReader::new(change.stderr.as_mut().unwrap()).lines();
        let remark = within("a remark", remarks.next_line()).await.unwrap();
        let paused = "SELECT queue::text FROM pgrondo.queues WHERE paused_at IS NOT NULL";
        if remark.as_deref() != Some("Still waiting for eu.")
            || two.us.column(paused).await.is_empty()
        {
            continue;
        }
        let of_us = "us: Paused the queue \"mail\".\n";
        wait_until("us to be reported", async || said() == of_us).await;
        two.eu.execute("COMMIT").await;
        finish(change).await.ok();
        return assert_eq!(said(), format!("{of_us}eu: Paused the queue \"mail\".\n"));
    }
    panic!("it never went on waiting for eu alone");
}

#[tokio::test]
async fn one_question_covers_them_all() {
    let two = Two::new().await;
    two.run("jobs cancel --all")
        .await
        .fails(2, "us: this would cancel 3 jobs");
    let question = "In eu this will cancel 2 jobs.\nIn us this will cancel 3 jobs.\nGo on?";
    for (answer, status, cancelled) in [("\n", 1, ["", ""]), ("y\n", 0, ["1 2", "1 2 3"])] {
        let asked = answer_at_terminal(&mut two.command("jobs cancel --all"), answer).await;
        asked.fails(status, question);
        assert_eq!(two.cancelled().await, cancelled);
    }
}

#[tokio::test]
async fn migrate_and_doctor_cover_them_all() {
    let (eu, empty) = tokio::join!(Installation::new(), Scratch::new());
    let both = format!("--database 'eu={}' --database 'us={}'", eu.url, empty.url());
    let examined = eu.run(&format!("doctor {both}")).await;
    examined.fails(1, "us: found 1 problem");
    let findings = lines(&examined.stdout);
    assert_eq!(findings[0], "Total of 2 databases:");
    for start in ["problem ", "eu: ok schema", "us: PROBLEM schema"] {
        assert!(findings.iter().any(|it| it.starts_with(start)), "{start}");
    }

    let call = format!("migrate {both} --database 'asia={NOWHERE}'");
    let migrated = eu.run(&call).await;
    migrated.fails(1, "1 of 3 databases failed\nasia: ");
    let said = lines(&migrated.stdout);
    assert!(said[0].starts_with("eu: The schema pgrondo is up to date"));
    assert!(said[1].starts_with("us: Installed the schema"));
    assert_eq!(
        eu.json(&format!("queues list {both}")).await["missing"],
        json!([])
    );
}

#[tokio::test]
async fn bad_settings_are_named_and_no_password_is() {
    let two = Two::new().await;
    let proxy = Proxy::to(&two.eu.url);
    two.name(&[("eu", &two.eu.url), ("twin", proxy.url())]);
    let twice = two.run("queues list --json").await;
    twice.fails(2, "the databases eu and twin are one installation");
    assert_eq!(report(&twice)["total"][0]["ready"], 2);

    let secret = "postgres://u:hunter2@localhost:x/d";
    for (flags, complaint) in [
        (format!("--database eu={secret}"), "the database eu"),
        (format!("--database {secret}"), "--database takes NAME"),
        (
            format!("--database eu --database-url {secret}"),
            "cannot be used",
        ),
        ("--database asia".to_owned(), "the databases are eu, twin"),
    ] {
        let refused = two.run(&format!("queues list {flags}")).await;
        refused.fails(2, complaint);
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
}

#[tokio::test]
async fn the_file_yields_to_the_flag_and_to_a_jobs_own_database() {
    let two = Two::new().await;
    let ready = async |command: &mut Command| {
        let listed = program::run(command.env("DATABASE_URL", &two.us.url)).await;
        assert_eq!(report(&listed)[0]["ready"], 3);
    };
    let list = "queues list --json";
    ready(two.command(list).args(["--database-url", &two.us.url])).await;
    ready(two.command(list).env("PGRONDO_DATABASE", "us")).await;
    two.write("[pools.main\nnonsense");
    ready(&mut two.command(list)).await;
    two.write("[databases\n");
    two.run(list).await.fails(2, "pgrondo.toml:1");
}

#[tokio::test]
async fn a_url_in_the_wrong_place_is_refused_without_its_password() {
    let sandbox = program::Sandbox::new();
    let url = "postgres://app:hun/t@er2@127.0.0.1/shop";
    let (named, pairs) = (format!("us={url}"), "host=/nonexistent password='hun ter2'");
    for call in [
        &["migrate", "--database", "eu", url][..],
        &["migrate", "--database", &named, &named],
        &["migrate", pairs],
        &["run", "--lease", url],
        &["jobs", "show", "postgres:///shop?password=hunter2"],
        &[url],
    ] {
        let refused = sandbox.run(call).await;
        refused.fails(2, "…");
        let said = refused.stderr;
        assert!(!said.contains("hun") && !said.contains("er2"), "{said}");
    }
}

#[tokio::test]
async fn only_the_variables_of_the_databases_in_use_are_needed() {
    let two = Two::new().await;
    two.write("[databases]\neu = { env = 'EU' }\nus = { env = 'US' }\n");
    let run = async |call| program::run(two.command(call).env("US", &two.us.url)).await;
    for call in [
        "queues list --json --database us",
        "queues list --json --database other=env:US",
    ] {
        assert_eq!(report(&run(call).await)[0]["ready"], 3, "{call}");
    }
    for call in ["queues list", "queues list --database eu=env:EU"] {
        run(call).await.fails(2, "the variable EU is not set");
    }
}

#[tokio::test]
async fn a_worker_that_passes_over_the_files_databases_says_so() {
    let two = Two::new().await;
    let is_warned = async |flags: &str| {
        let call = format!("run --until-empty --queue other {flags} --exec -- true");
        let finished = program::run(&mut two.eu.command(&call)).await;
        finished.fails(0, "serving other");
        finished.stderr.contains("are not served")
    };
    assert!(is_warned("--poll off").await);
    assert!(!is_warned("--database eu=env:DATABASE_URL").await);
    two.write("");
    assert!(!is_warned("--poll off").await);
}

#[tokio::test]
async fn a_total_counts_the_dependents() {
    let two = Two::new().await;
    two.ok("enqueue child --after eu:1").await;
    two.ok("enqueue child --after us:1").await;
    assert_eq!(
        two.ok("jobs cancel --queue mail --dry-run").await[0],
        "Total of 2 databases: 5 matched, 0 changed, 2 dependent jobs."
    );
}

#[tokio::test]
async fn a_command_that_finds_its_own_databases_ignores_no_option() {
    let two = Two::new().await;
    let (eu, us) = (
        format!("'--database=eu={}'", two.eu.url),
        format!("'--database=us={}'", two.us.url),
    );
    let work = "--until-empty --exec --queue mail -- true --database";
    for (call, complaint) in [
        (&*format!("{eu} run {us} {work}"), "same side"),
        (
            &format!("--config pgrondo.toml run {work}"),
            "--config cannot",
        ),
        ("citus install --table t --config x", "not take --config"),
        (
            "--database eu citus install --table t",
            "not take --database",
        ),
        ("migrate --sql --database eu", "not take --database"),
        ("dev --config x", "not take --config"),
    ] {
        two.run(call).await.fails(2, complaint);
    }
    two.ok(&format!("{eu} {us} run {work}")).await;
    let states = "SELECT DISTINCT state FROM pgrondo.jobs";
    assert_eq!(two.eu.column(states).await, ["completed"]);
    assert_eq!(two.us.column(states).await, ["completed"]);
}
