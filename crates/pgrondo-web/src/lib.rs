//! The dashboard, the JSON API, and the endpoints for Prometheus and health checks.
//!
//! Pages are rendered here and work without a script. They read through one shared cache, and
//! every call to the database is a statement of its own, so no transaction is ever left open.
//!
//! This crate is a part of the `pgrondo` command, and its interface may change in any release.

mod actions;
mod api;
mod assets;
mod bulk;
mod cache;
mod chart;
mod filter;
mod form;
mod guard;
mod json;
mod marks;
mod metrics;
mod notice;
mod pages;
mod params;
mod problem;
mod routes;
mod samples;
mod settings;
mod sheet;
mod show;
mod site;
mod token;
mod visit;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use pgrondo::ClientBuilder;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::settings::Settings;
use self::site::Site;
pub use self::token::Token;

/// Opened only as they are needed. There are enough that slow counts leave some for lookups.
const CONNECTIONS: usize = 8;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// A server that has its address and is not yet serving.
pub struct Dashboard {
    listener: TcpListener,
    site: Arc<Site>,
}

impl Dashboard {
    /// The database need not be up.
    pub async fn bind(settings: Settings, database: ClientBuilder) -> Result<Self> {
        let client = database.pool_size(CONNECTIONS).build()?;
        let listener = TcpListener::bind(settings.address)
            .await
            .with_context(|| format!("cannot listen on {}", settings.address))?;
        Ok(Self {
            listener,
            site: Arc::new(Site::new(settings, client)),
        })
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> io::Result<String> {
        let mut address = self.listener.local_addr()?;
        if address.ip().is_unspecified() {
            address = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
        }
        Ok(format!("http://{address}{}/", self.site.settings.prefix))
    }

    /// Serves until `stop` is cancelled, and then gives open requests a moment to finish.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        let Self { listener, site } = self;
        let first_look = site.clone();
        tokio::spawn(async move {
            if let Err(problem) = first_look.readiness().await {
                tracing::warn!("the dashboard waits for its database: {}", problem.message);
            }
        });
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serving = axum::serve(listener, routes::all(site.clone()))
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let overdue = async {
            stop.cancelled().await;
            site.closing.cancel();
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = serving => served?,
            () = overdue => {}
        }
        site.bulk.warn_of_unfinished();
        Ok(())
    }
}
