//! Cells that run for a given time, to show whether anything decays or grows.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use pgrondo::db::Session;
use pgrondo::{Job, UniqueWhile};
use tokio::time::sleep_until;
use tokio_postgres::types::Type;

use super::Args;
use super::consumer::{Consumer, SLOTS};
use super::drain::{Backlog, Shape};
use super::report::{Figures, Sample, quantile};
use super::scratch::Scratch;
use super::workload::{Noop, bulks, enqueue_bulk, per_second};

/// How far the producer of a closed loop may get ahead of the worker.
const WINDOW: u64 = 20_000;

/// The share of a run that counts as its beginning, or its end: 10 seconds of 45.
const EDGE: f64 = 2.0 / 9.0;

const TICKS_PER_SECOND: u32 = 50;
const SAMPLES: u32 = 20;

const SIZES: &str = "SELECT
    coalesce(sum(pg_total_relation_size(c.oid)) FILTER (WHERE n.nspname = $1), 0)::bigint,
    sum(pg_total_relation_size(c.oid)) FILTER (WHERE n.nspname = 'pg_catalog')::bigint,
    (SELECT count(*) FROM pg_class)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname IN ($1, 'pg_catalog') AND c.relkind = 'r' AND NOT c.relisshared";

/// A count over time.
struct Curve {
    start: Instant,
    points: Vec<(Duration, u64)>,
}

impl Curve {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            points: vec![(Duration::ZERO, 0)],
        }
    }

    fn note(&mut self, count: u64) {
        self.points.push((self.start.elapsed(), count));
    }

    /// The rate between two fractions of the whole time.
    fn rate(&self, from: f64, to: f64) -> f64 {
        let last = self.points.len() - 1;
        let at = |fraction| {
            let time = self.points[last].0.mul_f64(fraction);
            self.points
                .partition_point(|point| point.0 < time)
                .min(last)
        };
        let end = at(to).max(1);
        let (before, after) = (self.points[at(from).min(end - 1)], self.points[end]);
        per_second(after.1 - before.1, after.0 - before.0)
    }
}

/// Runs the same loop twice, the second time while another session holds vacuum back.
async fn with_and_without_snapshot(
    scratch: &Scratch,
    run: impl AsyncFn() -> Result<Curve>,
) -> Result<Figures> {
    scratch.say("with no old snapshot");
    let fresh = run().await?;
    scratch.say("under an old snapshot");
    let holder = scratch.session().await?;
    holder
        .driver()
        .batch_execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; \
             SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_current_xact_id()",
        )
        .await?;
    let held = run().await?;
    // This fails if the snapshot did not last.
    holder.driver().batch_execute("ROLLBACK").await?;

    let mut figures = Figures::default();
    for (name, curve) in [("fresh", &fresh), ("held", &held)] {
        figures.put(format!("{name}_per_s"), curve.rate(0.0, 1.0));
        figures.put(format!("{name}_first_per_s"), curve.rate(0.0, EDGE));
        figures.put(format!("{name}_last_per_s"), curve.rate(1.0 - EDGE, 1.0));
    }
    let held_last = held.rate(1.0 - EDGE, 1.0);
    figures.put("held_to_fresh", held.rate(0.0, 1.0) / fresh.rate(0.0, 1.0));
    figures.put("held_last_to_held_first", held_last / held.rate(0.0, EDGE));
    figures.put(
        "held_last_to_fresh_last",
        held_last / fresh.rate(1.0 - EDGE, 1.0),
    );
    Ok(figures)
}

async fn plain_drain(scratch: &Scratch, args: &Args) -> Result<f64> {
    scratch.say("the plain drain");
    Backlog::load(scratch, Shape::Plain, args.jobs(200_000))
        .await?
        .drain(scratch)
        .await
}

fn add_plain(figures: &mut Figures, plain: f64) {
    figures.put("plain_drain_per_s", plain);
    figures.put("fresh_to_plain", figures.get("fresh_per_s") / plain);
}

pub async fn old_snapshot(scratch: &Scratch, args: &Args) -> Result<Figures> {
    let plain = plain_drain(scratch, args).await?;
    let closed_loop = async || {
        let queue = scratch.new_queue();
        let mut consumer = Consumer::start(scratch, slice::from_ref(&queue), SLOTS)?;
        consumer.ready().await?;
        let (mut curve, mut sent) = (Curve::new(), 0);
        for numbers in bulks(u64::MAX) {
            sent = numbers.end;
            enqueue_bulk(&scratch.client, &queue, numbers).await?;
            // However short the time, a ratio needs a job on each side.
            consumer.reach(sent.saturating_sub(WINDOW).max(1)).await?;
            curve.note(consumer.ran());
            if curve.start.elapsed() >= args.duration() {
                break;
            }
        }
        consumer.finish(sent).await?;
        Ok(curve)
    };
    let mut figures = with_and_without_snapshot(scratch, closed_loop).await?;
    add_plain(&mut figures, plain);
    Ok(figures)
}

