//! Single stories, to the millisecond.

use super::super::*;
use super::{job, ms, policy};

struct Bench {
    state: State,
    now: Time,
}

impl Bench {
    fn new(policy: Policy) -> Self {
        let mut state = State::default();
        let pool = state.add_pool(policy);
        state.handle(Time::ZERO, Event::Gate { pool, open: true });
        let now = Time::ZERO;
        Self { state, now }
    }

    fn commands(&mut self) -> Vec<Command> {
        let is_news =
            |it: &Command| !matches!(it, Command::Slots { .. } | Command::ReportDeath { .. });
        self.state.commands.drain(..).filter(is_news).collect()
    }

    fn tell(&mut self, event: Event) -> Vec<Command> {
        self.state.handle(self.now, event);
        self.commands()
    }

    /// Sleeps as the loop would, until there is something to do.
    fn next(&mut self) -> Vec<Command> {
        loop {
            self.now = self.now.max(self.state.next_turn().expect("a next turn"));
            self.state.turn(self.now);
            let commands = self.commands();
            if !commands.is_empty() {
                return commands;
            }
        }
    }

    fn launch(&mut self) -> ChildId {
        match self.next()[..] {
            [Command::Launch { child, .. }] => child,
            ref other => panic!("no launch but {other:?}"),
        }
    }

    fn hello(&mut self, child: ChildId) -> Vec<Command> {
        let concurrency = self.state.pools[0].policy.jobs_per_child;
        self.tell(Event::Hello {
            child,
            concurrency,
            ahead: true,
        })
    }

    fn serving(&mut self) -> ChildId {
        let child = self.launch();
        self.hello(child);
        child
    }

    fn give(&mut self, job: Job) -> Vec<Command> {
        self.tell(Event::Job { pool: 0, job })
    }

    fn answer(&mut self, child: ChildId, job: JobId, answer: Answer) -> Vec<Command> {
        self.tell(Event::Answer { child, job, answer })
    }

    fn exit(&mut self, child: ChildId) -> Vec<Command> {
        let blame = Blame::Jobs;
        self.tell(Event::Exited { child, blame })
    }

    fn slots(&self) -> usize {
        self.state.pools[0].slots
    }

    fn warm_up(&mut self, child: ChildId) {
        for _ in 0..16 {
            self.give(job(0));
            self.answer(child, 0, Answer::Done);
        }
    }
}

fn finish(job: JobId, verdict: Verdict) -> Command {
    Command::Finish { job, verdict }
}

fn timed(id: JobId) -> Job {
    Job {
        timeout: Some(ms(1_000)),
        ..job(id)
    }
}

#[test]
fn events_are_served_while_a_child_has_yet_to_attach() {
    let mut bench = Bench::new(policy(2, 2, 1));
    let (_silent, child) = (bench.launch(), bench.serving());
    assert_eq!(bench.give(job(1)), [Command::Send { child, job: 1 }]);
    assert_eq!(
        bench.exit(child),
        [finish(1, Verdict::Crashed { alone: true })]
    );
    bench.launch();
    assert_eq!(bench.now, ms(500));
}

#[test]
fn a_child_that_fails_to_attach_is_tried_again_at_the_retry_interval_which_doubles() {
    let mut bench = Bench::new(policy(1, 1, 1));
    for launch_at in [0, 500, 1_500, 3_500, 7_500, 15_500, 25_500, 35_500] {
        let child = bench.launch();
        assert_eq!(bench.now, ms(launch_at));
        bench.now += ms(120);
        bench.exit(child);
        assert_eq!(bench.slots(), 0);
    }
    let child = bench.serving();
    bench.give(job(1));
    bench.answer(child, 1, Answer::Done);
    bench.exit(child);
    bench.launch();
    assert_eq!(bench.now, ms(46_000), "an answer ends the run of failures");
}

#[test]
fn a_silent_child_is_killed_and_the_job_that_waited_for_it_goes_back() {
    let mut bench = Bench::new(policy(0, 1, 1));
    bench.give(job(1));
    let child = bench.launch();
    assert_eq!(bench.next(), [finish(1, Verdict::Released)]);
    assert_eq!((bench.now, bench.slots()), (ms(7_500), 0));
    assert_eq!(bench.next(), [Command::Kill { child }]);
    bench.exit(child);
    bench.launch();
    assert_eq!(bench.now, ms(20_000));
}

