//! Every interleaving of a small pool, checked with stateright.
//!
//! Children, jobs and time move freely. Mishaps (a crash, a cancel, a reload, a shut gate, a
//! shutdown, a late event, a deadline passing) draw on a budget, which makes the space finite.

use stateright::{Checker, Model, Property};

use super::super::{Answer, Blame, Event, Job, Phase, Policy, Protection, Time};
use super::world::{Step, World};
use super::{job, ms, policy};

struct Supervisor {
    start: World,
    jobs: i64,
    mishaps: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Moment {
    world: World,
    arrived: i64,
    mishaps: u8,
}

#[derive(Clone, Debug, PartialEq)]
enum Move {
    Normal(Step),
    Mishap(Step),
}

impl Model for Supervisor {
    type State = Moment;
    type Action = Move;

    fn init_states(&self) -> Vec<Moment> {
        vec![Moment {
            world: self.start.clone(),
            arrived: 0,
            mishaps: 0,
        }]
    }

    fn actions(&self, moment: &Moment, moves: &mut Vec<Move>) {
        let world = &moment.world;
        if world.broken.is_some() {
            return;
        }
        let mut steps = Vec::new();
        world.child_steps(&mut steps);
        if moment.arrived < self.jobs && world.jobs.len() < world.slots {
            steps.push(Step::Arrive(Job {
                timeout: Some(ms(1_000)),
                ..job(moment.arrived)
            }));
        }
        let is_due = world
            .state
            .next_turn()
            .is_some_and(|at| at <= world.state.now);
        steps.extend(is_due.then_some(Step::Wait(Time::ZERO)));
        moves.extend(steps.into_iter().map(Move::Normal));
        if moment.mishaps == self.mishaps {
            return;
        }
        let mut mishaps: Vec<_> = world.jobs.keys().copied().map(Step::Cancel).collect();
        let unharmed = (world.processes.iter()).filter(|(_, it)| !it.killed && !it.dismissed);
        mishaps.extend(unharmed.map(|(child, _)| Step::Exit(*child)));
        mishaps.extend((!is_due).then_some(Step::Wait(ms(100_000))));
        if !world.is_closed() {
            let reload = Step::Reload(world.policy().clone());
            mishaps.extend([reload, Step::Gate(!world.is_open()), Step::Close]);
        }
        if let Some(child) = world.last_dead {
            let blame = Blame::Jobs;
            mishaps
                .extend([Event::HungUp { child }, Event::Exited { child, blame }].map(Step::Echo));
        }
        moves.extend(mishaps.into_iter().map(Move::Mishap));
    }

    fn next_state(&self, moment: &Moment, action: Move) -> Option<Moment> {
        let mut next = moment.clone();
        next.mishaps += u8::from(matches!(action, Move::Mishap(_)));
        let (Move::Normal(step) | Move::Mishap(step)) = action;
        next.arrived += i64::from(matches!(step, Step::Arrive(_)));
        next.world.take(step);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("the rules hold", |_, moment| moment.world.broken.is_none()),
            Property::<Self>::always("a closed pool with no process has ended", |_, moment| {
                let world = &moment.world;
                let has_ended = world.state.has_ended(0) && world.jobs.is_empty();
                !world.is_closed() || !world.processes.is_empty() || has_ended
            }),
            Property::<Self>::sometimes("every job is judged", |model, moment| {
                moment.arrived == model.jobs && moment.world.jobs.is_empty()
            }),
            Property::<Self>::sometimes("a child is killed with a job in it", |_, moment| {
                let mut children = moment.world.state.children_of(0);
                children.any(|(_, phase, jobs)| {
                    matches!(phase, Phase::Killed { .. }) && !jobs.is_empty()
                })
            }),
        ]
    }
}

/// `PGRONDO_MODEL_MISHAPS` deepens the search.
fn check(start: World, jobs: i64) -> impl Checker<Supervisor> {
    let mishaps = std::env::var("PGRONDO_MODEL_MISHAPS").map_or(2, |n| n.parse().unwrap());
    let model = Supervisor {
        start,
        jobs,
        mishaps,
    };
    let checker = model.checker().spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    checker
}

/// One child, whose jobs have been so quick that more are sent ahead.
fn warmed_up() -> World {
    let mut world = World::new(policy(1, 1, 1), None);
    world.take(Step::Wait(Time::ZERO));
    let child = *world.processes.keys().next().unwrap();
    world.take(Step::Hello(child));
    while world.slots == 1 {
        world.take(Step::Arrive(job(0)));
        world.take(Step::Answer(child, 0, Answer::Done));
    }
    world
}

#[test]
fn every_interleaving_keeps_the_rules() {
    let recycling = Policy {
        max_jobs: Some(2),
        ..policy(1, 1, 2)
    };
    check(World::new(policy(0, 2, 1), None), 3).assert_properties();
    check(World::new(recycling, None), 3).assert_properties();
    check(warmed_up(), 3).assert_properties();
}

#[test]
fn the_model_finds_the_bug_when_a_protection_is_taken_out() {
    for (protection, rule) in [
        (Protection::Generations, "a late event touches no successor"),
        (
            Protection::Backoff,
            "a retry comes no sooner than its interval",
        ),
        (
            Protection::VerdictAfterExit,
            "a job is dead before its verdict",
        ),
    ] {
        let checker = check(World::new(policy(1, 1, 1), Some(protection)), 1);
        let path = checker.assert_any_discovery("the rules hold");
        assert_eq!(path.last_state().world.broken, Some(rule));
    }
}
