//! Changes to all databases. Each ends on a page that tells how it went in every one of them.

use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;

use super::{Answers, Many, condition};
use crate::bulk;
use crate::notice::{self, Notice};
use crate::pages::attention::Concerns;
use crate::pages::confirm::{self, Counted};
use crate::params::Params;
use crate::problem::Problem;
use crate::show::{Count, Text};
use crate::visit::{Answer, Visit};

/// After this, a database is said to be still at it.
const WAIT: Duration = Duration::from_secs(10);

#[derive(Template)]
#[template(path = "many/outcomes.html")]
struct Outcomes<'a> {
    title: &'a str,
    extent: String,
    lines: Vec<(&'a str, Notice)>,
    back: String,
}

#[derive(Template)]
#[template(path = "many/confirm.html")]
struct Confirm<'a> {
    visit: &'a Visit<Many>,
    action: &'a str,
    chosen: &'a Params,
    /// None while a move still lacks its queue.
    absences: Option<Concerns>,
    counted: Vec<(&'a str, &'a Counted)>,
    total: u64,
    back: String,
}

pub async fn switch_queue(visit: Visit<Many>, Path(action): Path<String>, body: Bytes) -> Answer {
    let (pauses, title, code) = match action.as_str() {
        "pause" => (true, "Pause", "paused"),
        "resume" => (false, "Resume", "resumed"),
        _ => return Err(Problem::not_found("there is no such action")),
    };
    let (queue, form) = (visit.params.required("queue")?, Params::parse(&body));
    let answers = visit.site.each(WAIT, |member| {
        let (site, queue, form) = (member.site.clone(), queue.to_owned(), form.clone());
        async move {
            let (reason, by) = (form.get("reason"), Some("the dashboard"));
            let changed = match pauses {
                true => site.change(site.db.pause(&queue, reason, by)).await?,
                false => site.change(site.db.resume(&queue)).await?,
            };
            Ok(if changed { code } else { "unchanged" }.to_owned())
        }
    });
    let answers = answers.await;
    let back = format!("{}/queue{}", visit.base(), visit.params.query());
    tell(
        &visit,
        &format!("{title} {}", queue.cut(60)),
        &answers,
        back,
    )
}

pub async fn count(visit: Visit<Many>, Path(action): Path<String>) -> Answer {
    let chosen = visit.chosen(&format!("/bulk/{action}"))?;
    let answers = match (action.as_str(), visit.params.get("to")) {
        ("move", None) => None,
        (_, to) => {
            bulk::action(&action, to)?;
            let answers = visit.site.each(WAIT, |member| {
                let (visit, action) = (visit.at(&member.site), action.clone());
                async move { confirm::count(&visit, &action, None).await }
            });
            let answers = answers.await;
            answers.refuse_as_one()?;
            Some(answers)
        }
    };
    let given = answers.iter().flat_map(Answers::given);
    let counted: Vec<_> = (given.map(|(it, counted)| (it.name.as_str(), &**counted))).collect();
    let content = Confirm {
        visit: &visit,
        action: &action,
        absences: answers.as_ref().map(|it| it.only_absences(&visit)),
        total: counted.iter().map(|(_, it)| it.total.matched).sum(),
        counted,
        back: confirm::origin(&visit, &action),
        chosen: &chosen,
    };
    visit.page("jobs", "Confirm", content).live(false).send()
}

/// The form has a count for each database, and nothing changes in one that it does not name.
pub async fn perform(visit: Visit<Many>, Path(action): Path<String>, body: Bytes) -> Answer {
    visit.chosen(&format!("/bulk/{action}"))?;
    let form = Params::parse(&body);
    let answers = visit.site.each(WAIT, |member| {
        let own =
            |all: Params, name: &str| all.with(name, form.text(&format!("{name}.{}", member.name)));
        let fields = ["until", "counted", "jobs"].into_iter();
        let form = fields.fold(form.only(&["rate"]), own);
        let (visit, action) = (visit.at(&member.site), action.clone());
        async move {
            if form.get("counted").is_none() {
                return Ok("uncounted".to_owned());
            }
            let change = confirm::change(&visit, &action, &form)?;
            let offered = form.number("jobs")?.unwrap_or(0);
            let ended = visit.site.start_bulk(&action, change).await;
            let done = ended.expect("the task is never aborted")?;
            Ok(notice::code(&action, &done, offered))
        }
    });
    let answers = answers.await;
    let title = format!("{} jobs", action.sentence().trim_end_matches('.'));
    tell(
        &visit,
        &title,
        &answers,
        visit.within_site(form.text("back")),
    )
}

/// Each answer is the code of a [`Notice`].
fn tell(visit: &Visit<Many>, title: &str, answers: &Answers<String>, back: String) -> Answer {
    answers.refuse_as_one()?;
    let mut lines = Vec::new();
    for (member, answer) in &answers.0 {
        let notice = match answer {
            Ok(code) => Notice::of_outcome(&Params::parse(format!("done={code}").as_bytes())),
            Err(problem) => {
                let hint = problem.hint.as_deref().map(str::sentence);
                let text = format!(
                    "{} {}",
                    problem.message.sentence(),
                    hint.unwrap_or_default()
                );
                let (tone, _) = condition(problem);
                Some(Notice { tone, text })
            }
        };
        lines.extend(notice.map(|notice| (member.name.as_str(), notice)));
    }
    let content = Outcomes {
        title,
        extent: answers.extent(),
        lines,
        back,
    };
    visit.page("", title, content).live(false).send()
}

impl Confirm<'_> {
    fn effect(&self) -> &str {
        confirm::effect(self.action)
    }

    fn warnings(&self, counted: &Counted) -> String {
        let dependents = (counted.total.dependents > 0).then(|| counted.dependents());
        dependents.unwrap_or_default() + &notice::skipped(self.action, counted.total.skipped_unique)
    }
}