#[test]
fn no_job_is_claimed_for_a_first_child_that_has_yet_to_attach() {
    let mut bench = Bench::new(policy(1, 4, 1));
    let child = bench.launch();
    assert_eq!(bench.slots(), 0);
    bench.hello(child);
    assert_eq!(bench.slots(), 2);
}

#[test]
fn exits_and_a_shutdown_are_handled_between_a_thousand_starts() {
    let mut bench = Bench::new(policy(1_000, 1_000, 1));
    for id in 0..10 {
        let child = bench.serving();
        bench.give(job(id));
        assert_eq!(
            bench.exit(child),
            [finish(id, Verdict::Crashed { alone: true })]
        );
    }
    assert_eq!(bench.state.start_queue.len(), 990);
    let child = bench.launch();
    assert_eq!(
        bench.tell(Event::Close { pool: 0 }),
        [Command::Kill { child }]
    );
    bench.exit(child);
    assert!(bench.state.has_ended(0));
    assert_eq!(bench.state.next_turn(), None);
}

#[test]
fn a_turn_looks_at_as_many_children_among_ten_thousand_as_among_ten() {
    let lookups = |size: usize| {
        let mut bench = Bench::new(policy(size, size, 1));
        let children: Vec<_> = (0..size / 2).map(|_| bench.serving()).collect();
        for child in &children[..size / 5] {
            bench.exit(*child);
        }
        let before = child::LOOKUPS.get();
        bench.serving();
        bench.give(job(1));
        bench.answer(children[size / 5], 1, Answer::Done);
        bench.exit(children[size / 5]);
        child::LOOKUPS.get() - before
    };
    assert_eq!(lookups(10), lookups(10_000));
}

#[test]
fn children_wait_at_no_cost_while_the_gate_is_shut() {
    let mut bench = Bench::new(policy(1, 1, 1));
    let (pool, open) = (0, false);
    bench.tell(Event::Gate { pool, open });
    bench.state.turn(Time::ZERO);
    assert_eq!((bench.commands(), bench.state.next_turn()), (vec![], None));
    bench.tell(Event::Gate { pool, open: true });
    bench.launch();
}

#[test]
fn a_timeout_asks_then_kills_and_the_neighbour_pays_nothing() {
    let mut bench = Bench::new(policy(1, 1, 2));
    let child = bench.serving();
    bench.give(timed(1));
    bench.give(job(2));
    let (job, reason) = (1, Reason::Timeout);
    let [
        ask,
        Command::Launch {
            child: successor, ..
        },
    ] = bench.next()[..]
    else {
        panic!("no successor");
    };
    assert_eq!(
        (bench.now, ask),
        (ms(1_000), Command::Ask { child, job, reason })
    );
    bench.hello(successor);
    assert_eq!(bench.next(), [Command::Kill { child }]);
    assert_eq!(bench.now, ms(6_000));
    let verdicts = [
        finish(1, Verdict::Stopped(reason)),
        finish(2, Verdict::Released),
    ];
    assert_eq!(bench.exit(child), verdicts);
}

#[test]
fn a_job_sent_ahead_is_neither_timed_nor_charged_until_it_starts() {
    let mut bench = Bench::new(policy(1, 1, 1));
    let child = bench.serving();
    bench.warm_up(child);
    for job in [job(1), timed(2), timed(3)] {
        assert_eq!(bench.give(job), [Command::Send { child, job: job.id }]);
    }
    assert_eq!(bench.next(), [Command::Recall { child }]);
    assert_eq!((bench.now, bench.slots()), (ms(100), 1));
    bench.now = ms(9_000);
    bench.state.turn(bench.now);
    assert_eq!(
        bench.answer(child, 1, Answer::Done),
        [finish(1, Verdict::AsAnswered)]
    );
    assert_eq!(bench.state.next_turn(), Some(ms(10_000)));
    let verdicts = [
        finish(2, Verdict::Crashed { alone: true }),
        finish(3, Verdict::Released),
    ];
    assert_eq!(bench.exit(child), verdicts);
}

