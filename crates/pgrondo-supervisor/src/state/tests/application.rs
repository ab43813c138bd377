//! Stories of the child that cannot be killed or replaced.

use pgrondo::worker::Stop;

use super::super::*;
use super::story::{Story, finish, timed};
use super::{job, ms, policy};

#[test]
fn a_job_that_ignores_its_timeout_keeps_its_place_and_cuts_no_other_short() {
    let mut story = Story::new(Policy {
        is_application: true,
        ..policy(1, 1, 3)
    });
    let child = story.serving();
    story.give(timed(1));
    story.give(timed(2));
    assert_eq!(story.next().len(), 2);
    let verdict = Verdict::Stopped(Stop::Timeout);
    assert_eq!(story.answer(child, 1, Answer::Failed), [finish(1, verdict)]);
    story.now = ms(60_000);
    story.state.turn(story.now);
    assert_eq!(story.give(job(3)), [Command::Send { child, job: 3 }]);

    assert_eq!(story.tell(Event::Close { pool: 0 }), []);
    let (at, reason) = (Place::Child(child), Stop::Shutdown);
    for job in [2, 3] {
        story.tell(Event::Stop {
            job,
            at,
            reason,
            deadline: None,
        });
    }
    assert_eq!(story.next(), [Command::Kill { child }]);
    assert_eq!(story.now, ms(65_000));
}
