//! `pgrondo dev --demo`: a small web shop's background work, with live counts.

mod counts;
mod handlers;
mod orders;

use anyhow::Result;
use pgrondo::admin::QueueSettings;
use pgrondo::{NewJob, Overlap, Schedule};
use tokio_util::sync::CancellationToken;

use crate::globals::Globals;
use crate::output;

// The data outlasts the demo, so its names stay clear of those that the user may choose.
const MAIL: &str = "demo-mail";
const MEDIA: &str = "demo-media";
const PAYMENTS: &str = "demo-payments";
const REPORTS: &str = "demo-reports";
const STOCK: &str = "demo-stock";
const QUEUES: [&str; 5] = [MAIL, MEDIA, PAYMENTS, REPORTS, STOCK];
const SCHEDULE: &str = "demo-sales-report";

pub async fn run(globals: &Globals, stop: &CancellationToken) -> Result<()> {
    let client = globals.client().await?;
    client
        .configure_queue(PAYMENTS, &QueueSettings::new().rate("12/s").burst(5))
        .await?;
    client
        .configure_queue(STOCK, &QueueSettings::new().key_limit(2))
        .await?;
    let report = NewJob::of(&handlers::SalesReport {});
    let schedule = Schedule::new(SCHEDULE, "*/20 * * * * *", report);
    client
        .set_schedule(&schedule.overlap(Overlap::Skip))
        .await?;
    output::remark("The demo is a web shop. In another terminal, try:");
    output::remark("  pgrondo jobs list    pgrondo dead list    pgrondo queues pause demo-mail");

    let worker = handlers::worker(globals.builder()?.build()?);
    let work = async { Ok(worker.run_until(stop.cancelled()).await?) };
    let trade = async {
        tokio::select! {
            () = stop.cancelled() => Ok(()),
            failure = orders::keep_coming(&client) => failure,
            failure = counts::show(&client) => failure,
        }
    };
    tokio::try_join!(work, trade)?;
    // Left behind, it would enqueue jobs that no worker knows.
    client.remove_schedule(SCHEDULE).await?;
    Ok(())
}
