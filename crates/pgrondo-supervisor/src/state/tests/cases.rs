//! Single stories, to the millisecond.

use pgrondo::worker::Stop;

use super::super::*;
use super::story::{Story, finish, timed};
use super::{job, ms, policy};

#[test]
fn events_are_served_while_a_child_has_yet_to_attach() {
    let mut story = Story::new(policy(2, 2, 1));
    let (_silent, child) = (story.launch(), story.serving());
    assert_eq!(story.give(job(1)), [Command::Send { child, job: 1 }]);
    assert_eq!(
        story.exit(child),
        [finish(1, Verdict::Crashed { only_job: true })]
    );
    story.launch();
    assert_eq!(story.now, ms(500));
}

#[test]
fn a_child_that_fails_to_attach_is_tried_again_at_the_retry_interval_which_doubles() {
    let mut story = Story::new(policy(1, 1, 1));
    for launch_at in [0, 500, 1_500, 3_500, 7_500, 15_500, 25_500, 35_500] {
        let child = story.launch();
        assert_eq!(story.now, ms(launch_at));
        story.now += ms(120);
        story.exit(child);
        assert_eq!(story.slots(), 0);
    }
    let child = story.serving();
    story.give(job(1));
    story.answer(child, 1, Answer::Done);
    story.exit(child);
    story.launch();
    assert_eq!(story.now, ms(46_000), "an answer ends the run of failures");
}

#[test]
fn a_silent_child_is_killed_and_the_job_that_waited_for_it_goes_back() {
    let mut story = Story::new(policy(0, 1, 1));
    story.give(job(1));
    let child = story.launch();
    assert_eq!(story.next(), [finish(1, Verdict::Released)]);
    assert_eq!((story.now, story.slots()), (ms(7_500), 0));
    assert_eq!(story.next(), [Command::Kill { child }]);
    story.exit(child);
    story.launch();
    assert_eq!(story.now, ms(20_000));
}

#[test]
fn no_job_is_claimed_for_a_first_child_that_has_yet_to_attach() {
    let mut story = Story::new(policy(1, 4, 1));
    let child = story.launch();
    assert_eq!(story.slots(), 0);
    story.hello(child);
    assert_eq!(story.slots(), 2);
}

#[test]
fn exits_and_a_shutdown_are_handled_between_a_thousand_starts() {
    let mut story = Story::new(policy(1_000, 1_000, 1));
    for id in 0..10 {
        let child = story.serving();
        story.give(job(id));
        assert_eq!(
            story.exit(child),
            [finish(id, Verdict::Crashed { only_job: true })]
        );
    }
    assert_eq!(story.state.start_queue.len(), 990);
    let child = story.launch();
    assert_eq!(
        story.tell(Event::Close { pool: 0 }),
        [Command::Kill { child }]
    );
    story.exit(child);
    assert!(story.state.has_ended(0));
    assert_eq!(story.state.next_turn(), None);
}

#[test]
fn a_turn_looks_at_as_many_children_among_ten_thousand_as_among_ten() {
    let lookups = |size: usize| {
        let mut story = Story::new(policy(size, size, 1));
        let children: Vec<_> = (0..size / 2).map(|_| story.serving()).collect();
        for child in &children[..size / 5] {
            story.exit(*child);
        }
        let before = child::LOOKUPS.get();
        story.serving();
        story.give(job(1));
        story.answer(children[size / 5], 1, Answer::Done);
        story.exit(children[size / 5]);
        child::LOOKUPS.get() - before
    };
    assert_eq!(lookups(10), lookups(10_000));
}

#[test]
fn children_wait_at_no_cost_while_the_gate_is_shut() {
    let mut story = Story::new(policy(1, 1, 1));
    let (pool, open) = (0, false);
    story.tell(Event::Gate { pool, open });
    story.state.turn(Time::ZERO);
    assert_eq!((story.commands(), story.state.next_turn()), (vec![], None));
    story.tell(Event::Gate { pool, open: true });
    story.launch();
}

#[test]
fn a_timeout_asks_then_kills_and_the_neighbour_pays_nothing() {
    let mut story = Story::new(policy(1, 1, 2));
    let child = story.serving();
    story.give(timed(1));
    story.give(job(2));
    let (job, reason) = (1, Stop::Timeout);
    let [
        ask,
        Command::Launch {
            child: successor, ..
        },
    ] = story.next()[..]
    else {
        panic!("no successor");
    };
    assert_eq!(
        (story.now, ask),
        (ms(1_000), Command::Ask { child, job, reason })
    );
    story.hello(successor);
    assert_eq!(story.next(), [Command::Kill { child }]);
    assert_eq!(story.now, ms(6_000));
    let verdicts = [
        finish(1, Verdict::Stopped(reason)),
        finish(2, Verdict::Released),
    ];
    assert_eq!(story.exit(child), verdicts);
}

#[test]
fn a_job_sent_ahead_is_neither_timed_nor_charged_until_it_starts() {
    let mut story = Story::new(policy(1, 1, 1));
    let child = story.serving();
    story.warm_up(child);
    for job in [job(1), timed(2), timed(3)] {
        assert_eq!(story.give(job), [Command::Send { child, job: job.id }]);
    }
    assert_eq!(story.next(), [Command::Recall { child }]);
    assert_eq!((story.now, story.slots()), (ms(100), 1));
    story.now = ms(9_000);
    story.state.turn(story.now);
    assert_eq!(
        story.answer(child, 1, Answer::Done),
        [finish(1, Verdict::AsAnswered)]
    );
    assert_eq!(story.state.next_turn(), Some(ms(10_000)));
    let verdicts = [
        finish(2, Verdict::Crashed { only_job: true }),
        finish(3, Verdict::Released),
    ];
    assert_eq!(story.exit(child), verdicts);
}

