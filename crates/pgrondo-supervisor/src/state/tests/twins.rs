use super::super::*;
use super::story::{Story, finish};
use super::{job, policy};

#[test]
fn a_twin_waits_for_its_child_and_holds_up_no_other_job() {
    let mut story = Story::new(policy(1, 1, 4));
    let child = story.serving();
    let sent = |job| Command::Send { child, job };
    assert_eq!(story.give(job(7)), [sent(7)]);
    story.state.share_id(7, 7);
    story.state.share_id(-1, 7);
    assert_eq!(story.give(job(-1)), []);
    assert_eq!(story.give(job(8)), [sent(8)]);
    let after = story.answer(child, 7, Answer::Done);
    assert_eq!(after, [finish(7, Verdict::AsAnswered), sent(-1)]);
    story.answer(child, -1, Answer::Done);
    assert!(story.state.shared_ids.is_empty());
}
