//! Parsers for the values that several commands take.

use anyhow::{Result, anyhow};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde_json::value::RawValue;

/// JSON, kept as it was written.
pub fn json(text: &str) -> Result<Box<RawValue>> {
    serde_json::from_str(text).map_err(|error| {
        anyhow!("this is not JSON ({error}); in a shell, write it as '{{\"name\": \"Ada\"}}'")
    })
}

/// A kind, or the object that SQL takes.
#[derive(Clone)]
pub struct OnDead(pub serde_json::Value);

impl std::str::FromStr for OnDead {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(match text.trim_start().starts_with('{') {
            true => serde_json::from_str(json(text)?.get())?,
            false => serde_json::json!({ "kind": text }),
        }))
    }
}

/// An instant. With no offset or zone, it is in the local zone.
pub fn time(text: &str) -> Result<Timestamp> {
    if let Ok(zoned) = text.parse::<ZonedDateTime>() {
        return Ok(zoned.timestamp());
    }
    // A zone that we do not know must not be dropped in silence.
    let is_bare = !text.contains('[');
    if let Some(instant) = text.parse().ok().filter(|_| is_bare) {
        return Ok(instant);
    }
    let local = text
        .parse::<DateTime>()
        .ok()
        .filter(|_| is_bare)
        .ok_or_else(|| {
            anyhow!(
                "write a time such as 2027-03-01T09:00:00Z, \"2027-03-01 09:00\" or \
             2027-03-01T09:00[Europe/Berlin]"
            )
        })?;
    let instant = TimeZone::system()
        .to_ambiguous_timestamp(local)
        .unambiguous();
    instant.map_err(|_| anyhow!("the clocks change at that time; add its offset, such as +01:00"))
}

/// An instant, or a duration that counts back from now.
pub fn time_or_age(text: &str) -> Result<Timestamp> {
    match pgrondo::duration::parse(text) {
        Ok(age) => Ok(Timestamp::now().checked_sub(age)?),
        Err(_) => time(text).map_err(|error| anyhow!("{error}, or an age such as 2h")),
    }
}
