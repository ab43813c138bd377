//! What needs a person, worst first, each with the click that deals with it.

use pgrondo::admin::{Minute, QueueRecord, ScheduleRecord, WorkerRecord};

use crate::params::Params;
use crate::show::{Count, Moment, Text, span};
use crate::site::{Storage, is_stuck, oldest_wait};

const LONG_WAIT_SECONDS: f64 = 300.0;
const OVERDUE_SECONDS: f64 = 60.0;
const RECENT_SECONDS: f64 = 300.0;

pub struct Concern {
    pub tone: &'static str,
    pub icon: &'static str,
    pub title: String,
    pub detail: String,
    pub button: &'static str,
    /// A page's path, or without a leading slash, an action's.
    pub path: String,
}

#[derive(Default)]
pub struct Concerns(Vec<Concern>);

impl Concerns {
    pub fn worst_first(mut self) -> Vec<Concern> {
        self.0.sort_by_key(|concern| {
            ["critical", "warning", "plain"]
                .iter()
                .position(|tone| *tone == concern.tone)
        });
        self.0
    }

    fn add(
        &mut self,
        (tone, icon): (&'static str, &'static str),
        title: String,
        detail: String,
        button: &'static str,
        path: String,
    ) {
        self.0.push(Concern {
            tone,
            icon,
            title,
            detail,
            button,
            path,
        });
    }

    pub fn of_queue(&mut self, queue: &QueueRecord) {
        let (name, query) = (
            queue.queue.cut(60),
            Params::default().with("queue", &queue.queue).query(),
        );
        let waited = oldest_wait(queue);
        // Jobs that are due or wait for their key's turn are late too, though not counted as ready.
        let (backlog, state) = match (queue.ready, span(waited.round())) {
            (0, waited) => (format!("A job has been due for {waited}."), ""),
            (ready, waited) => (
                format!("{} ready, the oldest for {waited}.", ready.of("job")),
                "&state=ready",
            ),
        };
        if let Some(at) = queue.paused_at {
            let by = queue
                .paused_by
                .as_ref()
                .map(|by| format!(" by {}", by.cut(60)))
                .unwrap_or_default();
            let why = queue
                .pause_reason
                .as_ref()
                .map(|why| format!(": {}", why.cut(200)))
                .unwrap_or_default();
            let detail = format!("{} ago{by}{why}", span(at.age().round())).sentence();
            self.add(
                ("warning", "pause"),
                format!("Queue {name} is paused."),
                detail,
                "Resume",
                format!("resume{query}"),
            );
        } else if queue.oldest_ready_at.is_some() && queue.workers == 0 {
            self.add(
                ("critical", "workers"),
                format!("No worker serves queue {name}."),
                backlog,
                "See workers",
                "/workers".into(),
            );
        } else if waited > LONG_WAIT_SECONDS {
            self.add(
                ("warning", "schedules"),
                format!("Queue {name} is behind."),
                backlog,
                "See jobs",
                format!("/jobs{query}{state}"),
            );
        }
    }

    pub fn of_dead(&mut self, queues: &[QueueRecord]) {
        let dead: u64 = queues.iter().map(|queue| queue.dead).sum();
        if let Some(worst) = queues
            .iter()
            .max_by_key(|queue| queue.dead)
            .filter(|_| dead > 0)
        {
            let share = if worst.dead == dead {
                "All".into()
            } else {
                worst.dead.grouped()
            };
            let detail = format!(
                "{share} in queue {}, waiting to be replayed or discarded.",
                worst.queue.cut(60)
            );
            self.add(
                ("warning", "dead"),
                format!("{}.", dead.of("dead job")),
                detail,
                "See causes",
                "/dead".into(),
            );
        }
    }

    /// A queue in which over half of the recent attempts failed, if that was more than a few.
    pub fn of_failures(&mut self, history: &[Minute]) {
        let mut sums = std::collections::BTreeMap::<_, (i64, i64)>::new();
        for row in history
            .iter()
            .filter(|row| row.minute.age() < RECENT_SECONDS)
        {
            let sum = sums.entry(&row.queue).or_default();
            *sum = (sum.0 + row.failures, sum.1 + row.completed);
        }
        for (queue, (failed, completed)) in sums {
            if failed >= 10 && failed > completed {
                let detail = format!(
                    "{} of {} failed in the last five minutes.",
                    failed.grouped(),
                    (failed + completed).of("attempt")
                );
                let query = Params::default()
                    .with("queue", queue)
                    .with("state", "retrying")
                    .query();
                self.add(
                    ("critical", "alert"),
                    format!("Queue {} is failing.", queue.cut(60)),
                    detail,
                    "See errors",
                    format!("/jobs{query}"),
                );
            }
        }
    }

    pub fn of_workers(&mut self, workers: &[WorkerRecord]) {
        let lapsed = || {
            workers
                .iter()
                .filter(|worker| !worker.alive && worker.running > 0)
        };
        if lapsed().count() > 0 {
            let held: u64 = lapsed().map(|worker| worker.running).sum();
            let title = format!("{} went silent.", lapsed().count().of("worker"));
            self.add(
                ("warning", "workers"),
                title,
                format!("{} to be rescued.", held.of("job")),
                "See workers",
                "/workers".into(),
            );
        }
    }

    pub fn of_schedules(&mut self, schedules: &[ScheduleRecord]) {
        for schedule in schedules.iter().filter(|schedule| !schedule.paused) {
            let name = schedule.name.cut(60);
            let (title, detail) = match (&schedule.error, schedule.next_at.map(|at| at.age())) {
                (Some(error), _) => (
                    format!("Schedule {name} cannot fire."),
                    error.cut(200).sentence(),
                ),
                (_, Some(late)) if late > OVERDUE_SECONDS => (
                    format!("Schedule {name} is {} late.", span(late)),
                    "Schedules fire only while a worker does upkeep.".into(),
                ),
                _ => continue,
            };
            self.add(
                ("warning", "schedules"),
                title,
                detail,
                "See schedules",
                "/schedules".into(),
            );
        }
    }

    pub fn of_storage(&mut self, storage: &Storage) {
        if storage.is_held() {
            self.add(
                ("plain", "storage"),
                "Pruning is held.".into(),
                "History stays, and the disk fills.".into(),
                "Release",
                "release".into(),
            );
        } else if let Some(segment) = storage.segments.iter().find(|segment| is_stuck(segment)) {
            let who = segment
                .blocker_pid
                .map_or("Another session".into(), |pid| format!("Process {pid}"));
            let detail = format!("{who} holds a lock on segment {}.", segment.segment);
            self.add(
                ("warning", "storage"),
                "A prune is blocked.".into(),
                detail,
                "See who",
                "/storage".into(),
            );
        }
    }
}