#[test]
fn jobs_recalled_from_behind_a_slow_one_keep_their_order_and_are_not_kept_for_long() {
    let mut story = Story::new(policy(1, 1, 1));
    let child = story.serving();
    story.warm_up(child);
    (1..=3).for_each(|id| drop(story.give(job(id))));
    assert_eq!(story.next(), [Command::Recall { child }]);
    story.give(job(4));
    assert_eq!(story.answer(child, 2, Answer::Returned), []);
    assert_eq!(story.answer(child, 3, Answer::Returned), []);
    assert_eq!(
        story.answer(child, 1, Answer::Done)[1],
        Command::Send { child, job: 2 }
    );
    assert_eq!(story.next(), [3, 4].map(|id| finish(id, Verdict::Released)));
    assert_eq!(story.now, ms(600));
}

#[test]
fn jobs_are_recalled_from_a_child_that_keeps_answering_but_slowly() {
    let mut story = Story::new(policy(1, 1, 1));
    let child = story.serving();
    story.warm_up(child);
    (1..=500).for_each(|id| drop(story.give(job(id))));
    for id in 1..=3 {
        story.now += ms(30);
        story.answer(child, id, Answer::Done);
    }
    assert_eq!(
        (story.next(), story.now),
        (vec![Command::Recall { child }], ms(100))
    );
}

#[test]
fn a_pool_doubles_with_its_backlog_and_shrinks_to_nothing() {
    let mut story = Story::new(policy(0, 6, 1));
    let (mut children, mut sizes) = (Vec::new(), Vec::new());
    while children.len() < story.slots() {
        let new = children.len()..story.slots();
        new.clone()
            .for_each(|id| drop(story.give(job(id as JobId))));
        children.extend(new.map(|_| story.serving()));
        sizes.push(children.len());
    }
    assert_eq!(sizes, [1, 2, 4, 6]);
    for (id, child) in children.iter().enumerate() {
        story.answer(*child, id as JobId, Answer::Done);
    }
    let dismissals: Vec<_> = children
        .iter()
        .map(|&child| Command::Dismiss { child })
        .collect();
    assert_eq!((story.next(), story.now), (dismissals, ms(60_000)));
    children
        .into_iter()
        .for_each(|child| drop(story.exit(child)));
    assert_eq!((story.state.next_turn(), story.slots()), (None, 1));
}

#[test]
fn a_reload_replaces_children_one_by_one_and_keeps_those_whose_successor_fails() {
    let mut story = Story::new(policy(2, 2, 1));
    let old = [story.serving(), story.serving()];
    let (pool, policy) = (0, policy(2, 2, 1));
    story.tell(Event::Reload { pool, policy });
    let broken = story.launch();
    assert_eq!(story.exit(broken), []);
    assert_eq!(story.slots(), 2);
    for child in old {
        let new = story.launch();
        assert!(story.state.start_queue.is_empty());
        assert_eq!(story.hello(new), [Command::Dismiss { child }]);
    }
}

#[test]
fn an_old_child_serves_until_its_successor_has_attached() {
    let mut story = Story::new(Policy {
        max_age: Some(ms(3_000)),
        ..policy(1, 1, 1)
    });
    let child = story.serving();
    let new = story.launch();
    assert_eq!(story.now, ms(3_000));
    assert_eq!(story.give(job(1)), [Command::Send { child, job: 1 }]);
    assert_eq!(story.hello(new), []);
    assert_eq!(
        story.answer(child, 1, Answer::Done)[1],
        Command::Dismiss { child }
    );
}

#[test]
fn a_child_does_exactly_its_quota_and_its_successor_is_ready_by_then() {
    let mut story = Story::new(Policy {
        max_jobs: Some(8),
        ..policy(1, 1, 1)
    });
    let child = story.serving();
    let mut successor = None;
    for id in 1..=8 {
        assert_eq!(story.give(job(id)), [Command::Send { child, job: id }]);
        let commands = story.answer(child, id, Answer::Done);
        assert_eq!(commands.contains(&Command::Dismiss { child }), id == 8);
        successor = successor.or_else(|| (id == 6).then(|| story.serving()));
    }
    let child = successor.unwrap();
    assert_eq!(story.give(job(9)), [Command::Send { child, job: 9 }]);
}

#[test]
fn the_workers_deadline_cuts_the_grace_short_even_for_a_child_that_hung_up() {
    for hangs_up in [false, true] {
        let mut story = Story::new(policy(1, 1, 1));
        let child = story.serving();
        story.give(job(1));
        for (reason, deadline) in [(Stop::Cancel, None), (Stop::LeaseLost, Some(ms(300)))] {
            let (job, at) = (1, Place::Child(child));
            story.tell(Event::Stop {
                job,
                at,
                reason,
                deadline,
            });
        }
        if hangs_up {
            story.tell(Event::HungUp { child });
        }
        while !story.next().contains(&Command::Kill { child }) {}
        assert_eq!(story.now, ms(300));
        assert_eq!(
            story.exit(child),
            [finish(1, Verdict::Stopped(Stop::Cancel))]
        );
    }
}
