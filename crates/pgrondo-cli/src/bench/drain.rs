//! Loads a backlog, starts a worker, and stops the clock when the database shows all done.

use std::time::{Duration, Instant};

use anyhow::Result;
use pgrondo::{Batch, Failure, Job, NewJob, Target};

use super::Args;
use super::consumer::{Consumer, SLOTS};
use super::report::{Figures, median};
use super::scratch::Scratch;
use super::workload::{Noop, bulks, enqueue_bulk, per_second};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Plain,
    FewSlots,
    /// This many keys, each with a limit of 2.
    Keys(u64),
    /// One batch, with a job to run at its end.
    Batch,
    Retries,
    Queues(usize),
}

pub struct Backlog {
    shape: Shape,
    queues: Vec<String>,
    jobs: u64,
}

impl Backlog {
    pub async fn load(scratch: &Scratch, shape: Shape, jobs: u64) -> Result<Self> {
        let client = &scratch.client;
        let count = if let Shape::Queues(count) = shape {
            count
        } else {
            1
        };
        let queues: Vec<_> = (0..count).map(|_| scratch.new_queue()).collect();
        let queue = queues[0].as_str();
        let mut backlog = Self {
            shape,
            queues: queues.clone(),
            jobs,
        };
        match shape {
            Shape::Keys(keys) => {
                for numbers in bulks(jobs) {
                    let keyed = numbers.map(|n| NewJob::of(&Noop::new(n)).key(n % keys));
                    NewJob::enqueue_many(client, keyed)
                        .queue(queue)
                        .key_limit(2)
                        .await?;
                }
            }
            Shape::Batch => {
                let last = NewJob::of(&Noop::new(jobs)).queue(queue);
                let batch = Batch::new().on_success(last).create(client).await?;
                for numbers in bulks(jobs) {
                    Noop::enqueue_many(client, numbers.map(Noop::new))
                        .queue(queue)
                        .batch(batch)
                        .await?;
                }
                client.close_batch(batch).await?;
                backlog.jobs += 1;
            }
            _ => {
                let share = jobs.div_ceil(count as u64);
                for (queue, first) in queues.iter().zip((0..jobs).step_by(share as usize)) {
                    for numbers in bulks(share.min(jobs - first)) {
                        enqueue_bulk(client, queue, first + numbers.start..first + numbers.end)
                            .await?;
                    }
                }
            }
        }
        Ok(backlog)
    }

    /// Returns jobs a second, counting the worker's start.
    pub async fn drain(self, scratch: &Scratch) -> Result<f64> {
        let slots = if self.shape == Shape::FewSlots {
            16
        } else {
            SLOTS
        };
        let fails = self.shape == Shape::Retries;
        let start = Instant::now();
        let consumer = Consumer::start_with(scratch, &self.queues, slots, move |job, context| {
            if fails && job.n % 10 == 0 && context.attempt() == 1 {
                // With the default back-off, the clock would mostly measure the wait.
                return Err(Failure::retry_in(
                    Duration::from_millis(10),
                    "the first attempt fails",
                ));
            }
            Ok(())
        })?;
        Ok(per_second(
            self.jobs,
            consumer.finish(self.jobs).await? - start,
        ))
    }
}

/// Loads and drains each side in turn, and compares the last side with each of the others.
pub async fn compare<const N: usize>(
    scratch: &Scratch,
    sides: [(&str, Shape); N],
    jobs: u64,
    rounds: usize,
) -> Result<Figures> {
    scratch.say("warming up");
    for (_, shape) in sides {
        Backlog::load(scratch, shape, jobs.min(2_000))
            .await?
            .drain(scratch)
            .await?;
    }
    let mut loads = [const { Vec::new() }; N];
    let mut drains = loads.clone();
    for round in 0..rounds {
        for side in (0..N).map(|turn| (turn + round) % N) {
            let (name, shape) = sides[side];
            scratch.say(format!("round {} of {rounds}: {name}", round + 1));
            let start = Instant::now();
            let backlog = Backlog::load(scratch, shape, jobs).await?;
            loads[side].push(per_second(jobs, start.elapsed()));
            drains[side].push(backlog.drain(scratch).await?);
        }
    }
    let mut figures = Figures::default();
    figures.put("jobs", jobs as f64);
    for (what, rates) in [("drain", &drains), ("bulk", &loads)] {
        let measured = median(&rates[N - 1]);
        figures.put_median(format!("{what}_per_s"), &rates[N - 1]);
        for ((name, _), rates) in sides.iter().zip(rates).take(N - 1) {
            figures.put_median(format!("{name}_{what}_per_s"), rates);
            figures.put(format!("{what}_to_{name}"), measured / median(rates));
        }
    }
    Ok(figures)
}

pub async fn distinct_keys(scratch: &Scratch, args: &Args) -> Result<Figures> {
    let jobs = args.jobs(1_000_000);
    let sides = [
        ("plain", Shape::Plain),
        ("thousand_keys", Shape::Keys(1_000)),
        ("distinct keys", Shape::Keys(jobs)),
    ];
    compare(scratch, sides, jobs, args.rounds_or(1)).await
}
