mod chunks;
mod simulation;
mod sources;

use std::sync::Arc;

use self::simulation::{CLAIM_TIME, HOME, Job, MS, Simulation, US, job, weighing};
use super::pace::MOST_BYTES;
use super::{Share, Stop};

/// Four slots in the middle of a backlog of fast jobs.
fn draining() -> Simulation {
    let mut sim = Simulation::new(4, ["q"]);
    sim.enqueue(20_000, job("q", 100 * US));
    sim.run(50 * MS);
    assert!(sim.core.ahead_count() > 50);
    sim
}

fn run_until_a_claim_is_under_way(sim: &mut Simulation) {
    while sim.core.queues[0].asked.is_none() {
        sim.run(100 * US);
    }
}

#[test]
fn fast_jobs_keep_few_slots_busy_with_few_claims() {
    let mut sim = Simulation::new(16, ["q"]);
    sim.enqueue(30_000, job("q", 100 * US));
    // The work itself takes 187 ms.
    sim.run(200 * MS);
    assert_eq!((sim.starts.len(), sim.released), (30_000, 0));
    assert!(sim.claims < 40, "{} claims", sim.claims);
    assert!(sim.starts.is_sorted_by_key(|start| start.0));
}

#[test]
fn slots_stay_busy_when_a_claim_takes_most_of_a_batchs_time() {
    let mut sim = Simulation::new(16, ["q"]);
    sim.claim_time = 7 * MS;
    sim.enqueue(10_000, job("q", MS));
    sim.run(100 * MS);
    let before = sim.starts.len();
    sim.run(400 * MS);
    let started = sim.starts.len() - before;
    assert!(started > 16 * 400 * 95 / 100, "{started} started");
}

#[test]
fn a_distant_database_keeps_the_slots_nearly_as_busy_whatever_the_jobs_take() {
    for (takes, percent) in [(1, 95), (5, 95), (20, 90), (50, 90), (100, 70)] {
        let mut sim = Simulation::new(4, ["q"]);
        sim.claim_time = 20 * MS;
        sim.enqueue(2000, job("q", takes * MS));
        sim.run(takes * 100 * MS + 100 * MS);
        let before = sim.starts.len();
        sim.run(takes * 200 * MS);
        let started = sim.starts.len() - before;
        assert!(started >= 8 * percent, "{takes} ms: {started} of 800");
        assert_eq!(sim.released, 0);
    }
}

#[test]
fn jobs_with_a_timeout_are_claimed_ahead_like_any_other() {
    let claims = ["", r#"{"timeout": 30}"#].map(|options| {
        let mut sim = Simulation::new(4, ["q"]);
        sim.enqueue(
            2000,
            Job {
                options,
                ..job("q", 100 * US)
            },
        );
        sim.run(100 * MS);
        assert_eq!(sim.starts.len(), 2000);
        sim.claims
    });
    assert!(claims[0] == claims[1] && claims[0] < 20, "{claims:?}");
}

#[test]
fn a_job_ahead_is_given_back_well_within_a_lease_period_however_far_it_may_be_claimed_ahead() {
    let mut sim = Simulation::new(1, ["q"]);
    sim.core.rules.horizon = 3_600_000 * MS;
    sim.enqueue(20, job("q", 100 * US));
    sim.enqueue(
        5,
        Job {
            options: r#"{"timeout": 100}"#,
            ..job("q", 60_000 * MS)
        },
    );
    sim.run(100 * MS);
    assert_eq!((sim.core.ahead_count(), sim.released), (4, 0));
    sim.run(sim.core.rules.lease / 2);
    assert_eq!(sim.released, 4);
}

#[test]
fn a_ticket_that_a_rival_has_locked_is_only_looked_at_for_a_while_and_then_claimed() {
    let mut sim = Simulation::new(4, ["q"]);
    sim.locked_until = Some(sim.now + 50 * MS);
    sim.enqueue(1, job("q", MS));
    sim.run(100 * MS);
    assert_eq!((sim.claims, sim.starts.len()), (1, 0));
    sim.run(100 * MS);
    assert_eq!(sim.starts.len(), 1);
}

fn many_names(count: usize) -> Vec<&'static str> {
    (0..count).map(|n| &*n.to_string().leak()).collect()
}

#[test]
fn ten_thousand_idle_queues_cost_a_few_looks_and_then_nothing() {
    let names = many_names(10_000);
    let mut sim = Simulation::new(16, names.clone());
    sim.run(100 * MS);
    assert_eq!((sim.looks, sim.claims), (20, 0));

    sim.enqueue(1, job(names[9000], MS));
    sim.run(10 * MS);
    assert_eq!((sim.starts.len(), sim.looks, sim.most_watched), (1, 20, 1));
}

