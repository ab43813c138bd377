//! The live counts: a table that is redrawn on a terminal, and a line in the log elsewhere.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use pgrondo::Client;

use super::QUEUES;
use crate::progress::Progress;
use crate::words::count;

const COLUMNS: [&str; 7] = [
    "ready",
    "running",
    "scheduled",
    "retrying",
    "blocked",
    "completed",
    "dead",
];

/// Runs until the database fails.
pub async fn show(client: &Client) -> Result<()> {
    let panel = Progress::panel();
    let pause = Duration::from_millis(if panel.is_hidden() { 2_000 } else { 500 });
    loop {
        tokio::time::sleep(pause).await;
        let (queues, tallies) = (client.queues().await?, client.tally().await?);
        let mut table = format!("\n{:14}", "");
        for column in COLUMNS {
            write!(table, " {column:>0$}", column.len().max(6))?;
        }
        let mut totals = [0; COLUMNS.len()];
        for q in queues
            .iter()
            .filter(|queue| QUEUES.contains(&queue.queue.as_str()))
        {
            let tally = tallies.iter().find(|tally| tally.queue == q.queue);
            let completed = tally.map_or(0, |tally| tally.completed.unsigned_abs());
            let counts = [
                q.ready,
                q.running,
                q.scheduled,
                q.retrying,
                q.blocked,
                completed,
                q.dead,
            ];
            write!(table, "\n{:14}", q.queue)?;
            for ((column, total), jobs) in COLUMNS.iter().zip(&mut totals).zip(counts) {
                write!(table, " {:>1$}", count(jobs), column.len().max(6))?;
                *total += jobs;
            }
            if q.paused_at.is_some() {
                table += "  paused";
            }
        }
        if panel.is_hidden() {
            let parts = COLUMNS
                .iter()
                .zip(totals)
                .map(|(column, jobs)| format!("{jobs} {column}"));
            tracing::info!("demo: {}", parts.collect::<Vec<_>>().join(", "));
        }
        panel.set_message(table);
    }
}
