//! Long random walks, with any mix of settings, in virtual time.

use fastrand::Rng;

use super::super::{Blame, Event, Job, Policy};
use super::world::{Step, World};
use super::{job, ms, policy};

fn any_policy(rng: &mut Rng) -> Policy {
    let most = rng.usize(1..=4);
    let mut policy = policy(rng.usize(0..=most), most, rng.usize(1..=3));
    policy.concurrency = rng.usize(1..=policy.concurrency);
    policy.max_jobs = (rng.u8(..3) == 0).then(|| rng.u64(1..=60));
    policy.max_age = (rng.u8(..3) == 0).then(|| ms(rng.u64(1..30_000)));
    policy.idle_timeout = ms(rng.u64(1..10_000));
    policy
}

/// One step in `calm` is a mishap. Calm stretches let jobs prove quick enough to be sent ahead.
fn any_step(world: &World, rng: &mut Rng, calm: u32, next_job: i64) -> Option<Step> {
    if rng.u32(..calm) > 0 {
        let mut steps = vec![Step::Wait(ms(rng.u64(..2)))];
        world.child_steps(&mut steps);
        if world.jobs.len() < world.slots {
            steps.extend(vec![Step::Arrive(job(next_job)); 3]);
        }
        return rng.choice(steps);
    }
    let child = rng.choice(world.processes.keys().copied());
    Some(match rng.u8(..12) {
        0 => Step::Exit(child?),
        1 => Step::HangUp(child?),
        2 => Step::Recycle(child?),
        3 => Step::Cancel(*rng.choice(world.jobs.keys())?),
        4 => Step::Gate(!world.is_open() || rng.u8(..4) > 0),
        5 => Step::Reload(any_policy(rng)),
        6 => Step::Echo(Event::Exited {
            child: world.last_dead?,
            blame: Blame::Jobs,
        }),
        // The worker may not have heard yet that the slots went down.
        7 => Step::Arrive(Job {
            timeout: Some(ms(rng.u64(1..3_000))),
            may_go_ahead: rng.bool(),
            latest_start: rng.bool().then(|| world.state.now + ms(rng.u64(..1_000))),
            ..job(next_job)
        }),
        _ => Step::Wait(ms(rng.u64(..20_000))),
    })
}

#[test]
fn random_histories_keep_every_rule_and_end_with_every_job_judged() {
    let (mut saw_jobs_ahead, mut saw_jobs_taken_back) = (0, 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(any_policy(&mut rng), None);
        let calm = [2, 5, 50][seed as usize % 3];
        for next_job in 0..600 {
            world.shares_clock = rng.u8(..4) > 0;
            if let Some(step) = any_step(&world, &mut rng, calm, next_job) {
                world.take(step.clone());
                assert_eq!(world.broken, None, "seed {seed}, {step:?}: {world:#?}");
            }
            let mut processes = world.processes.values();
            saw_jobs_ahead += usize::from(processes.any(|it| it.jobs.len() > it.concurrency));
            let mut processes = world.processes.values();
            saw_jobs_taken_back += usize::from(processes.any(|it| !it.taken_back.is_empty()));
        }
        world.take(Step::Close);
        loop {
            let mut steps = Vec::new();
            world.child_steps(&mut steps);
            let Some(step) = rng.choice(steps) else { break };
            world.take(step);
        }
        assert_eq!(world.broken, None, "seed {seed}");
        assert!(world.jobs.is_empty(), "seed {seed}: {world:#?}");
        assert!(world.state.has_ended(0), "seed {seed}: {world:#?}");
    }
    assert!(saw_jobs_ahead > 1000, "only {saw_jobs_ahead}");
    assert!(saw_jobs_taken_back > 20, "only {saw_jobs_taken_back}");
}