#[test]
fn a_heavy_queue_keeps_its_share_among_a_thousand_with_work_and_each_gets_a_slot() {
    let names = many_names(1000);
    let light = names.iter().map(|name| (*name, weighing(1)));
    let mut sim = Simulation::sharing(8, light.chain([("heavy", weighing(1000))]));
    for name in &names {
        sim.enqueue(5, job(name, 100 * MS));
    }
    sim.enqueue(5000, job("heavy", 100 * MS));
    sim.run(15_000 * MS);
    assert!(names.iter().all(|name| sim.started(name) > 0));
    sim.starts.clear();
    sim.run(10_000 * MS);
    let percent = sim.started("heavy") * 100 / sim.starts.len();
    assert!((40..60).contains(&percent), "{percent}%");
    assert!(sim.most_watched < 20, "{} watched", sim.most_watched);
}

#[test]
fn slow_jobs_are_never_claimed_ahead() {
    for slots in [1, 16, 1000] {
        let mut sim = Simulation::new(slots, ["q"]);
        sim.enqueue(slots * 5, job("q", 50 * MS));
        sim.run(1000 * MS);
        assert_eq!((sim.starts.len(), sim.most_ahead), (slots * 5, 0));
    }
}

#[test]
fn jobs_that_turn_slow_are_given_back_soon_and_once() {
    let mut sim = Simulation::new(4, ["q"]);
    sim.enqueue(2000, job("q", 100 * US));
    sim.enqueue(2000, job("q", 1000 * MS));
    sim.run(200 * MS);
    let released = sim.released;
    assert!(released > 0);
    assert_eq!(sim.core.ahead_count(), 0);
    sim.run(5000 * MS);
    assert_eq!(sim.released, released);
}

#[test]
fn slow_jobs_after_a_lull_are_not_taken_on_the_word_of_fast_ones() {
    let mut sim = draining();
    sim.run(2000 * MS);
    sim.enqueue(1000, job("q", 1000 * MS));
    sim.most_ahead = 0;
    sim.run(50 * MS);
    assert!(sim.most_ahead <= 16, "{} ahead", sim.most_ahead);
}

#[test]
fn an_urgent_job_starts_within_a_few_milliseconds_of_work() {
    let mut sim = draining();
    for _ in 0..10 {
        let enqueued = sim.now;
        let urgent = sim.enqueue(
            1,
            Job {
                priority: 1,
                ..job("q", 100 * US)
            },
        );
        sim.run(23 * MS);
        let waited = sim.start_of(urgent).unwrap() - enqueued;
        assert!(
            waited <= sim.core.rules.horizon + 2 * CLAIM_TIME,
            "{waited:?}"
        );
    }
}

#[test]
fn a_pause_releases_what_is_ahead_and_what_is_on_its_way() {
    let mut sim = draining();
    run_until_a_claim_is_under_way(&mut sim);
    let started = sim.starts.len();
    sim.core.queue_changed(HOME, "q", sim.now);
    assert_eq!(sim.core.ahead_count(), 0);
    sim.run(CLAIM_TIME);
    assert_eq!(sim.core.ahead_count(), 0);
    assert!(sim.starts.len() <= started + 4 * 15);
}

#[test]
fn a_limited_queue_is_never_claimed_ahead() {
    let mut sim = Simulation::new(4, ["q"]);
    sim.limited = true;
    sim.enqueue(400, job("q", 100 * US));
    sim.run(1000 * MS);
    assert_eq!(
        (sim.starts.len(), sim.most_ahead, sim.released),
        (400, 0, 0)
    );
}

#[test]
fn large_jobs_are_claimed_ahead_within_the_byte_budget() {
    let bytes = 50_000;
    let mut sim = Simulation::new(4, ["q"]);
    sim.enqueue(
        1000,
        Job {
            bytes,
            ..job("q", 100 * US)
        },
    );
    sim.run(100 * MS);
    assert_eq!(sim.starts.len(), 1000);
    assert!(
        (10..=2 * MOST_BYTES / bytes).contains(&sim.most_ahead),
        "{}",
        sim.most_ahead
    );
}

#[test]
fn claims_stop_while_outcomes_pile_up() {
    let mut sim = Simulation::new(16, ["q"]);
    sim.finishes_land = false;
    sim.enqueue(50_000, job("q", 10 * US));
    sim.run(1000 * MS);
    assert!(sim.starts.len() < 40_000);
    sim.finishes_land = true;
    sim.run(1000 * MS);
    assert_eq!(sim.starts.len(), 50_000);
}

#[test]
fn queues_share_the_slots_by_weight_whatever_their_speed() {
    for (slots, takes) in [(1, 50 * MS), (8, 50 * MS), (8, MS), (8, 200 * US)] {
        let mut sim = Simulation::sharing(slots, [("a", weighing(3)), ("b", weighing(1))]);
        sim.enqueue(10_000, job("a", takes));
        sim.enqueue(10_000, job("b", takes));
        sim.run(takes * 1000);
        let ratio = sim.started("a") as f64 / sim.started("b") as f64;
        assert!(
            (2.5..3.5).contains(&ratio),
            "{slots} slots, {takes:?}: {ratio}"
        );
        assert!(
            sim.starts.len() > slots * 850,
            "{slots} slots, {takes:?}: {}",
            sim.starts.len()
        );
    }
}

