//! Metrics and spans.

use pgrondo::admin::JobState::*;
use serde_json::json;

use super::rig::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test]
async fn metrics_count_outcomes_waits_and_runs_by_queue() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().queue("a\"b"));
    worker.asleep().await;
    for (outcome, state) in [(Ok(json!(1)), Completed), (Err("no".into()), Retrying)] {
        let id = rig.enqueue(job().queue("a\"b").backoff(HOUR)).await;
        let held = starts.next().await;
        assert_eq!(worker.metric("running"), 1.0);
        held.end(outcome);
        rig.reaches(id, state).await;
    }

    for (sample, value) in [
        (r#"jobs_total{queue="a\"b",outcome="completed"}"#, 1.0),
        (r#"jobs_total{queue="a\"b",outcome="failed"}"#, 1.0),
        ("jobs_total", 2.0),
        ("wait_seconds_count", 2.0),
        (r#"run_seconds_bucket{le="+Inf""#, 2.0),
        ("running", 0.0),
        ("slots", 16.0),
        ("ready", 1.0),
        ("listening", 1.0),
    ] {
        assert_eq!(worker.metric(sample), value, "{sample}");
    }
    assert!(worker.metric("bells_total") >= 1.0 && worker.metric("wait_seconds_sum") > 0.0);
}

#[test]
fn the_number_of_labels_is_bounded_however_many_queues_come_and_go() {
    let control = worker_at("postgres://localhost/unused").control();
    for name in (0..1000).map(|number| number.to_string()) {
        control.add_queue(&name).unwrap();
        control.drop_queue(&name);
    }
    assert_eq!(
        control
            .metrics()
            .matches("\npgrondo_worker_running{")
            .count(),
        201
    );
}

#[tokio::test]
async fn a_handlers_log_lines_name_its_job_and_its_trace() {
    let log = Log::capture();
    let rig = Rig::new().await;
    let traceparent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    let id = rig
        .enqueue(job().meta(&json!({"traceparent": traceparent})))
        .await;

    let worker = rig.worker().until_empty().handle_any(|_| async {
        tracing::info!("at work");
        Ok(())
    });
    start(worker).ended().await;

    let line = &log.lines("at work")[0];
    let span = format!(
        r#"job{{id={id} kind="task" queue="default" attempt=1 traceparent="{traceparent}"}}"#
    );
    assert!(line.contains(&span), "{line}");
}

#[cfg(feature = "opentelemetry")]
#[tokio::test]
async fn a_trace_goes_on_from_the_enqueue_through_the_handler_to_its_follow_up() {
    use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
    use pgrondo::NewJob;
    use tracing::Instrument;
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    use tracing_subscriber::layer::SubscriberExt;

    let _second = second_subscriber();
    let subscriber = tracing_subscriber::registry().with(tracing_opentelemetry::layer());
    let _guard = tracing::subscriber::set_default(subscriber);
    let rig = Rig::new().await;
    let (trace, state) = (TraceId::from_hex(TRACE).unwrap(), "shop=1".parse().unwrap());
    let caller = SpanContext::new(trace, SpanId::from(7), TraceFlags::SAMPLED, true, state);
    let request = tracing::info_span!("request");
    request
        .set_parent(opentelemetry::Context::new().with_remote_span_context(caller))
        .unwrap();
    let own = job().delay(HOUR).meta(&json!({"traceparent": "its own"}));
    rig.enqueue(own).instrument(request.clone()).await;
    rig.enqueue(job().meta(&json!({"tag": 1})))
        .instrument(request)
        .await;

    let worker = rig.worker().until_empty().handle_any(|ctx| async move {
        NewJob::enqueue_many(ctx.client(), [job().queue("next")]).await?;
        Ok(())
    });
    start(worker).ended().await;

    let traced = format!(
        "pgrondo.jobs WHERE meta ->> 'traceparent' LIKE '00-{TRACE}-%-01' AND meta ->> 'tracestate' = 'shop=1'"
    );
    assert_eq!(
        rig.count(&format!("{traced} AND (meta ? 'tag' OR queue = 'next')"))
            .await,
        2
    );
    assert_eq!(rig.count(&traced).await, 2);
}
