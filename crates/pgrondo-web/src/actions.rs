//! What the pages' buttons do. Each leads back to the page that it was on.

use axum::body::Bytes;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use pgrondo::admin::{Action, BatchState, Filter, QueueSettings};
use pgrondo::{Client, Target};
use serde_json::value::RawValue;

use super::form::Refusal;
use super::pages::{job, queues};
use super::params::Params;
use super::problem::Problem;
use super::visit::{Answer, Visit};

pub async fn perform(mut visit: Visit, Path(action): Path<String>, body: Bytes) -> Answer {
    let form = Params::parse(&body);
    let problem = match act(&visit, &action, &form).await {
        Err(problem) if problem.is_invalid() => problem,
        answer => return answer,
    };
    // The form's page is drawn again, with what was entered.
    let (base, params) = (visit.base().to_owned(), std::mem::take(&mut visit.params));
    let name = params.get("name").unwrap_or(&action);
    visit.refusal = Some(Refusal::new(name, form, &problem));
    match action.as_str() {
        "pause" | "limits" => {
            visit.params = params.only(&["queue"]);
            visit.address = format!("{base}/queue{}", visit.params.query());
            queues::one(visit).await
        }
        "rate-limit" => {
            visit.address = format!("{base}/queues");
            queues::list(visit).await
        }
        "signal" => {
            let id = params.required("id")?;
            visit.address = format!("{base}/jobs/{id}");
            job::page(visit, Path(id.to_owned())).await
        }
        _ => Err(problem),
    }
}

async fn act(visit: &Visit, action: &str, form: &Params) -> Answer {
    let (site, db, params) = (&visit.site, &visit.site.db, &visit.params);
    let id = || super::params::whole_number("id", params.required("id")?);
    let (queue, name) = (params.required("queue"), params.required("name"));
    let (changed, outcome) = match action {
        "pause" => (
            site.change(db.pause(queue?, form.get("reason"), Some("the dashboard")))
                .await?,
            "paused",
        ),
        "resume" => (site.change(db.resume(queue?)).await?, "resumed"),
        "cancel" => {
            // The page offers this only for a job that takes no other along, which may have changed.
            let (id, base) = (id()?, visit.base());
            let ties = site.change(db.job_details(id)).await?;
            if ties.is_some_and(|ties| ties.children.total + ties.called.total > 0) {
                return Ok(Redirect::to(&format!("{base}/bulk/cancel?ids={id}")).into_response());
            }
            (site.change(db.cancel(id)).await?, "cancelled")
        }
        "retry" => (true, retry(visit, id()?).await?),
        "cancel-batch" => {
            let (id, batches) = (id()?, format!("{}/batches", visit.base()));
            let changed = site.change(cancel_batch(db, id)).await?;
            return Ok(visit.done(
                &batches,
                if changed {
                    "batch-cancelled"
                } else {
                    "unchanged"
                },
            ));
        }
        "pause-schedule" => (
            site.change(db.pause_schedule(name?)).await?,
            "schedule-paused",
        ),
        "resume-schedule" => (
            site.change(db.resume_schedule(name?)).await?,
            "schedule-resumed",
        ),
        "signal" => (signal(visit, id()?, form).await?, "signalled"),
        "run-schedule" => {
            let run = db.run_schedule_once(name?, params.number("last_job")?);
            let run = site.change(run).await?;
            let job = run.id.map(|id| format!("{}/jobs/{id}", visit.base()));
            return Ok(visit.done(&job.unwrap_or_else(|| visit.previous()), &run.outcome));
        }
        "limits" => {
            site.change(db.configure_queue(queue?, &limits(form)?))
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

/// False if the batch had ended or been cancelled already.
pub async fn cancel_batch(db: &Client, id: i64) -> pgrondo::Result<bool> {
    let state = db.batch(id).await?.map(|batch| batch.state);
    if !matches!(state, Some(BatchState::Open | BatchState::Running)) {
        return Ok(false);
    }
    db.cancel_batch(id).await?;
    Ok((db.batch(id).await?).is_some_and(|batch| batch.state == BatchState::Cancelled))
}

/// The button names the state that its page showed, and the time of the last ending there.
async fn retry(visit: &Visit, id: i64) -> Result<&'static str, Problem> {
    let mut filter = Filter::new().ids([id]);
    filter.state = visit.params.get("state").map(str::parse).transpose()?;
    let mut change = visit.site.db.change_jobs(Action::Retry, &filter);
    if let Some(time) = visit.params.get("as_of") {
        change = change.as_of(super::filter::instant("as_of", time)?);
    }
    let done = visit.site.change(change.into_future()).await?;
    Ok(match (done.changed, done.skipped_unique) {
        (1.., _) => "retried",
        (_, 1..) => "unique",
        _ => "unchanged",
    })
}

/// A signal that nothing waits for would be kept, and its job would go on waiting.
async fn signal(visit: &Visit, id: i64, form: &Params) -> Result<bool, Problem> {
    let (site, name) = (&visit.site, form.required("name")?);
    let payload: &RawValue =
        serde_json::from_str(form.get("payload").unwrap_or("null")).map_err(|cause| {
            Problem::invalid(format!("the payload is not JSON: {cause}")).at("payload")
        })?;
    let details = site.change(site.db.job_details(id)).await?;
    let awaited = details.ok_or_else(|| Problem::no_job(id))?.signals;
    if awaited.is_empty() {
        return Ok(false);
    }
    if !awaited.iter().any(|awaited| awaited == name) {
        let names: Vec<_> = awaited
            .iter()
            .take(10)
            .map(|it| format!("{it:?}"))
            .collect();
        let message = format!("the job waits for {}, not for {name:?}", names.join(" or "));
        return Err(Problem::invalid(message).at("name"));
    }
    site.change(site.db.signal(id, name, payload)).await
}

/// An empty field takes its limit away.
fn limits(form: &Params) -> Result<QueueSettings, Problem> {
    let share = form
        .get("low_priority_share")
        .map(|text| text.trim().parse::<f64>())
        .transpose();
    let share = share.map_err(|_| {
        Problem::invalid("the share must be a number from 0 to 0.5").at("low_priority_share")
    })?;
    let shared = form
        .pairs()
        .filter(|(name, _)| *name == "rate_limits")
        .map(|(_, limit)| limit);
    Ok(QueueSettings::new()
        .max_running(form.number("max_running")?)
        .key_limit(form.number("key_limit")?)
        .rate(form.get("rate"))
        .burst(form.number("burst")?)
        .key_rate(form.get("key_rate"))
        .key_burst(form.number("key_burst")?)
        .low_priority_share(share)
        .rate_limits(shared))
}
