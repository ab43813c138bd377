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
mod many;
mod marks;
mod metrics;
mod notice;
mod pages;
mod params;
mod place;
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
use axum::Router;
use axum::serve::ListenerExt;
use pgrondo::{Client, ClientBuilder, Database};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::many::Many;
use self::place::{Common, Place};
use self::problem::Problem;
pub use self::settings::Settings;
use self::site::Site;
pub use self::token::Token;

/// Opened only as they are needed. There are enough that slow counts leave some for lookups.
const CONNECTIONS: usize = 8;
/// For each of several databases, which may share a server. All but one close when they are idle.
const CONNECTIONS_OF_EACH: usize = 4;
const IDLE: Duration = Duration::from_secs(10);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// A server that has its address and is not yet serving.
pub struct Dashboard {
    listener: TcpListener,
    prefix: String,
    sites: Vec<Arc<Site>>,
    routes: Router,
}

impl Dashboard {
    /// The database need not be up.
    pub async fn bind(settings: Settings, database: ClientBuilder) -> Result<Self> {
        let client = database.pool_size(CONNECTIONS).build()?;
        let common = Arc::new(Common::new(settings, Vec::new()));
        let site = Arc::new(Site::new(common.clone(), None, client));
        Self::listen(&common.settings, routes::of_one(&site), vec![site]).await
    }

    /// For one or more named databases, of which none need be up. `patience` is the longest that an
    /// answer about them all waits for one.
    pub async fn bind_many(
        settings: Settings,
        databases: &[Database],
        patience: Duration,
    ) -> Result<Self> {
        let names = databases.iter().map(|it| it.name().to_owned()).collect();
        let (common, mut sites) = (Arc::new(Common::new(settings, names)), Vec::new());
        for database in databases {
            let (name, given) = (database.name(), database.client());
            let client = Client::builder().url(given.url());
            let client = client.schema(given.schema().name());
            let client = client.pool_size(CONNECTIONS_OF_EACH).build()?;
            sites.push(Arc::new(Site::new(common.clone(), Some(name), client)));
        }
        let many = Arc::new(Many::new(common.clone(), databases, &sites, patience));
        Self::listen(&common.settings, routes::of_many(&many), sites).await
    }

    async fn listen(settings: &Settings, routes: Router, sites: Vec<Arc<Site>>) -> Result<Self> {
        let listener = TcpListener::bind(settings.address)
            .await
            .with_context(|| format!("cannot listen on {}", settings.address))?;
        Ok(Self {
            listener,
            prefix: settings.prefix.clone(),
            sites,
            routes,
        })
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> io::Result<String> {
        let mut address = self.listener.local_addr()?;
        if address.ip().is_unspecified() {
            address = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
        }
        Ok(format!("http://{address}{}/", self.prefix))
    }

    /// Serves until `stop` is cancelled, and then gives open requests a moment to finish.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        let (listener, sites) = (self.listener, self.sites);
        for site in &sites {
            tokio::spawn(
                site.closing
                    .clone()
                    .run_until_cancelled_owned(look_after(site.clone())),
            );
        }
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serving = axum::serve(listener, self.routes)
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let overdue = async {
            stop.cancelled().await;
            sites.iter().for_each(|site| site.closing.cancel());
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = serving => served?,
            () = overdue => {}
        }
        for site in &sites {
            site.bulk.warn_of_unfinished(site.name());
        }
        Ok(())
    }
}

async fn look_after(site: Arc<Site>) {
    let database = site.name();
    if let Err(Problem { message, .. }) = site.readiness().await {
        tracing::warn!(database, "the dashboard waits for its database: {message}");
    }
    if database.is_some() {
        loop {
            tokio::time::sleep(IDLE).await;
            site.db.pool().shrink(IDLE);
        }
    }
}
