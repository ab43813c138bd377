//! The standard cell: the queue's hot path against the floor.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use pgrondo::{Client, Job};

use super::consumer::{Consumer, SLOTS};
use super::drain::{Backlog, Shape};
use super::pickup::{self, Latencies};
use super::report::{Figures, median, quantile};
use super::scratch::Scratch;
use super::workload::{Noop, bulks, per_second, send_singles};
use super::{Args, floor};

const MOST_JOBS: u64 = 200_000;

/// What one round may spend on its two loads and its drain.
const BULK_SECONDS: f64 = 5.5;

/// Unless the rounds are given, none starts that would end later than this.
const BUDGET: Duration = Duration::from_secs(35);

#[derive(Default)]
struct Side {
    bulk: Vec<f64>,
    single: Vec<f64>,
    wal: Vec<f64>,
}

impl Side {
    async fn time_bulk<T>(
        &mut self,
        client: &Client,
        jobs: u64,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let wal_before = wal_position(client).await;
        let start = Instant::now();
        let loaded = load.await?;
        self.bulk.push(per_second(jobs, start.elapsed()));
        if let (Some(before), Some(after)) = (wal_before, wal_position(client).await) {
            self.wal.push((after - before) / jobs as f64);
        }
        Ok(loaded)
    }

    fn figures(&self, latencies: &[f64]) -> Figures {
        let mut figures = Figures::default();
        figures.put_median("bulk_per_s", &self.bulk);
        figures.put_median("single_per_s", &self.single);
        figures.put("pickup_p50_ms", median(latencies));
        figures.put("pickup_p99_ms", quantile(latencies, 0.99));
        figures.put_median("wal_bytes_per_job", &self.wal);
        figures
    }
}

pub async fn measure(scratch: &Scratch, args: &Args) -> Result<Figures> {
    let start = Instant::now();
    let client = &scratch.client;
    floor::create(client).await?;
    let jobs = warm_up(scratch, args).await?;
    let singles_for = args.seconds(1.0);

    let (mut queue, mut bare) = (Side::default(), Side::default());
    let (mut drains, mut latencies) = (Vec::new(), Latencies::default());
    for round in 1..=args.rounds_or(3) {
        let round_start = Instant::now();
        let say = |doing| scratch.say(format!("round {round}: {doing}"));
        let turns = [round % 2 == 1, round % 2 == 0];
        for is_floor in turns {
            say("bulk enqueue");
            if is_floor {
                bare.time_bulk(client, jobs, load_floor(client, jobs))
                    .await?;
            } else {
                let load = Backlog::load(scratch, Shape::Plain, jobs);
                let backlog = queue.time_bulk(client, jobs, load).await?;
                say("drain");
                drains.push(backlog.drain(scratch).await?);
            }
        }
        say("single enqueues");
        for is_floor in turns {
            if is_floor {
                bare.single
                    .push(send_singles(scratch, singles_for, floor::insert).await?.1);
            } else {
                queue
                    .single
                    .push(enqueue_singles(scratch, singles_for).await?);
            }
        }
        say("pick-up");
        pickup::measure(scratch, args.jobs(45), args.seconds(3.0), &mut latencies).await?;

        let next_end = start.elapsed() + round_start.elapsed();
        if args.rounds.is_none() && next_end > BUDGET.mul_f64(args.scale.max(1.0)) {
            break;
        }
    }

    let mut figures = queue.figures(&latencies.queue);
    figures.put_median("drain_per_s", &drains);
    figures.put("jobs", jobs as f64);
    figures.put("pickup_samples", latencies.queue.len() as f64);
    figures.floor = Some(Box::new(bare.figures(&latencies.floor)));
    Ok(figures)
}

/// Fills the caches, and returns how many jobs a round has time for on this server.
async fn warm_up(scratch: &Scratch, args: &Args) -> Result<u64> {
    scratch.say("warming up");
    let most = args.jobs(MOST_JOBS);
    let mut affordable = most;
    for trial in [most / 100, most / 10] {
        let jobs = trial.min(affordable / 4).max(1);
        let start = Instant::now();
        load_floor(&scratch.client, jobs).await?;
        Backlog::load(scratch, Shape::Plain, jobs)
            .await?
            .drain(scratch)
            .await?;
        let seconds = BULK_SECONDS * args.scale.max(1.0);
        affordable = (per_second(jobs, start.elapsed()) * seconds) as u64;
    }
    Ok(affordable.next_multiple_of(1_000).clamp(1, most))
}

async fn load_floor(client: &Client, jobs: u64) -> Result<()> {
    for numbers in bulks(jobs) {
        floor::insert_bulk(client, numbers).await?;
    }
    Ok(())
}

async fn enqueue_singles(scratch: &Scratch, time: Duration) -> Result<f64> {
    let queue = scratch.new_queue();
    let mut consumer = Consumer::start(scratch, slice::from_ref(&queue), SLOTS)?;
    consumer.ready().await?;
    let send = move |client: Client, job: Noop| {
        let queue = queue.clone();
        async move { Ok(job.enqueue(&client).queue(queue).await.map(drop)?) }
    };
    let (jobs, rate) = send_singles(scratch, time, send).await?;
    consumer.finish(jobs).await?;
    Ok(rate)
}

/// `None` on the managed servers that do not show their WAL.
async fn wal_position(client: &Client) -> Option<f64> {
    const SQL: &str = "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8";
    let row = client
        .connection()
        .await
        .ok()?
        .query_one(SQL, &[])
        .await
        .ok()?;
    row.try_get(0).ok()
}
