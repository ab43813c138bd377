//! The lists of all databases: a table of totals where they add up, and then each one's own page.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::routing::get;
use pgrondo::many::Sum;
use serde_json::value::RawValue;

use super::totals::Totals;
use super::{Many, Member, fetch, read_json};
use crate::pages::MOST_ROWS;
use crate::pages::attention::Concerns;
use crate::params::Params;
use crate::place::Place;
use crate::show::{Markup, Moment, Text};
use crate::visit::{Answer, Content, Visit};

/// Later databases count in the totals, and get a link.
const MOST_DRAWN: usize = 20;
/// An older part says when it was read.
const FRESH_SECONDS: f64 = 15.0;

struct Section {
    name: &'static str,
    title: &'static str,
    /// The parameter of its search field.
    search: Option<&'static str>,
    /// The API's view that is added up, how, and the page that a row leads to.
    totals: Option<(&'static str, &'static Sum, &'static str)>,
}

#[rustfmt::skip]
static SECTIONS: [Section; 8] = [
    Section { name: "queues", title: "Queues", search: Some("name"), totals: Some(("/queues", &Sum::QUEUES, "/queue")) },
    Section { name: "kinds", title: "Kinds", search: Some("name"), totals: Some(("/kinds", &Sum::KINDS, "/jobs")) },
    Section { name: "dead", title: "Dead jobs", search: Some("error"), totals: Some(("/dead-causes", &Sum::DEAD_CAUSES, "/jobs")) },
    Section { name: "workers", title: "Workers", search: None, totals: None },
    Section { name: "schedules", title: "Schedules", search: Some("name"), totals: None },
    Section { name: "subscriptions", title: "Subscriptions", search: Some("name"), totals: None },
    Section { name: "batches", title: "Batches", search: None, totals: None },
    Section { name: "storage", title: "Storage", search: None, totals: None },
];

#[derive(Template)]
#[template(path = "many/section.html")]
struct Sections<'a> {
    visit: &'a Visit<Many>,
    section: &'a Section,
    chosen: Params,
    extent: String,
    absences: Concerns,
    totals: Option<Totals>,
    /// Each with its database's name.
    parts: Vec<(&'a str, Markup)>,
    others: Vec<(&'a str, String)>,
}

struct Part {
    content: Option<Content>,
    records: Option<Box<RawValue>>,
}

pub fn add_to(mut pages: Router<Arc<Many>>) -> Router<Arc<Many>> {
    for section in &SECTIONS {
        let handler = move |visit: Visit<Many>| page(visit, section);
        pages = pages.route(&format!("/{}", section.name), get(handler));
    }
    pages
}

async fn page(visit: Visit<Many>, section: &'static Section) -> Answer {
    let (many, chosen) = (&visit.site, visit.params.only(section.search.as_slice()));
    let address = format!("/{}{}", section.name, chosen.query());
    // After an action, each page waits longer for its counts.
    let done = chosen.with("done", visit.params.text("done"));
    let asked = format!("/{}{}", section.name, done.query());
    let answers = many.each(visit.limit(), |member| {
        let is_drawn = (many.members.iter().take(MOST_DRAWN)).any(|it| Arc::ptr_eq(it, member));
        let page = is_drawn.then(|| fetch(&member.pages, &asked));
        let filter = chosen.only(&["error"]).query();
        let view =
            (section.totals).map(|(view, ..)| fetch(&member.api, &format!("{view}{filter}")));
        async move {
            let content = match page {
                Some(page) => page.await?.extensions_mut().remove::<Content>(),
                None => None,
            };
            let records = match view {
                Some(view) => Some(read_json(view.await?).await?),
                None => None,
            };
            Ok(Part { content, records })
        }
    });
    let answers = answers.await;
    answers.refuse_as_one()?;
    let totals = section.totals.map(|(_, sum, page)| {
        let mut rows = sum.over(answers.given().filter_map(|(_, it)| it.records.as_deref()));
        let wanted = chosen.text("name").trim().to_lowercase();
        rows.retain(|(names, _)| names[0].to_lowercase().contains(&wanted));
        Totals::new(sum, rows, MOST_ROWS, format!("{}{page}", visit.base()))
    });
    let (mut parts, mut others) = (Vec::new(), Vec::new());
    for (member, part) in answers.given() {
        let link = format!("{}{address}", member.site.base());
        match &part.content {
            Some(content) => parts.push((member.name.as_str(), retitle(content, member, &link))),
            None => others.push((member.name.as_str(), link)),
        }
    }
    let content = Sections {
        visit: &visit,
        section,
        extent: answers.extent(),
        absences: answers.only_absences(&visit),
        totals: totals.filter(|it| it.total > 0),
        parts,
        others,
        chosen,
    };
    visit.page(section.name, section.title, content).send()
}

/// Puts the database's name in the place of the page's heading. Users' text is escaped, so the
/// first such tag is the template's own.
fn retitle(content: &Content, member: &Member, link: &str) -> Markup {
    let (before, rest) = content.html.split_once("<h1>").unwrap_or_default();
    let after = rest.split_once("</h1>").map_or(&*content.html, |it| it.1);
    let stale = content.counted_at.filter(|at| at.age() > FRESH_SECONDS);
    let stale = stale.map_or(String::new(), |at| {
        format!(
            r#" <span class="badge warning">read {}</span>"#,
            at.relative()
        )
    });
    let (link, name) = (link.exact(), member.name.exact());
    Markup(format!(
        r#"{before}<h2><a href="{link}">{name}</a>{stale}</h2>{after}"#
    ))
}
