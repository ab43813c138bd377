//! The line at the top of a page that tells how an action went.

use pgrondo::admin::Changed;

use super::params::Params;
use super::show::Count;

#[derive(Clone)]
pub struct Notice {
    pub tone: &'static str,
    pub text: String,
}

/// The code of a bulk change's outcome. `counted` is what its page had offered.
pub fn code(action: &str, done: &Changed, counted: u64) -> String {
    let (changed, unique) = (done.changed, done.skipped_unique);
    let moved_on = counted.saturating_sub(changed + unique);
    format!("{action}&n={changed}.{unique}.{moved_on}")
}

/// A sentence on the jobs that their unique keys keep back, after a space; or nothing.
pub fn skipped(action: &str, jobs: u64) -> String {
    match (action, jobs) {
        (_, 0) => String::new(),
        ("move", _) => format!(
            " {} cannot move, since a unique key belongs to its queue.",
            jobs.of("job")
        ),
        _ => format!(
            " {} cannot run again while another job holds the same unique key.",
            jobs.of("job")
        ),
    }
}

impl Notice {
    /// The address carries only a code, so a link cannot make the page say anything else.
    pub fn of_outcome(params: &Params) -> Option<Self> {
        let (tone, text) = match params.get("done")? {
            "paused" => ("good", "The queue is paused. Its running jobs will finish."),
            "resumed" => (
                "good",
                "The queue is resumed. Neither it nor any of its keys backs off now.",
            ),
            "saved" => ("good", "Saved. It applies at once, to every worker."),
            "cancelled" => (
                "good",
                "The job is cancelled, or asked to stop if it was running.",
            ),
            "batch-cancelled" => ("good", "The batch is cancelled, and takes no more jobs."),
            "retried" => ("good", "The job will run as soon as it can."),
            "signalled" => ("good", "The signal is sent."),
            "schedule-paused" => ("good", "The schedule is paused."),
            "schedule-resumed" => ("good", "The schedule is resumed."),
            "enqueued" => ("good", "The job is enqueued."),
            "held" => (
                "good",
                "Pruning is held: history stays, and the disk fills, until the hold ends.",
            ),
            "released" => ("good", "Pruning goes on."),
            "duplicate" => (
                "plain",
                "Nothing was enqueued: this job already has the schedule's unique key.",
            ),
            "overtaken" => (
                "plain",
                "Nothing more was enqueued: the schedule has run since its page was drawn.",
            ),
            "unique" => (
                "warning",
                "Nothing changed: a newer job holds this one's unique key.",
            ),
            "uncounted" => ("plain", "Nothing changed: no job was counted there."),
            "unchanged" => (
                "plain",
                "Nothing changed: that had already happened, or no longer applies.",
            ),
            action => return Self::of_bulk(action, params.text("n")),
        };
        let text = text.to_owned();
        Some(Self { tone, text })
    }

    fn of_bulk(action: &str, numbers: &str) -> Option<Self> {
        let verb = match action {
            "cancel" => "Cancelled",
            "retry" => "Retried",
            "replay" => "Replayed",
            "discard" => "Discarded",
            "move" => "Moved",
            _ => return None,
        };
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        let [changed, unique, moved_on] = [(); 3].map(|()| numbers.next().flatten().unwrap_or(0));
        let mut text = match changed {
            0 => "Nothing changed.".to_owned(),
            _ => format!("{verb} {}.", changed.of("job")),
        };
        text += &skipped(action, unique);
        if moved_on > 0 {
            text += &format!(" {} had moved on since the count.", moved_on.of("job"));
        }
        let tone = match (changed, unique) {
            (_, 1..) => "warning",
            (0, _) => "plain",
            _ => "good",
        };
        Some(Self { tone, text })
    }

    pub fn icon(&self) -> &'static str {
        match self.tone {
            "good" => "check",
            "critical" | "warning" => "alert",
            _ => "info",
        }
    }
}