#[test]
fn a_fast_queue_and_a_slow_one_do_not_starve_each_other() {
    let mut sim = Simulation::new(8, ["fast", "slow"]);
    sim.enqueue(30_000, job("fast", 200 * US));
    sim.run(50 * MS);
    sim.enqueue(1000, job("slow", 100 * MS));
    sim.run(1000 * MS);
    // Half the slots for a second would be 20,000 and 40.
    assert!(sim.started("fast") > 12_000, "{}", sim.started("fast"));
    assert!(sim.started("slow") > 30, "{}", sim.started("slow"));
}

#[test]
fn a_queue_keeps_to_its_own_limit_and_leaves_the_rest_to_others() {
    let mut sim = Simulation::sharing(
        8,
        [
            (
                "a",
                Share {
                    concurrency: Some(2),
                    weight: 100,
                },
            ),
            ("b", weighing(1)),
        ],
    );
    sim.enqueue(100, job("a", 1000 * MS));
    sim.enqueue(100, job("b", 1000 * MS));
    sim.run(50 * MS);
    assert_eq!((sim.started("a"), sim.started("b")), (2, 6));
}

#[test]
fn many_queues_drain_in_few_claims_with_little_in_hand() {
    let names = many_names(30);
    let mut sim = Simulation::new(16, names.clone());
    for name in names {
        sim.enqueue(500, job(name, 100 * US));
    }
    sim.run(250 * MS);
    assert_eq!((sim.starts.len(), sim.released), (15_000, 0));
    assert!(sim.claims <= 30 * 5, "{} claims", sim.claims);
    assert!(sim.most_ahead < 2500, "{} ahead", sim.most_ahead);
}

#[test]
fn a_solo_job_starts_once_it_is_the_only_job_held() {
    let mut sim = Simulation::new(4, ["q", "other"]);
    sim.enqueue(1, job("other", 60_000 * MS));
    sim.run(10 * MS);
    let last = sim.enqueue(
        3,
        Job {
            options: r#"{"solo": true}"#,
            ..job("q", 10 * MS)
        },
    );
    sim.enqueue(10, job("q", 10 * MS));
    sim.run(61_000 * MS);
    assert_eq!(sim.starts.len(), 14);
    for pair in sim
        .starts
        .windows(2)
        .filter(|pair| (1..=last).contains(&pair[0].0))
    {
        assert_eq!(pair[0].2, 1);
        assert!(pair[1].1 >= pair[0].1 + 10 * MS);
    }
}

#[test]
fn a_solo_job_with_a_timeout_does_not_wait_past_its_lease() {
    let mut sim = Simulation::new(4, ["q"]);
    sim.enqueue(1, job("q", 60_000 * MS));
    sim.run(10 * MS);
    let solo = sim.enqueue(
        1,
        Job {
            options: r#"{"solo": true, "timeout": 1}"#,
            ..job("q", MS)
        },
    );
    sim.run(sim.core.rules.lease);
    assert_eq!(sim.released, 1);
    sim.run(31_000 * MS);
    assert!(sim.start_of(solo).is_some());
}

#[test]
fn a_cancel_that_overtakes_its_claim_keeps_the_job_from_starting() {
    let mut sim = Simulation::new(4, ["q"]);
    let id = sim.enqueue(1, job("q", MS));
    run_until_a_claim_is_under_way(&mut sim);
    sim.core.cancel(HOME, vec![id], sim.now);
    sim.run(CLAIM_TIME);
    assert_eq!((sim.starts.len(), sim.released), (0, 1));
}

#[test]
fn an_empty_lease_stops_its_jobs_only_if_the_claim_had_returned_before_the_beat() {
    let mut sim = Simulation::new(1, ["q"]);
    sim.enqueue(1, job("q", 1000 * MS));
    let early = sim.now;
    sim.run(10 * MS);
    let run = Arc::clone(sim.core.running().next().unwrap());
    sim.core.lose(HOME, vec![run.claim.lease], early, sim.now);
    assert!(sim.core.stops.is_empty());
    sim.core.lose(HOME, vec![run.claim.lease], sim.now, sim.now);
    assert!(matches!(sim.core.stops[..], [(_, Stop::LeaseLost, _)]));
}

#[test]
fn a_claim_that_was_sent_before_a_fence_starts_nothing_after_it() {
    let mut sim = Simulation::new(1, ["q"]);
    sim.enqueue(1, job("q", MS));
    run_until_a_claim_is_under_way(&mut sim);
    sim.core.fence(HOME, sim.now, sim.now);
    sim.core.source(HOME).may_work_until = Some(sim.now + 1000 * MS);
    sim.run(CLAIM_TIME);
    assert_eq!((sim.starts.len(), sim.released), (0, 1));
}

#[test]
fn nothing_starts_once_the_last_heartbeat_is_too_old() {
    let mut sim = draining();
    let started = sim.starts.len();
    sim.core.source(HOME).may_work_until = Some(sim.now);
    sim.run(1000 * MS);
    assert_eq!((sim.starts.len(), sim.core.ahead_count()), (started, 0));
}
