//! What the pages' buttons do. Each leads back to the page that it was on.

use axum::body::Bytes;
use axum::extract::Path;
use pgrondo::Target;
use pgrondo::admin::QueueSettings;
use serde_json::value::RawValue;

use super::params::Params;
use super::problem::Problem;
use super::visit::{Answer, Visit};

pub async fn perform(visit: Visit, Path(action): Path<String>, body: Bytes) -> Answer {
    let (site, db) = (&visit.site, &visit.site.db);
    let (params, form) = (&visit.params, Params::parse(&body));
    let id = || super::params::whole_number("id", params.required("id")?);
    let (queue, name) = (params.required("queue"), params.required("name"));
    let (changed, outcome) = match action.as_str() {
        "pause" => (
            site.change(db.pause(queue?, form.get("reason"), Some("the dashboard")))
                .await?,
            "paused",
        ),
        "resume" => (site.change(db.resume(queue?)).await?, "resumed"),
        "cancel" => (site.change(db.cancel(id()?)).await?, "cancelled"),
        "retry" => (site.change(db.retry(id()?)).await?, "retried"),
        "pause-schedule" => (
            site.change(db.pause_schedule(name?)).await?,
            "schedule-paused",
        ),
        "resume-schedule" => (
            site.change(db.resume_schedule(name?)).await?,
            "schedule-resumed",
        ),
        "signal" => {
            let payload: &RawValue = serde_json::from_str(form.get("payload").unwrap_or("null"))
                .map_err(|cause| Problem::invalid(format!("the payload is not JSON: {cause}")))?;
            (
                site.change(db.signal(id()?, form.required("name")?, payload))
                    .await?,
                "signalled",
            )
        }
        "run-schedule" => {
            let job = site.change(db.run_schedule(name?)).await?;
            return Ok(visit.done(&format!("{}/jobs/{job}", visit.base()), "enqueued"));
        }
        "limits" => {
            site.change(db.configure_queue(queue?, &limits(&form)?))
                .await?;
            (true, "saved")
        }
        "rate-limit" => {
            site.change(db.set_rate_limit(name?, form.required("rate")?, form.number("burst")?))
                .await?;
            (true, "saved")
        }
        "hold" => {
            let duration = form.get("for").map(pgrondo::duration::parse).transpose()?;
            site.change(db.hold_upkeep(duration)).await?;
            (true, "held")
        }
        "release" => {
            site.change(db.release_upkeep()).await?;
            (true, "released")
        }
        _ => return Err(Problem::not_found("there is no such action")),
    };
    Ok(visit.done(
        &visit.previous(),
        if changed { outcome } else { "unchanged" },
    ))
}

/// An empty field takes its limit away.
fn limits(form: &Params) -> Result<QueueSettings, Problem> {
    let share = form
        .get("low_priority_share")
        .map(|text| text.trim().parse::<f64>())
        .transpose();
    let share = share.map_err(|_| Problem::invalid("the share must be a number from 0 to 0.5"))?;
    let shared = form
        .pairs()
        .filter(|(name, _)| *name == "rate_limits")
        .map(|(_, limit)| limit);
    Ok(QueueSettings::new()
        .max_running(form.number("max_running")?)
        .key_limit(form.number("key_limit")?)
        .rate(form.get("rate"))
        .burst(form.number("burst")?)
        .low_priority_share(share)
        .rate_limits(shared))
}