#[test]
fn jobs_recalled_from_behind_a_slow_one_keep_their_order_and_are_not_kept_for_long() {
    let mut bench = Bench::new(policy(1, 1, 1));
    let child = bench.serving();
    bench.warm_up(child);
    (1..=3).for_each(|id| drop(bench.give(job(id))));
    assert_eq!(bench.next(), [Command::Recall { child }]);
    bench.give(job(4));
    assert_eq!(bench.answer(child, 2, Answer::Returned), []);
    assert_eq!(bench.answer(child, 3, Answer::Returned), []);
    assert_eq!(
        bench.answer(child, 1, Answer::Done)[1],
        Command::Send { child, job: 2 }
    );
    assert_eq!(bench.next(), [3, 4].map(|id| finish(id, Verdict::Released)));
    assert_eq!(bench.now, ms(600));
}

#[test]
fn jobs_are_recalled_from_a_child_that_keeps_answering_but_slowly() {
    let mut bench = Bench::new(policy(1, 1, 1));
    let child = bench.serving();
    bench.warm_up(child);
    (1..=500).for_each(|id| drop(bench.give(job(id))));
    for id in 1..=3 {
        bench.now += ms(30);
        bench.answer(child, id, Answer::Done);
    }
    assert_eq!(
        (bench.next(), bench.now),
        (vec![Command::Recall { child }], ms(100))
    );
}

#[test]
fn a_pool_doubles_with_its_backlog_and_shrinks_to_nothing() {
    let mut bench = Bench::new(policy(0, 6, 1));
    let (mut children, mut sizes) = (Vec::new(), Vec::new());
    while children.len() < bench.slots() {
        let new = children.len()..bench.slots();
        new.clone()
            .for_each(|id| drop(bench.give(job(id as JobId))));
        children.extend(new.map(|_| bench.serving()));
        sizes.push(children.len());
    }
    assert_eq!(sizes, [1, 2, 4, 6]);
    for (id, child) in children.iter().enumerate() {
        bench.answer(*child, id as JobId, Answer::Done);
    }
    let dismissals: Vec<_> = children
        .iter()
        .map(|&child| Command::Dismiss { child })
        .collect();
    assert_eq!((bench.next(), bench.now), (dismissals, ms(60_000)));
    children
        .into_iter()
        .for_each(|child| drop(bench.exit(child)));
    assert_eq!((bench.state.next_turn(), bench.slots()), (None, 1));
}

#[test]
fn a_reload_replaces_children_one_by_one_and_keeps_those_whose_successor_fails() {
    let mut bench = Bench::new(policy(2, 2, 1));
    let old = [bench.serving(), bench.serving()];
    let (pool, policy) = (0, policy(2, 2, 1));
    bench.tell(Event::Reload { pool, policy });
    let broken = bench.launch();
    assert_eq!(bench.exit(broken), []);
    assert_eq!(bench.slots(), 2);
    for child in old {
        let new = bench.launch();
        assert!(bench.state.start_queue.is_empty());
        assert_eq!(bench.hello(new), [Command::Dismiss { child }]);
    }
}

#[test]
fn an_old_child_serves_until_its_successor_has_attached() {
    let mut bench = Bench::new(Policy {
        max_age: Some(ms(3_000)),
        ..policy(1, 1, 1)
    });
    let child = bench.serving();
    let new = bench.launch();
    assert_eq!(bench.now, ms(3_000));
    assert_eq!(bench.give(job(1)), [Command::Send { child, job: 1 }]);
    assert_eq!(bench.hello(new), []);
    assert_eq!(
        bench.answer(child, 1, Answer::Done)[1],
        Command::Dismiss { child }
    );
}

#[test]
fn a_child_does_exactly_its_quota_and_its_successor_is_ready_by_then() {
    let mut bench = Bench::new(Policy {
        max_jobs: Some(8),
        ..policy(1, 1, 1)
    });
    let child = bench.serving();
    let mut successor = None;
    for id in 1..=8 {
        assert_eq!(bench.give(job(id)), [Command::Send { child, job: id }]);
        let commands = bench.answer(child, id, Answer::Done);
        assert_eq!(commands.contains(&Command::Dismiss { child }), id == 8);
        successor = successor.or_else(|| (id == 6).then(|| bench.serving()));
    }
    let child = successor.unwrap();
    assert_eq!(bench.give(job(9)), [Command::Send { child, job: 9 }]);
}
