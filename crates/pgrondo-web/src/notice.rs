//! The line at the top of a page that tells how an action went.

use super::params::Params;
use super::show::Count;

#[derive(Clone)]
pub struct Notice {
    pub tone: &'static str,
    pub text: String,
}

impl Notice {
    /// The address carries only a code, so a link cannot make the page say anything else.
    pub fn of_outcome(params: &Params) -> Option<Self> {
        let jobs = params.number::<u64>("n").ok()?.unwrap_or(0).of("job");
        let outcome = params.get("done")?;
        let text = match outcome {
            "paused" => "The queue is paused. Its running jobs will finish.".into(),
            "resumed" => "The queue is resumed.".into(),
            "saved" => "Saved. It applies at once, to every worker.".into(),
            "cancelled" => "The job is cancelled, or asked to stop if it was running.".into(),
            "retried" => "The job will run as soon as it can.".into(),
            "signalled" => "The signal is sent.".into(),
            "schedule-paused" => "The schedule is paused.".into(),
            "schedule-resumed" => "The schedule is resumed.".into(),
            "enqueued" => "The job is enqueued.".into(),
            "held" => {
                "Pruning is held: history stays, and the disk fills, until the hold ends.".into()
            }
            "released" => "Pruning goes on.".into(),
            "unchanged" => {
                "Nothing changed: that had already happened, or no longer applies.".into()
            }
            "cancel" => format!("Cancelled {jobs}."),
            "retry" => format!("Retried {jobs}."),
            "replay" => format!("Replayed {jobs}."),
            "discard" => format!("Discarded {jobs}."),
            "move" => format!("Moved {jobs}."),
            _ => return None,
        };
        let tone = if outcome == "unchanged" {
            "plain"
        } else {
            "good"
        };
        Some(Self { tone, text })
    }

    pub fn icon(&self) -> &'static str {
        match self.tone {
            "good" => "check",
            "critical" => "alert",
            _ => "info",
        }
    }
}
