//! What a publish to each topic enqueues.

use askama::Template;
use pgrondo::admin::SubscriptionRecord;

use crate::show::Text;
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "subscriptions.html")]
struct Subscriptions<'a> {
    visit: &'a Visit,
    rows: Vec<&'a SubscriptionRecord>,
    total: usize,
}

pub async fn page(visit: Visit) -> Answer {
    let all = visit.site.subscriptions().await?;
    let wanted = visit.params.text("name").trim().to_lowercase();
    let found = all.iter().filter(|one| {
        let names = [&one.name, &one.topic, &one.kind];
        (names.iter()).any(|name| name.to_lowercase().contains(&wanted))
    });
    let content = Subscriptions {
        visit: &visit,
        total: found.clone().count(),
        rows: found.take(super::MOST_ROWS).collect(),
    };
    let page = visit.page("subscriptions", "Subscriptions", content);
    page.counted(all.at).send()
}