/// Counts enqueue calls. The key changes hands whenever the worker starts the job that held it.
pub async fn hot_unique(scratch: &Scratch, args: &Args) -> Result<Figures> {
    let plain = plain_drain(scratch, args).await?;
    let one_key = async || {
        let queue = scratch.new_queue();
        let mut consumer = Consumer::start(scratch, slice::from_ref(&queue), SLOTS)?;
        consumer.ready().await?;
        let (mut curve, mut jobs) = (Curve::new(), 0);
        for calls in 1.. {
            let call = Noop::new(jobs)
                .enqueue(&scratch.client)
                .queue(&queue)
                .unique_key("hot");
            jobs += u64::from(!call.unique_while(UniqueWhile::Waiting).await?.duplicate);
            // A key that never changed hands would leave no old versions to step over.
            if calls % 10 == 0 {
                consumer.reach(jobs).await?;
            }
            curve.note(calls);
            if curve.start.elapsed() >= args.duration() {
                break;
            }
        }
        consumer.finish(jobs).await?;
        Ok(curve)
    };
    let mut figures = with_and_without_snapshot(scratch, one_key).await?;
    add_plain(&mut figures, plain);
    Ok(figures)
}

pub async fn steady(scratch: &Scratch, args: &Args) -> Result<Figures> {
    let (client, time) = (&scratch.client, args.duration());
    client
        .configure("retention", &pgrondo::duration::format(args.retention))
        .await?;
    let queue = scratch.new_queue();
    let mut consumer = Consumer::start(scratch, slice::from_ref(&queue), SLOTS)?;
    consumer.ready().await?;
    let session = scratch.session().await?;

    let start = Instant::now();
    let produce = async {
        let (mut sent, mut latencies) = (0, Vec::new());
        for tick in 1.. {
            let due = Duration::from_secs(1) * tick / TICKS_PER_SECOND;
            sleep_until((start + due).into()).await;
            let upto = u64::from(args.rate.get()) * u64::from(tick) / u64::from(TICKS_PER_SECOND);
            if upto > sent {
                let before = Instant::now();
                enqueue_bulk(client, &queue, sent..upto).await?;
                latencies.push(before.elapsed().as_secs_f64() * 1e3);
                sent = upto;
            }
            if start.elapsed() >= time {
                break;
            }
        }
        anyhow::Ok((sent, latencies))
    };
    let watch = async {
        let mut samples = Vec::new();
        for step in 0..=SAMPLES {
            sleep_until((start + time * step / SAMPLES).into()).await;
            let sample = sample(&session, start, consumer.ran()).await?;
            scratch.say(format!(
                "{:.0} s, {} MB",
                sample.seconds,
                sample.disk_bytes / 1_000_000
            ));
            samples.push(sample);
        }
        anyhow::Ok(samples)
    };
    let ((sent, latencies), samples) = tokio::try_join!(produce, watch)?;
    let end = consumer.finish(sent).await?;

    let peak = |samples: &[Sample]| samples.iter().map(|s| s.disk_bytes).max().unwrap_or(0) as f64;
    let quarter = SAMPLES as usize / 4;
    let (third, fourth) = samples[2 * quarter + 1..].split_at(quarter);
    let catalog = |step: u32| samples[step as usize].catalog_bytes as f64;
    let mut figures = Figures::default();
    figures.put("jobs", sent as f64);
    figures.put("asked_per_s", args.rate.get().into());
    figures.put("done_per_s", per_second(sent, end - start));
    figures.put("enqueue_p99_ms", quantile(&latencies, 0.99));
    figures.put("peak_disk_bytes", peak(&samples));
    figures.put("last_quarter_disk_to_third", peak(fourth) / peak(third));
    figures.put(
        "last_catalog_to_halfway",
        catalog(SAMPLES) / catalog(SAMPLES / 2),
    );
    figures.samples = samples;
    Ok(figures)
}

async fn sample(session: &Session, start: Instant, jobs: u64) -> Result<Sample> {
    let sizes = session
        .query_one(SIZES, &[(&session.schema().name(), Type::TEXT)])
        .await?;
    Ok(Sample {
        seconds: start.elapsed().as_secs_f64(),
        jobs,
        disk_bytes: sizes.try_get(0)?,
        catalog_bytes: sizes.try_get(1)?,
        relations: sizes.try_get(2)?,
    })
}
