//! A filter on jobs, read from a query string.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use pgrondo::admin::Filter;

use super::params::{Params, whole_number};
use super::problem::Problem;

/// The names that choose jobs. `before` and `limit` choose a page of them.
pub const CHOOSING: &[&str] = &[
    "state",
    "queue",
    "kind",
    "key",
    "unique_key",
    "batch",
    "search",
    "error",
    "cause",
    "failed",
    "since",
    "until",
    "ids",
];

pub fn read(params: &Params) -> Result<Filter, Problem> {
    let text = |name| params.get(name).map(str::to_owned);
    let time = |name| params.get(name).map(|text| instant(name, text)).transpose();
    let ids = |list: &str| {
        let id = |id| whole_number("id", id).map_err(|problem| problem.at("ids"));
        list.split(',').map(id).collect()
    };
    let choice = |text: &str| {
        let refuse = |_| Problem::invalid(format!("failed must be true or false, not {text:?}"));
        text.parse::<bool>().map_err(refuse)
    };
    let mut filter = Filter::new();
    filter.state = params.get("state").map(str::parse).transpose()?;
    filter.queue = text("queue");
    filter.kind = text("kind");
    filter.key = text("key");
    filter.unique_key = text("unique_key");
    filter.search = text("search");
    filter.error = text("error");
    filter.cause = text("cause");
    filter.failed = params.get("failed").map(choice).transpose()?;
    filter.since = time("since")?;
    filter.until = time("until")?;
    filter.ids = params.get("ids").map(ids).transpose()?;
    filter.batch = params.number("batch")?;
    filter.before = params.number("before")?;
    filter.limit = params.number("limit")?;
    Ok(filter)
}

/// A time without an offset, as a browser's date field sends it, is in UTC.
pub fn instant(name: &str, text: &str) -> Result<Timestamp, Problem> {
    text.parse()
        .or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?))
        .map_err(|_| {
            Problem::invalid(format!(
                "\"{name}\" must be a time such as 2026-03-01T12:00:00Z, not {text:?}"
            ))
            .at(name)
        })
}
