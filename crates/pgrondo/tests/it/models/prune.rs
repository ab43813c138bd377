//! One sealed segment on its way to `TRUNCATE`, after `62_carry.sql` and `63_prune.sql`.
//!
//! Meanwhile a job in it runs and ends, two producers that read the hint long ago write to it, and a
//! dump takes its snapshot before its locks.

use stateright::{Checker, Model, Property};

const KEEPS_JOBS: &str = "a job keeps its rows until its retention has passed";
const KEEPS_DUMPS: &str = "a dump has every job that was live in its snapshot";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protection {
    CarryLocksTicket,
    RetireWaitsForWriters,
    PruneChecksUnderLock,
    ReadCommitted,
    PruneWaitsForOlderSnapshots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Segment,
    Overflow,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Life {
    Unborn,
    Uncommitted,
    Live,
    /// The finish holds the ticket's lock, and has written the result there.
    Finishing(Place),
    Ended(Place),
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Job {
    life: Life,
    /// Where its args are, and where its ticket points.
    home: Place,
    /// Its id is above the last that the segment had when it retired.
    is_late: bool,
}

impl Job {
    fn has_ticket_here(self) -> bool {
        matches!(self.life, Life::Live | Life::Finishing(_)) && self.home == Place::Segment
    }

    fn must_be_carried(self) -> bool {
        self.has_ticket_here() || self.life == Life::Ended(Place::Segment)
    }

    fn is_writing_here(self) -> bool {
        matches!(
            self.life,
            Life::Uncommitted | Life::Finishing(Place::Segment)
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Segment {
    Sealed,
    /// `_empty` has looked for writers, and counts the stragglers next.
    HasNoWriter,
    Retired,
    Checked,
    Locked,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Dump {
    NotBegun,
    Snapshot { needs_segment: bool, is_older: bool },
    Complete,
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct State {
    segment: Segment,
    jobs: [Job; 3],
    dump: Dump,
    was_revived: bool,
}

impl State {
    fn is_in_use(&self) -> bool {
        let is_committed = |job: &Job| !matches!(job.life, Life::Unborn | Life::Uncommitted);
        (self.jobs.iter()).any(|job| job.has_ticket_here() || (job.is_late && is_committed(job)))
    }

    fn revive(&mut self) -> Segment {
        self.was_revived = true;
        Segment::Sealed
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Live(usize),
    Carry(usize),
    Upkeep,
    Dump,
}

struct Ring {
    without: Option<Protection>,
}

impl Ring {
    fn has(&self, protection: Protection) -> bool {
        self.without != Some(protection)
    }

    fn live(state: &mut State, index: usize) -> Option<()> {
        let job = &mut state.jobs[index];
        job.life = match job.life {
            // It waits for the lock, and then writes to a segment that is not being pruned.
            Life::Unborn if matches!(state.segment, Segment::Locked | Segment::Free) => {
                return None;
            }
            Life::Unborn => {
                job.is_late = state.segment != Segment::Sealed;
                Life::Uncommitted
            }
            Life::Uncommitted => Life::Live,
            Life::Live => Life::Finishing(job.home),
            Life::Finishing(result) => Life::Ended(result),
            Life::Ended(_) => Life::Expired,
            Life::Expired => return None,
        };
        Some(())
    }

    fn carry(&self, job: &mut Job) -> Option<()> {
        match job.life {
            _ if !job.must_be_carried() => return None,
            Life::Finishing(_) if self.has(Protection::CarryLocksTicket) => return None,
            Life::Ended(_) => job.life = Life::Ended(Place::Overflow),
            _ => {}
        }
        job.home = Place::Overflow;
        Some(())
    }

    fn upkeep(&self, state: &mut State) -> Option<Segment> {
        let any = |test: fn(Job) -> bool| state.jobs.into_iter().any(test);
        let has_older_reader = matches!(state.dump, Dump::Snapshot { is_older: true, .. });
        Some(match state.segment {
            Segment::Sealed
                if any(|job| job.life == Life::Uncommitted)
                    && self.has(Protection::RetireWaitsForWriters) =>
            {
                return None;
            }
            Segment::Sealed => {
                state.jobs.iter_mut().for_each(|job| job.is_late = false);
                Segment::HasNoWriter
            }
            Segment::HasNoWriter if any(Job::must_be_carried) => Segment::Sealed,
            Segment::HasNoWriter => {
                if let Dump::Snapshot { is_older, .. } = &mut state.dump {
                    *is_older = true;
                }
                Segment::Retired
            }
            Segment::Retired if state.is_in_use() => state.revive(),
            Segment::Retired
                if has_older_reader && self.has(Protection::PruneWaitsForOlderSnapshots) =>
            {
                return None;
            }
            Segment::Retired => Segment::Checked,
            Segment::Checked if any(Job::is_writing_here) => Segment::Retired,
            Segment::Checked => Segment::Locked,
            // At a stricter level the second check has the first one's snapshot, and its answer.
            Segment::Locked
                if state.is_in_use()
                    && self.has(Protection::PruneChecksUnderLock)
                    && self.has(Protection::ReadCommitted) =>
            {
                state.revive()
            }
            Segment::Locked => {
                state.jobs.iter_mut().for_each(truncate);
                Segment::Free
            }
            Segment::Free => return None,
        })
    }

    fn dump(state: &State) -> Option<Dump> {
        Some(match (state.dump, state.segment) {
            (Dump::NotBegun, _) => Dump::Snapshot {
                needs_segment: state.jobs.into_iter().any(Job::has_ticket_here),
                is_older: false,
            },
            (Dump::Snapshot { needs_segment, .. }, Segment::Free) if needs_segment => {
                Dump::Incomplete
            }
            (Dump::Snapshot { .. }, segment) if segment != Segment::Locked => Dump::Complete,
            _ => return None,
        })
    }
}

fn truncate(job: &mut Job) {
    if job.home == Place::Segment {
        job.home = Place::Gone;
    }
    if job.life == Life::Ended(Place::Segment) {
        job.life = Life::Ended(Place::Gone);
    }
}

impl Model for Ring {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let job = |life| Job {
            life,
            home: Place::Segment,
            is_late: false,
        };
        vec![State {
            segment: Segment::Sealed,
            jobs: [Life::Live, Life::Unborn, Life::Unborn].map(job),
            dump: Dump::NotBegun,
            was_revived: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend([Action::Upkeep, Action::Dump]);
        actions.extend((0..3).map(Action::Live));
        if state.segment == Segment::Sealed {
            actions.extend((0..3).map(Action::Carry));
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = *last;
        match action {
            Action::Live(i) => Self::live(&mut state, i)?,
            Action::Carry(i) => self.carry(&mut state.jobs[i])?,
            Action::Upkeep => state.segment = self.upkeep(&mut state)?,
            Action::Dump => state.dump = Self::dump(last)?,
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(KEEPS_JOBS, |_, state: &State| {
                state.jobs.iter().all(|job| match job.life {
                    Life::Unborn | Life::Expired => true,
                    life => job.home != Place::Gone && life != Life::Ended(Place::Gone),
                })
            }),
            Property::always(KEEPS_DUMPS, |_, state: &State| {
                state.dump != Dump::Incomplete
            }),
            Property::sometimes("a revived segment is pruned", |_, state: &State| {
                let is_any_live = state.jobs.iter().any(|job| job.life == Life::Live);
                state.was_revived && state.segment == Segment::Free && is_any_live
            }),
        ]
    }
}

#[test]
fn no_interleaving_with_carry_and_prune_loses_a_row() {
    let checker = Ring { without: None }.checker().spawn_bfs().join();
    println!("prune: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn a_row_is_lost_without_each_protection() {
    for (protection, rule) in [
        (Protection::CarryLocksTicket, KEEPS_JOBS),
        (Protection::RetireWaitsForWriters, KEEPS_JOBS),
        (Protection::PruneChecksUnderLock, KEEPS_JOBS),
        (Protection::ReadCommitted, KEEPS_JOBS),
        (Protection::PruneWaitsForOlderSnapshots, KEEPS_DUMPS),
    ] {
        let without = Some(protection);
        let checker = Ring { without }.checker().spawn_bfs().join();
        assert!(checker.discovery(rule).is_some(), "{protection:?}");
    }
}
