//! One job, two workers and a rescuer, after `32_leases.sql` and the worker's heartbeat.
//!
//! Time passes in ticks, at any point, and any message may be lost or late. So an outage or a dead
//! worker is a run of ticks with no beat. A worker has one beat under way at a time.

use stateright::{Checker, HasDiscoveries, Model, Property};

const PERIOD: u8 = 2;
const CLAIMS: u8 = 2;

const HOLDER_ENDS: &str = "only the lease's holder ends the job";
const STAYS_ENDED: &str = "a completed job stays completed";
const RUNS_ALONE: &str = "the job never runs twice at once";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protection {
    FinishChecksLease,
    RescueLocksTicket,
    WorkerStopsInTime,
    BeatMayCrossClaim,
}

/// A worker and which of its claims.
type Lease = (usize, u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Ticket {
    Ready,
    /// `disowned`: its worker's last beat left it out, and cannot have crossed the claim.
    Running {
        lease: Lease,
        age: u8,
        disowned: bool,
    },
    Completed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Task {
    #[default]
    Idle,
    Claiming,
    Claimed,
    Running,
    Finishing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Beat {
    listed: Option<Lease>,
    age: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Worker {
    task: Task,
    claims: u8,
    beat: Option<Beat>,
    /// Since its last beat arrived, as the database counts; since it was sent, as the worker does.
    silence: u8,
    unconfirmed: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct State {
    ticket: Ticket,
    workers: [Worker; 2],
    is_picked: bool,
    was_completed: bool,
    was_rescued: bool,
    stale_finish_taken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Tick,
    Pick,
    TakeBack,
    Advance(usize),
    LoseClaim(usize),
    SendBeat(usize),
    DeliverBeat(usize),
    LoseBeat(usize),
}

struct Leases {
    without: Option<Protection>,
}

fn older(age: &mut u8) {
    *age = PERIOD.min(*age + 1);
}

impl Leases {
    fn has(&self, protection: Protection) -> bool {
        self.without != Some(protection)
    }

    fn tick(&self, state: &mut State) {
        if let Ticket::Running { age, .. } = &mut state.ticket {
            older(age);
        }
        for worker in &mut state.workers {
            older(&mut worker.silence);
            older(&mut worker.unconfirmed);
            if let Some(beat) = &mut worker.beat {
                older(&mut beat.age);
            }
            if worker.unconfirmed == PERIOD
                && worker.task != Task::Finishing
                && self.has(Protection::WorkerStopsInTime)
            {
                worker.task = Task::Idle;
            }
        }
    }

    fn advance(&self, state: &mut State, index: usize) -> Option<()> {
        let is_locked = state.is_picked && self.has(Protection::RescueLocksTicket);
        let worker = &mut state.workers[index];
        let mine = (index, worker.claims);
        worker.task = match (worker.task, state.ticket) {
            (Task::Idle, _) if worker.claims < CLAIMS && worker.unconfirmed < PERIOD => {
                worker.claims += 1;
                Task::Claiming
            }
            (Task::Idle, _) => return None,
            (Task::Claiming, Ticket::Ready) => {
                state.ticket = Ticket::Running {
                    lease: mine,
                    age: 0,
                    disowned: false,
                };
                Task::Claimed
            }
            (Task::Claimed, _) => Task::Running,
            (Task::Running, _) => Task::Finishing,
            (Task::Finishing, _) if is_locked => return None,
            (Task::Finishing, Ticket::Running { lease, .. })
                if lease == mine || !self.has(Protection::FinishChecksLease) =>
            {
                state.stale_finish_taken |= lease != mine;
                (state.ticket, state.was_completed) = (Ticket::Completed, true);
                Task::Idle
            }
            (Task::Claiming | Task::Finishing, _) => Task::Idle,
        };
        Some(())
    }

    fn deliver_beat(&self, state: &mut State, index: usize) -> Option<()> {
        let worker = &mut state.workers[index];
        let beat = worker.beat.take()?;
        (worker.silence, worker.unconfirmed) = (0, beat.age);
        if let Ticket::Running {
            lease,
            age,
            disowned,
        } = &mut state.ticket
            && lease.0 == index
        {
            let is_newer = *age == PERIOD || !self.has(Protection::BeatMayCrossClaim);
            *disowned = is_newer && beat.listed != Some(*lease);
        }
        Some(())
    }
}

impl Model for Leases {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            ticket: Ticket::Ready,
            workers: [Worker::default(); 2],
            is_picked: false,
            was_completed: false,
            was_rescued: false,
            stale_finish_taken: false,
        }]
    }

    fn actions(&self, _: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([Tick, Pick, TakeBack]);
        for i in 0..2 {
            actions.extend([Advance, LoseClaim, SendBeat, DeliverBeat, LoseBeat].map(|of| of(i)));
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = *last;
        match (action, last.ticket) {
            (Action::Tick, _) => self.tick(&mut state),
            (
                Action::Pick,
                Ticket::Running {
                    lease, disowned, ..
                },
            ) if disowned || last.workers[lease.0].silence == PERIOD => state.is_picked = true,
            (Action::TakeBack, _) if last.is_picked => {
                (state.ticket, state.is_picked, state.was_rescued) = (Ticket::Ready, false, true);
            }
            (Action::Advance(i), _) => self.advance(&mut state, i)?,
            (Action::LoseClaim(i), _) if last.workers[i].task == Task::Claimed => {
                state.workers[i].task = Task::Idle;
            }
            (Action::SendBeat(i), _) if last.workers[i].beat.is_none() => {
                let worker = &mut state.workers[i];
                let listed = (worker.task != Task::Idle).then_some((i, worker.claims));
                worker.beat = Some(Beat { listed, age: 0 });
            }
            (Action::DeliverBeat(i), _) => self.deliver_beat(&mut state, i)?,
            (Action::LoseBeat(i), _) => state.workers[i].beat = None,
            _ => return None,
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(HOLDER_ENDS, |_, state: &State| !state.stale_finish_taken),
            Property::always(STAYS_ENDED, |_, state: &State| {
                state.was_completed == (state.ticket == Ticket::Completed)
            }),
            Property::always(RUNS_ALONE, |_, state: &State| {
                !(state.workers.iter()).all(|worker| worker.task == Task::Running)
            }),
            Property::sometimes("a rescued job completes", |_, state: &State| {
                state.was_rescued && state.was_completed
            }),
            Property::sometimes("a lost claim is noticed", |_, state: &State| {
                matches!(state.ticket, Ticket::Running { disowned: true, .. })
            }),
        ]
    }
}

#[test]
fn no_interleaving_of_beats_rescues_and_finishes_breaks_a_rule() {
    let checker = Leases { without: None }.checker().spawn_bfs().join();
    println!("leases: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn a_rule_breaks_without_each_protection() {
    for (protection, rule) in [
        (Protection::FinishChecksLease, HOLDER_ENDS),
        (Protection::RescueLocksTicket, STAYS_ENDED),
        (Protection::WorkerStopsInTime, RUNS_ALONE),
        (Protection::BeatMayCrossClaim, RUNS_ALONE),
    ] {
        let without = Some(protection);
        let until_broken = HasDiscoveries::AnyOf([rule].into());
        let checker = Leases { without }.checker().finish_when(until_broken);
        let found = checker.spawn_bfs().join().discovery(rule);
        assert!(found.is_some(), "{protection:?}");
    }
}
