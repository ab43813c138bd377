//! The time from before an enqueue to the start of its handler, on an idle worker.
//!
//! The floor is an INSERT and a NOTIFY to a listener. Both sides get 20 jobs a second, at random
//! moments in the same stretch of time.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pgrondo::Job;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::consumer::{Consumer, SLOTS};
use super::floor;
use super::scratch::Scratch;
use super::workload::Noop;

/// The mean gap between two jobs of either side.
const GAP_MICROS: u64 = 25_000;

/// The first jobs of each side meet cold connections, and are not counted.
const WARM_UP: u64 = 2;

const PATIENCE: Duration = Duration::from_secs(30);

/// Milliseconds for each job.
#[derive(Default)]
pub struct Latencies {
    pub queue: Vec<f64>,
    pub floor: Vec<f64>,
}

/// Adds `jobs` samples to each side, or fewer if they take longer than `limit`.
pub async fn measure(
    scratch: &Scratch,
    jobs: u64,
    limit: Duration,
    all: &mut Latencies,
) -> Result<()> {
    let client = &scratch.client;
    let queue = scratch.new_queue();
    let (started, mut starts) = mpsc::unbounded_channel();
    let on_start = started.clone();
    let mut consumer =
        Consumer::start_with(scratch, slice::from_ref(&queue), SLOTS, move |_, _| {
            let _ = on_start.send(Instant::now());
            Ok(())
        })?;
    consumer.ready().await?;

    let (listener, mut notifications) = client.pool().connector().listen().await?;
    listener
        .batch(&format!("LISTEN {}", client.schema().quoted()))
        .await?;
    // A task of its own, as a handler is. It ends with the listener.
    tokio::spawn(async move {
        while notifications.recv().await.is_some() && started.send(Instant::now()).is_ok() {}
    });

    let end = Instant::now() + limit;
    let mut sent = 0;
    while sent <= WARM_UP || (sent < WARM_UP + jobs && Instant::now() < end) {
        let floor_goes_first = fastrand::bool();
        for is_floor in [floor_goes_first, !floor_goes_first] {
            sleep(Duration::from_micros(fastrand::u64(..2 * GAP_MICROS))).await;
            let before = Instant::now();
            let side = if is_floor {
                floor::insert_and_notify(client, Noop::new(sent)).await?;
                &mut all.floor
            } else {
                Noop::new(sent).enqueue(client).queue(&queue).await?;
                &mut all.queue
            };
            let start = timeout(PATIENCE, starts.recv())
                .await
                .ok()
                .flatten()
                .context(
                    "a notification never came; connect directly, not through a transaction pooler",
                )?;
            if sent >= WARM_UP {
                side.push((start - before).as_secs_f64() * 1e3);
            }
        }
        sent += 1;
    }
    consumer.finish(sent).await.map(drop)
}
