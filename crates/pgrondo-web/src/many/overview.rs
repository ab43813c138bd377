//! The overview of all databases, and of one queue in them all.

use std::slice;

use askama::Template;
use jiff::Timestamp;
use pgrondo::admin::{JobState, QueueRecord};
use pgrondo::many::Sum;
use serde_json::value::to_raw_value;

use super::totals::Totals;
use super::{Many, Member, condition};
use crate::pages::attention::Concerns;
use crate::pages::overview::{MOST_QUEUES, Overall};
use crate::pages::queues;
use crate::pages::summary::Summary;
use crate::pages::trends::{RANGES, Source, Trends};
use crate::params::Params;
use crate::place::Place;
use crate::problem::Problem;
use crate::show::{Count, Moment, span};
use crate::site::{COUNTED, oldest_wait};
use crate::visit::{Answer, Visit};

/// Older counts say when they were made.
const FRESH_SECONDS: f64 = 15.0;

#[derive(Template)]
#[template(path = "many/overview.html")]
struct Overview<'a> {
    visit: &'a Visit<Many>,
    queue: Option<&'a str>,
    scope: Params,
    extent: String,
    /// With no answer at all, there is no total to show.
    has_answers: bool,
    summary: Summary<'a>,
    completed: i64,
    lines: Vec<Line<'a>>,
    queues: Totals,
}

/// One database's row.
struct Line<'a> {
    name: &'a str,
    base: &'a str,
    /// A class and its words.
    badge: Option<(&'static str, &'static str)>,
    figures: Option<Figures>,
    /// Stands in the place of the figures.
    why_none: &'a str,
}

struct Figures {
    jobs: [(JobState, u64); 6],
    oldest: Option<String>,
    workers: usize,
    is_paused: bool,
    stale_since: Option<Timestamp>,
}

pub async fn of_all(visit: Visit<Many>) -> Answer {
    page(&visit, None).await
}

pub async fn of_queue(visit: Visit<Many>) -> Answer {
    page(&visit, Some(visit.params.required("queue")?)).await
}

async fn page(visit: &Visit<Many>, queue: Option<&str>) -> Answer {
    let answers = visit.each(|visit| async move { Overall::read(&visit).await });
    let answers = answers.await;
    let (mut totals, mut completed) = (COUNTED.map(|state| (state, 0)), 0);
    let (mut troubles, mut sources, mut records) = (Vec::new(), Vec::new(), Vec::new());
    for (member, overall) in answers.given() {
        let (counts, history) = (&*overall.counts, &overall.history);
        for (total, (_, jobs)) in totals.iter_mut().zip(counts.totals(queue)) {
            total.1 += jobs;
        }
        let tally = counts.tally.iter().filter(|it| is_in(queue, &it.queue));
        completed += tally.map(|it| it.completed).sum::<i64>();
        let own = match queue {
            Some(name) => queues::troubles(counts, history, name),
            None => overall.troubles(),
        };
        troubles.extend(own.into_iter().map(|trouble| (&*member.site, trouble)));
        sources.push(Source {
            history,
            counts,
            samples: &member.site.samples,
        });
        records.extend(to_raw_value(&counts.queues));
    }
    let rows = Sum::QUEUES.over(records.iter().map(|it| &**it));
    let is_known = |name: &str| rows.iter().any(|(names, _)| names[0] == name);
    if let Some(name) = queue.filter(|it| !is_known(it) && answers.missing().count() == 0) {
        return Err(queues::unknown(name));
    }
    let scope = Params::default().with("queue", queue.unwrap_or_default());
    let page_of_queue = format!("{}/queue", visit.base());
    let content = Overview {
        visit,
        queue,
        extent: answers.extent(),
        has_answers: !sources.is_empty(),
        summary: Summary {
            base: visit.base(),
            concerns: Concerns::over(visit, answers.absences(), troubles),
            totals,
            scope: scope.clone(),
            trends: Trends::over(visit.params.text("range"), &sources, queue),
        },
        scope,
        completed,
        lines: (answers.0.iter())
            .map(|(member, answer)| Line::new(member, answer, queue))
            .collect(),
        queues: Totals::new(&Sum::QUEUES, rows, MOST_QUEUES, page_of_queue),
    };
    let section = queue.map_or("overview", |_| "queues");
    let page = visit.page(section, queue.unwrap_or("Overview"), content);
    page.send()
}

fn is_in(queue: Option<&str>, name: &str) -> bool {
    queue.is_none_or(|wanted| wanted == name)
}

impl<'a> Line<'a> {
    fn new(member: &'a Member, answer: &'a Result<Overall, Problem>, queue: Option<&str>) -> Self {
        let line = |badge, figures, why_none| Self {
            name: &member.name,
            base: member.site.base(),
            badge,
            figures,
            why_none,
        };
        let overall = match answer {
            Ok(overall) => overall,
            Err(problem) => return line(Some(condition(problem)), None, "No figures"),
        };
        let all = &overall.counts.queues[..];
        let Some(name) = queue else {
            let alive = overall.workers.iter().filter(|it| it.alive).count();
            return line(None, Some(Figures::new(overall, None, all, alive)), "");
        };
        let Some(record) = all.iter().find(|it| it.queue == name) else {
            return line(None, None, "It has no such queue");
        };
        let workers = record.workers as usize;
        let figures = Figures::new(overall, queue, slice::from_ref(record), workers);
        let badge = figures.is_paused.then_some(("warning", "paused"));
        line(badge, Some(figures), "")
    }
}

impl Figures {
    fn new(
        overall: &Overall,
        queue: Option<&str>,
        records: &[QueueRecord],
        workers: usize,
    ) -> Self {
        let waiting = records.iter().filter(|it| it.oldest_ready_at.is_some());
        Self {
            jobs: overall.counts.totals(queue),
            oldest: waiting.map(oldest_wait).reduce(f64::max).map(span),
            workers,
            is_paused: records.iter().all(|it| it.paused_at.is_some()),
            stale_since: Some(overall.counts.at).filter(|at| at.age() > FRESH_SECONDS),
        }
    }
}

impl Overview<'_> {
    /// Whether the queue is known to be paused, or to run, in some database.
    fn is_anywhere(&self, paused: bool) -> bool {
        let mut figures = self.lines.iter().filter_map(|line| line.figures.as_ref());
        figures.any(|it| it.is_paused == paused)
    }
}
