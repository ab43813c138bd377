//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use pgrondo::worker::Control;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::engine::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, control: Control, metrics: Metrics) {
    let mut registry = Registry::default();
    control.register_metrics(&mut registry);
    metrics.register(&mut registry);
    let (registry, vitals) = (Arc::new(registry), metrics.clone());
    let scrape = async move || {
        let mut text = String::new();
        let _ = encode(&mut text, &registry);
        ([(CONTENT_TYPE, OPEN_METRICS)], text)
    };
    let health = async move || verdict(vitals.is_stuck().then(|| "the loop is stuck".to_owned()));
    let readiness = async move || {
        let status = control.status();
        let waiting = || (status.waiting_for).unwrap_or_else(|| "not running".to_owned());
        let (code, mut text) = verdict(metrics.trouble().or((!status.ready).then(waiting)));
        for database in status.databases {
            let trouble = database.waiting_for.filter(|_| !database.ready);
            let trouble = trouble
                .as_deref()
                .map_or("ok", |text| text.lines().next().unwrap_or(text));
            text += &format!("{}: {trouble}\n", database.name);
        }
        (code, text)
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    if let Err(cause) = axum::serve(listener, routes).await {
        tracing::error!("the metrics server has stopped: {cause}");
    }
}

fn verdict(trouble: Option<String>) -> (StatusCode, String) {
    match trouble {
        Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}
