//! The benchmark's shape and its cleanliness. Its figures are not judged here.

use nix::sys::signal::Signal;
use pgrondo_harness::{OwnServer, wait_until};
use serde_json::Value;

use crate::installation::Installation;
use crate::program::{finish, signal};

const SCRATCH_SCHEMAS: &str =
    "SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'pgrondo_bench%'";

#[track_caller]
fn figure(figures: &Value, name: &str) -> f64 {
    let figure = figures[name].as_f64().filter(|figure| *figure > 0.0);
    figure.unwrap_or_else(|| panic!("{name} is missing from {figures}"))
}

#[tokio::test]
async fn it_reports_each_figure_beside_its_floor_and_leaves_nothing() {
    // The WAL is the whole server's, so other tests would count as ours.
    let server = OwnServer::new().await;
    let db = Installation::at(server.url()).await;
    let finished = db.run("bench --scale 0.01 --rounds 2 --json").await;
    assert!(!finished.stderr.contains("does not serve"), "{finished:#?}");
    let report: Value = serde_json::from_str(&finished.ok()).unwrap();
    for name in [
        "bulk_per_s",
        "single_per_s",
        "pickup_p50_ms",
        "pickup_p99_ms",
        "wal_bytes_per_job",
    ] {
        let ratio = figure(&report, name) / figure(&report["floor"], name);
        assert!(
            (ratio / figure(&report["ratios"], name) - 1.0).abs() < 0.1,
            "{name}: {report}"
        );
    }
    figure(&report, "drain_per_s");
    assert_eq!(report["rounds"]["drain_per_s"].as_array().unwrap().len(), 2);
    assert!(db.column(SCRATCH_SCHEMAS).await.is_empty());
    assert!(
        db.column("SELECT queue::text FROM pgrondo.tally")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn each_cell_runs_all_its_jobs_and_reports_its_ratio() {
    let db = Installation::new().await;
    let cells = [
        ("slots-16", "drain_to_plain"),
        ("keys", "drain_to_plain"),
        ("distinct-keys", "drain_to_thousand_keys"),
        ("hot-unique", "held_to_fresh"),
        ("batch", "drain_to_plain"),
        ("retries", "drain_to_plain"),
        ("queues-100", "drain_to_plain"),
        ("old-snapshot", "held_to_fresh"),
        ("steady", "last_quarter_disk_to_third"),
    ];
    // Each cell installs a schema, so on a busy machine all in one run would outlast our patience.
    for cells in cells.chunks(3) {
        let flags: String = cells
            .iter()
            .map(|(cell, _)| format!(" --cell {cell}"))
            .collect();
        let report = db
            .json(&format!(
                "bench --scale 0.001 --rounds 1 --duration 200ms --rate 500{flags}"
            ))
            .await;
        for &(cell, ratio) in cells {
            figure(&report["cells"][cell], ratio);
            if cell == "steady" {
                figure(&report["cells"][cell]["samples"][0], "catalog_bytes");
            }
        }
    }
    assert!(db.column(SCRATCH_SCHEMAS).await.is_empty());
}

#[tokio::test]
async fn an_interrupt_under_load_removes_the_scratch_schema() {
    let db = Installation::new().await;
    let bench = db
        .command("bench --cell old-snapshot --scale 0.001 --duration 1h")
        .spawn()
        .unwrap();
    wait_until("the closed loop", async || {
        match db.column(SCRATCH_SCHEMAS).await.first() {
            Some(schema) => !db
                .column(&format!("SELECT '' FROM {schema}.job(1500)"))
                .await
                .is_empty(),
            None => false,
        }
    })
    .await;
    signal(&bench, Signal::SIGINT);
    finish(bench).await.fails(1, "stopped");
    assert!(db.column(SCRATCH_SCHEMAS).await.is_empty());
}
