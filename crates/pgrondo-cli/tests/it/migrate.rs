use std::process::Stdio;

use pgrondo_harness::Scratch;
use pgrondo_harness::devdb::Installation;
use serde_json::Value;

use crate::program::{Sandbox, finish, run};

#[tokio::test]
async fn the_printed_script_installs_through_psql_what_migrate_then_finds_current() {
    let (sandbox, scratch) = (Sandbox::new(), Scratch::new().await);
    let script = sandbox.path().join("install.sql");
    std::fs::write(
        &script,
        sandbox
            .run(&["migrate", "--sql", "--schema", "My Jobs"])
            .await
            .ok(),
    )
    .unwrap();

    let mut psql = tokio::process::Command::new(Installation::find(None).unwrap().program("psql"));
    psql.args(["-X", "-v", "ON_ERROR_STOP=1", "-d", scratch.url(), "-f"])
        .arg(&script);
    run(psql.stdout(Stdio::piped()).stderr(Stdio::piped()))
        .await
        .ok();

    let mut migrate = sandbox.command(&["migrate", "--json"]);
    migrate
        .env("DATABASE_URL", scratch.url())
        .env("PGRONDO_SCHEMA", "My Jobs");
    let report: Value = serde_json::from_str(&run(&mut migrate).await.ok()).unwrap();
    assert_eq!(
        (&report["from"], &report["schema"]),
        (&report["to"], &"My Jobs".into())
    );
}

#[tokio::test]
async fn the_flag_beats_database_url_which_beats_the_pg_variables() {
    let (sandbox, scratch) = (Sandbox::new(), Scratch::new().await);
    let proxies = [scratch.proxy(), scratch.proxy(), scratch.proxy()];
    proxies.iter().for_each(|proxy| proxy.refuse());
    let [by_variables, by_url, by_flag] = &proxies;
    let refused_by =
        |proxy: &pgrondo_harness::Proxy| format!("could not connect to 127.0.0.1:{}", proxy.port());
    let mut migrate = sandbox.command(&["migrate"]);

    run(&mut migrate)
        .await
        .fails(2, "start a private one with `pgrondo dev`");
    migrate
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", by_variables.port().to_string());
    run(&mut migrate).await.fails(1, &refused_by(by_variables));
    run(migrate.env("DATABASE_URL", by_url.url()))
        .await
        .fails(1, &refused_by(by_url));
    run(migrate.args(["--database-url", by_flag.url()]))
        .await
        .fails(1, &refused_by(by_flag));
}

#[tokio::test]
async fn a_wrong_call_exits_with_2_and_help_hides_the_url() {
    let sandbox = Sandbox::new();
    sandbox.run(&["migrat"]).await.fails(2, "migrate");
    sandbox
        .run(&["migrate", "--sql", "--schema", "it's"])
        .await
        .fails(2, "cannot be the schema's name");

    let failed = sandbox
        .run(&[
            "migrate",
            "--log-format",
            "json",
            "--database-url",
            "mysql://h",
        ])
        .await;
    failed.fails(2, "must begin with postgres://");
    assert_eq!(
        serde_json::from_str::<Value>(&failed.stderr).unwrap()["level"],
        "ERROR"
    );

    let help = run(sandbox
        .command(&["migrate", "--help"])
        .env("DATABASE_URL", "postgres://u:SECRET@h"))
    .await
    .ok();
    assert!(
        help.contains("DATABASE_URL") && !help.contains("SECRET"),
        "{help}"
    );
}

#[tokio::test]
async fn a_reader_that_leaves_early_is_no_failure() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);

    let finished = finish(
        sandbox
            .command(&["migrate", "--sql"])
            .stdout(writer)
            .spawn()
            .unwrap(),
    )
    .await;

    assert_eq!((finished.status, &*finished.stderr), (Some(0), ""));
}
