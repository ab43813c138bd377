//! The job that every cell uses, and the ways of sending many of it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use pgrondo::{Client, Job};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::scratch::Scratch;

const BULK_SIZE: u64 = 1_000;
const PRODUCERS: usize = 16;

/// With a number of six digits, this makes the args 100 bytes of JSON.
const FILLER: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd";

#[derive(Serialize, Deserialize, Debug)]
pub struct Noop {
    /// A measurement's jobs are numbered from 0.
    pub n: u64,
    filler: Cow<'static, str>,
}

impl Noop {
    pub fn new(n: u64) -> Self {
        Self {
            n,
            filler: FILLER.into(),
        }
    }
}

impl Job for Noop {
    const KIND: &str = "noop";
}

/// The numbers of `jobs` jobs, a bulk call's worth at a time.
pub fn bulks(jobs: u64) -> impl Iterator<Item = Range<u64>> {
    (0..jobs)
        .step_by(BULK_SIZE as usize)
        .map(move |start| start..jobs.min(start + BULK_SIZE))
}

pub async fn enqueue_bulk(client: &Client, queue: &str, numbers: Range<u64>) -> Result<()> {
    Noop::enqueue_many(client, numbers.map(Noop::new))
        .queue(queue)
        .await?;
    Ok(())
}

pub fn per_second(count: u64, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}

/// Sends one job a transaction on 16 connections for a time. Returns how many, and how fast.
pub async fn send_singles<F>(
    scratch: &Scratch,
    time: Duration,
    send: impl Fn(Client, Noop) -> F + Clone + Send + 'static,
) -> Result<(u64, f64)>
where
    F: Future<Output = Result<()>> + Send,
{
    let mut clients = Vec::new();
    for _ in 0..PRODUCERS {
        clients.push(scratch.builder().connect().await?);
    }
    let sent = Arc::new(AtomicU64::new(0));
    let send_until = async |end: Instant| {
        let mut producers = JoinSet::new();
        for client in &clients {
            let (client, sent, send) = (client.clone(), sent.clone(), send.clone());
            producers.spawn(async move {
                loop {
                    send(client.clone(), Noop::new(sent.fetch_add(1, Relaxed))).await?;
                    if Instant::now() >= end {
                        return anyhow::Ok(());
                    }
                }
            });
        }
        while let Some(outcome) = producers.join_next().await {
            outcome??;
        }
        anyhow::Ok(sent.load(Relaxed))
    };
    // A new backend's first call fills its caches.
    let warm_up = send_until(Instant::now()).await?;
    let start = Instant::now();
    let total = send_until(start + time).await?;
    Ok((total, per_second(total - warm_up, start.elapsed())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_args_take_a_hundred_bytes() {
        assert_eq!(
            serde_json::to_string(&Noop::new(123_456)).unwrap().len(),
            100
        );
    }
}
