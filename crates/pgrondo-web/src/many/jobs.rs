//! The newest jobs of all databases. Each is searched for one step, and its own page goes further.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::Path;
use axum::response::Redirect;
use pgrondo::admin::JobState;
use tokio::join;

use super::Many;
use crate::pages::attention::Concerns;
use crate::pages::jobs::{actions, is_countable, tabs};
use crate::pages::search::{PAGE, Row, search};
use crate::params::Params;
use crate::place::Place;
use crate::problem::Problem;
use crate::show::{Count, Moment};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "many/jobs.html")]
struct Jobs<'a> {
    visit: &'a Visit<Many>,
    chosen: &'a Params,
    extent: String,
    absences: Concerns,
    tabs: Vec<(JobState, Option<u64>)>,
    /// Each with its name, such as `eu:42`.
    rows: Vec<(String, &'a Row)>,
    /// The name and the base of each database that may have more.
    more: Vec<(&'a str, &'a str)>,
}

pub async fn page(visit: Visit<Many>) -> Answer {
    let chosen = visit.chosen("/jobs")?;
    let answers = visit.each(|visit| {
        let chosen = chosen.clone();
        async move {
            let (site, from_the_top) = (&visit.site, Params::default());
            let (found, counts) = join!(
                search(site, &chosen, &from_the_top),
                site.counts(visit.patience())
            );
            Ok((found?, counts.ok().map(|it| it.totals(chosen.get("queue")))))
        }
    });
    let answers = answers.await;
    answers.refuse_as_one()?;
    let mut rows = Vec::new();
    for (member, (found, _)) in answers.given() {
        rows.extend(found.rows.iter().map(|row| (member.name.as_str(), row)));
    }
    rows.sort_by_key(|(_, row)| Reverse(row.enqueued_at));
    let cut = rows.split_off(rows.len().min(PAGE));
    let more = answers.given().filter(|(member, (found, _))| {
        let is_cut = cut.iter().any(|(name, _)| *name == member.name);
        is_cut || found.older.is_some() || found.reached.is_some()
    });
    // A sum that lacks a database which the page does not call missing would mislead.
    let totals = answers.given().map(|(_, (_, totals))| *totals);
    let totals = totals.reduce(|sum, one| {
        let (sum, one) = (sum?, one?);
        Some(std::array::from_fn(|at| (sum[at].0, sum[at].1 + one[at].1)))
    });
    let content = Jobs {
        visit: &visit,
        chosen: &chosen,
        extent: answers.extent(),
        absences: answers.only_absences(&visit),
        tabs: tabs(totals.flatten().filter(|_| is_countable(&chosen))),
        more: (more.map(|(it, _)| (it.name.as_str(), it.site.base()))).collect(),
        rows: (rows.into_iter())
            .map(|(database, row)| (format!("{database}:{}", row.id), row))
            .collect(),
    };
    visit.page("jobs", "Jobs", content).send()
}

pub async fn one(visit: Visit<Many>, Path(id): Path<String>) -> Result<Redirect, Problem> {
    let (member, id) = visit.site.find(&id)?;
    Ok(Redirect::to(&format!("{}/jobs/{id}", member.site.base())))
}

impl Jobs<'_> {
    fn actions(&self) -> &[(&str, &str)] {
        actions(self.chosen)
    }

    /// The filters that have no field of their own here.
    fn others(&self) -> Vec<(&str, &str)> {
        let has_field = |name: &str| matches!(name, "search" | "queue" | "kind" | "state");
        self.chosen.pairs().filter(|it| !has_field(it.0)).collect()
    }
}
