//! Gathering chunks, and backing off.

use std::time::Duration;

use super::simulation::{HOME, Job, MS, Simulation, US, job};
use crate::worker::core::{BackOff, Chunking, Scope};

fn row(options: &'static str) -> Job {
    Job {
        kind: "row",
        options,
        ..job("q", 50 * MS)
    }
}

fn gathering(slots: usize, size: usize, wait: Duration) -> Simulation {
    let mut sim = Simulation::new(slots, ["q"]);
    (sim.core).set_chunks(None, [("row".to_owned(), Chunking { size, wait })].into());
    sim
}

fn sizes(sim: &Simulation) -> Vec<usize> {
    sim.chunks.iter().map(Vec::len).collect()
}

#[test]
fn a_backlog_fills_each_chunk_with_about_one_claim_and_each_takes_one_slot() {
    let mut sim = gathering(2, 100, 1000 * MS);
    sim.enqueue(4000, row(""));
    sim.run(500 * MS);
    assert_eq!(sizes(&sim), [100; 20]);
    assert!(
        sim.claims < 30 && sim.released == 0,
        "{} claims",
        sim.claims
    );
}

#[test]
fn the_wait_counts_from_the_first_job_and_holds_no_slot() {
    let mut sim = gathering(1, 100, 1000 * MS);
    let began = sim.now;
    for _ in 0..5 {
        sim.enqueue(1, row(""));
        sim.enqueue(1, job("q", MS));
        sim.run(300 * MS);
    }
    assert_eq!(sizes(&sim), [4]);
    assert_eq!((sim.start_of(0).unwrap() - began).as_millis() / 10, 100);
    assert!(sim.start_of(1).unwrap() - began < 10 * MS);
}

#[test]
fn a_chunk_whose_args_have_spent_the_byte_budget_starts_early() {
    let mut sim = gathering(1, 100, 60_000 * MS);
    sim.core.rules.byte_budget = Some(1000);
    sim.enqueue(3, row(""));
    sim.large_args = 999;
    sim.run(100 * MS);
    assert!(sizes(&sim).is_empty());
    sim.large_args = 1000;
    sim.run(100 * MS);
    assert_eq!(sizes(&sim), [3]);
}

#[test]
fn a_chunk_has_the_jobs_of_one_key() {
    let mut sim = gathering(1, 10, 100 * MS);
    for _ in 0..25 {
        sim.enqueue(1, row(r#"{"key": "even"}"#));
        sim.enqueue(1, row(r#"{"key": "odd"}"#));
    }
    sim.run(1000 * MS);
    assert_eq!(sizes(&sim), [10, 10, 10, 10, 5, 5]);
    assert!(
        sim.chunks
            .iter()
            .all(|ids| ids.iter().all(|id| id % 2 == ids[0] % 2))
    );
}

#[test]
fn jobs_of_many_keys_are_not_hoarded() {
    let mut sim = gathering(2, 1000, 1000 * MS);
    for key in 0..5000 {
        sim.enqueue(1, row(format!(r#"{{"key": "{key}"}}"#).leak()));
    }
    sim.run(2000 * MS);
    let most_held = sim.starts.iter().map(|start| start.2).max().unwrap();
    assert!(sim.starts.len() > 70 && most_held < 40, "{most_held} held");
}

#[test]
fn a_job_with_a_timeout_starts_well_within_its_lease_however_long_the_wait() {
    let mut sim = gathering(1, 100, 600_000 * MS);
    sim.enqueue(1, row(""));
    sim.enqueue(1, row(r#"{"timeout": 60}"#));
    sim.run(sim.core.rules.lease / 2);
    assert_eq!(sizes(&sim), [2]);
}

#[test]
fn a_chunk_that_finds_no_slot_is_given_back() {
    let mut sim = gathering(1, 100, 100 * MS);
    sim.enqueue(3, row(""));
    sim.enqueue(1, job("q", 600_000 * MS));
    sim.run(sim.core.rules.lease / 2);
    assert_eq!((sim.released, sim.chunks.len()), (3, 0));
}

#[test]
fn chunks_and_fast_single_jobs_take_turns() {
    let mut sim = gathering(1, 10, MS);
    for _ in 0..100 {
        sim.enqueue(
            10,
            Job {
                takes: MS,
                ..row("")
            },
        );
        sim.enqueue(90, job("q", 50 * US));
    }
    sim.run(300 * MS);
    let in_chunks: usize = sizes(&sim).iter().sum();
    assert!(
        in_chunks > 200 && sim.starts.len() > 2000,
        "{in_chunks} of {}",
        sim.starts.len()
    );
}

/// Two slots in a backlog of fast jobs, whose ids are even for one key and odd for the other.
fn draining_two_keys() -> Simulation {
    let mut sim = Simulation::new(2, ["q"]);
    for _ in 0..5000 {
        for options in [r#"{"key": "even"}"#, r#"{"key": "odd"}"#] {
            sim.enqueue(
                1,
                Job {
                    options,
                    ..job("q", 100 * US)
                },
            );
        }
    }
    sim.run(50 * MS);
    super::run_until_a_claim_is_under_way(&mut sim);
    sim
}

#[test]
fn a_back_off_gives_back_its_keys_jobs_in_hand_and_on_their_way() {
    let mut sim = draining_two_keys();
    let (before, claims) = (sim.starts.len(), sim.claims);
    // No later claim brings any job.
    sim.locked_until = Some(sim.now + 1000 * MS);
    let back_off = BackOff {
        queue: "q".into(),
        key: Some("odd".into()),
    };
    sim.core.back_off(HOME, back_off, sim.now);
    sim.run(50 * MS);
    let later = &sim.starts[before..];
    assert!(later.len() > 50 && sim.released > 50 && sim.claims > claims);
    assert!(later.iter().all(|start| start.0 % 2 == 0));
}

#[test]
fn a_worker_whose_own_job_backs_off_starts_and_claims_nothing_until_the_database_knows() {
    let mut sim = draining_two_keys();
    sim.backs_off = Some(Scope::Queue);
    let (starts, claims) = (sim.starts.len(), sim.claims);
    sim.run(50 * MS);
    assert_eq!((sim.starts.len(), sim.claims), (starts, claims));
    assert_eq!(sim.core.source(HOME).unsent_back_offs, 2);
}
