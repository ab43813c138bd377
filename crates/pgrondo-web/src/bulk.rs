//! Changes to many jobs. Each runs on a task of its own, so closing the tab does not stop it halfway.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pgrondo::admin::{Action, Change, Changed};
use tokio::task::JoinHandle;

use super::notice::{Notice, skipped};
use super::problem::{COUNT_LIMIT, Problem, within};
use super::show::Count;

/// How long pages tell of a change that ended after its request had been answered.
const TOLD_FOR: Duration = Duration::from_secs(60);
/// A change that takes less is waited for.
pub const QUICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Bulk(Mutex<Vec<Arc<Mutex<Run>>>>);

struct Run {
    name: String,
    so_far: Changed,
    began: Instant,
    ended: Option<(Instant, Option<Problem>)>,
}

pub fn action(name: &str, to: Option<&str>) -> Result<Action, Problem> {
    Ok(match (name, to) {
        ("cancel", _) => Action::Cancel,
        ("retry", _) => Action::Retry,
        ("replay", _) => Action::Replay,
        ("discard", _) => Action::Discard,
        ("move", Some(queue)) => Action::Move(queue.to_owned()),
        ("move", None) => return Err(Problem::invalid("a move needs \"to\", the name of a queue")),
        _ => {
            return Err(Problem::not_found(
                "the actions are cancel, retry, replay, discard and move",
            ));
        }
    })
}

/// A dry run, with the text that names its jobs. Each step has a time limit; the whole has none,
/// since it grows with the queue.
pub async fn count(change: Change) -> Result<(Changed, String), Problem> {
    let (mut change, mut total) = (change.dry_run(true), Changed::default());
    while let Some(so_far) = within(COUNT_LIMIT, change.step()).await? {
        total = so_far;
    }
    Ok((total, change.counted().to_owned()))
}

impl Bulk {
    pub fn start(
        &self,
        database: Option<&str>,
        name: &str,
        mut change: Change,
        when_ended: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<Result<Changed, Problem>> {
        let run = Run {
            name: name.to_owned(),
            so_far: Changed::default(),
            began: Instant::now(),
            ended: None,
        };
        let run = Arc::new(Mutex::new(run));
        self.recent().push(run.clone());
        let database = database.map(str::to_owned);
        tokio::spawn(async move {
            let failure = loop {
                match within(COUNT_LIMIT, change.step()).await {
                    Ok(Some(so_far)) => run.lock().unwrap().so_far = so_far,
                    ended => break ended.err(),
                }
            };
            when_ended();
            let mut run = run.lock().unwrap();
            let failure = failure.map(|problem| match run.so_far.changed {
                0 => problem,
                jobs => problem.with_hint(format!("{} had been changed by then", jobs.of("job"))),
            });
            run.ended = Some((Instant::now(), failure.clone()));
            tracing::info!(
                database,
                "a bulk {} changed {}",
                run.name,
                run.so_far.changed.of("job")
            );
            failure.map_or(Ok(run.so_far), Err)
        })
    }

    fn recent(&self) -> std::sync::MutexGuard<'_, Vec<Arc<Mutex<Run>>>> {
        let mut runs = self.0.lock().unwrap();
        runs.retain(|run| {
            let run = run.lock().unwrap();
            run.ended
                .as_ref()
                .is_none_or(|(at, _)| *at - run.began >= QUICK && at.elapsed() < TOLD_FOR)
        });
        runs
    }

    pub fn notes(&self) -> Vec<Notice> {
        self.recent()
            .iter()
            .map(|run| run.lock().unwrap().note())
            .collect()
    }

    pub fn warn_of_unfinished(&self, database: Option<&str>) {
        for run in self.recent().iter() {
            let Run {
                name,
                so_far,
                ended,
                ..
            } = &*run.lock().unwrap();
            if ended.is_none() {
                tracing::warn!(
                    database,
                    "a bulk {name} stops after {}; start it again",
                    so_far.changed.of("job")
                );
            }
        }
    }
}

impl Run {
    fn note(&self) -> Notice {
        let (name, jobs) = (&self.name, self.so_far.changed.of("job"));
        let (tone, text) = match &self.ended {
            None => (
                "running",
                format!("A bulk {name} is under way: {jobs} so far."),
            ),
            Some((_, None)) => {
                let skipped = skipped(name, self.so_far.skipped_unique);
                let tone = if self.so_far.changed > 0 {
                    "good"
                } else {
                    "plain"
                };
                (tone, format!("A bulk {name} is done: {jobs}.{skipped}"))
            }
            Some((_, Some(problem))) => (
                "critical",
                format!("A bulk {name} stopped after {jobs}: {}", problem.message),
            ),
        };
        Notice { tone, text }
    }
}
