//! Stories of jobs that wait in a child which has stopped answering.

use super::super::*;
use super::story::{Story, finish, timed};
use super::{job, ms, policy};

/// One quick child, which runs job 1.
fn busy_child(shares_clock: bool) -> (Story, ChildId) {
    let mut story = Story::new(policy(1, 1, 1));
    story.shares_clock = shares_clock;
    let child = story.serving();
    story.warm_up(child);
    story.give(job(1));
    (story, child)
}

/// The same, with job 2 behind it, at the moment when the socket is to be drained.
fn silent_child() -> (Story, ChildId) {
    let (mut story, child) = busy_child(true);
    let (job, start_by) = (2, ms(250));
    assert_eq!(
        story.give(timed(job)),
        [Command::SendAhead {
            child,
            job,
            start_by
        }]
    );
    assert_eq!(story.next(), [Command::Recall { child }]);
    assert_eq!(story.next(), [Command::DrainSocket { child }]);
    assert_eq!(story.now, start_by);
    (story, child)
}

fn due_by(id: JobId, millis: u64) -> Job {
    Job {
        latest_start: Some(ms(millis)),
        ..timed(id)
    }
}

#[test]
fn a_job_that_was_taken_back_returns_to_its_child_only_after_the_late_answer() {
    let (mut story, child) = silent_child();
    let job = 2;
    assert_eq!(
        story.tell(Event::SocketDrained { child }),
        [Command::TakeBack { child, job }]
    );
    assert_eq!(
        story.answer(child, 1, Answer::Done),
        [finish(1, Verdict::AsAnswered)]
    );
    assert_eq!(
        story.answer(child, job, Answer::Returned),
        [Command::Send { child, job }]
    );
}

#[test]
fn a_job_stays_if_the_outcome_before_it_lay_in_the_socket() {
    let (mut story, child) = silent_child();
    story.answer(child, 1, Answer::Done);
    assert_eq!(story.tell(Event::SocketDrained { child }), []);
    assert_eq!(
        story.exit(child),
        [finish(2, Verdict::Crashed { only_job: true })]
    );
}

#[test]
fn nothing_is_taken_back_from_a_child_that_is_no_longer_heard() {
    let (mut story, child) = silent_child();
    let failure = true;
    story.tell(Event::Kill { child, failure });
    assert_eq!(story.tell(Event::SocketDrained { child }), []);
}

#[test]
fn a_child_that_never_answers_a_job_that_was_taken_back_is_replaced() {
    let (mut story, child) = silent_child();
    story.tell(Event::SocketDrained { child });
    story.answer(child, 1, Answer::Done);
    // The pool has no usable place now, so the job goes to other workers long before the kill.
    assert_eq!(story.next(), [finish(2, Verdict::Released)]);
    assert_eq!(story.now, ms(750));
    assert_eq!(story.next(), [Command::Kill { child }]);
    assert_eq!(story.now, ms(5_250));
}

#[test]
fn a_child_without_our_clock_keeps_its_jobs_and_gets_none_with_a_latest_start_ahead() {
    let (mut story, child) = busy_child(false);
    assert_eq!(story.give(job(2)), [Command::Send { child, job: 2 }]);
    assert_eq!(story.give(due_by(3, 30_000)), []);
    assert_eq!(story.next(), [Command::Recall { child }]);
    assert_eq!(story.next(), [finish(3, Verdict::Released)]);
    assert_eq!(story.tell(Event::SocketDrained { child }), []);
}

#[test]
fn a_job_with_a_timeout_never_starts_after_the_time_that_rescue_counts_from() {
    let (mut story, child) = busy_child(true);
    let (job, start_by) = (2, ms(40));
    assert_eq!(
        story.give(due_by(job, 40)),
        [Command::SendAhead {
            child,
            job,
            start_by
        }]
    );
    assert_eq!(story.next(), [Command::Recall { child }]);
    story.answer(child, job, Answer::Returned);
    assert!(
        story
            .answer(child, 1, Answer::Done)
            .contains(&finish(job, Verdict::Released))
    );
}

#[test]
fn of_the_jobs_beside_a_busy_one_only_those_that_were_not_announced_are_taken_back() {
    let mut story = Story::new(policy(1, 1, 8));
    (story.shares_clock, story.announces_starts) = (true, true);
    let child = story.serving();
    assert_eq!(story.give(job(1)), [Command::Send { child, job: 1 }]);
    story.give(job(2));
    story.give(job(3));
    story.now = ms(200);
    story.give(job(4));
    story.tell(Event::Started { child, job: 2 });
    for (job, at) in [(3, 250), (4, 450)] {
        assert_eq!(story.next(), [Command::DrainSocket { child }]);
        assert_eq!(story.now, ms(at));
        let taken = story.tell(Event::SocketDrained { child });
        assert_eq!(taken, [Command::TakeBack { child, job }]);
    }
    // Nothing is claimed for its empty places, so other workers get those jobs.
    assert_eq!(story.slots(), 2);
    story.answer(child, 3, Answer::Returned);
    assert_eq!(story.answer(child, 4, Answer::Returned).len(), 2);
    assert_eq!(story.slots(), 8);
}

#[test]
fn the_oldest_job_of_a_child_may_have_started_unannounced() {
    let mut story = Story::new(policy(1, 1, 8));
    (story.shares_clock, story.announces_starts) = (true, true);
    let child = story.serving();
    story.give(job(1));
    story.give(job(2));
    assert_eq!(story.next(), [Command::DrainSocket { child }]);
    story.answer(child, 1, Answer::Done);
    assert_eq!(story.tell(Event::SocketDrained { child }), []);
}
