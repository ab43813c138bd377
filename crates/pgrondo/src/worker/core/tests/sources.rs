//! Two databases, whose ids and leases collide, behind one set of slots.

use std::sync::Arc;
use std::time::Instant;

use super::simulation::{MS, weighing};
use crate::worker::core::sleeper::Answer;
use crate::worker::core::{Claimed, Core, Job, Row, SourceId};

const BOTH: [SourceId; 2] = [SourceId(0), SourceId(1)];

/// Each source's job 7 runs, under lease 1.
fn running_twins(now: Instant) -> Core<Arc<Job>> {
    let mut core = Core::new(2, now);
    core.set_slots(None, 4, now);
    for source in BOTH {
        core.source(source).may_work_until = Some(now + 1000 * MS);
        core.add_queue((source, None, "q"), weighing(1), now);
    }
    for order in core.pass(now, 0, || 1).orders {
        let row = Row {
            id: 7,
            ..Row::default()
        };
        let claimed = Claimed {
            jobs: vec![Arc::new(Job::new(Arc::clone(&order.claim), &row))],
            answer: Answer {
                jobs: 1,
                more: true,
                ..Answer::default()
            },
            limited: false,
            hint: None,
        };
        core.claimed(&order.claim, claimed, now);
    }
    core.source(BOTH[0]).schema_is_wrong = true;
    core.source(BOTH[1]).schema_is_wrong = true;
    let starts = core.pass(now, 0, || 2).starts;
    assert_ne!(starts[0].job.run_id(), starts[1].job.run_id());
    core
}

#[test]
fn news_from_one_source_stops_only_its_own_jobs() {
    let now = Instant::now();
    let mut core = running_twins(now);
    core.cancel(BOTH[1], vec![7], now);
    core.lose(BOTH[1], vec![1], now + MS, now + MS);
    core.fence(BOTH[1], now, now);
    let stopped: Vec<_> = core
        .stops
        .iter()
        .map(|(job, ..)| job.claim.source)
        .collect();
    assert_eq!(stopped, [BOTH[1]; 3]);
}

#[test]
fn a_source_that_may_not_claim_holds_up_no_other() {
    for source in BOTH {
        let now = Instant::now();
        let mut core = running_twins(now);
        core.source(source).schema_is_wrong = false;
        let orders = core.pass(now, 0, || 3).orders;
        assert!(matches!(&orders[..], [order] if order.claim.source == source));
    }
}
