use std::sync::{Arc, Mutex, OnceLock};

use pgrondo_devdb::{Builder, Error, Server};
use tokio::task::spawn_blocking;
use tokio_postgres::Client;

use crate::connection::connect;
use crate::proxy::Proxy;

/// A temporary server with the settings that tests rely on. With `fsync` off it still survives a
/// kill, because the kernel keeps what was written.
pub fn test_server() -> Builder {
    Builder::temporary()
        .setting("fsync", "off")
        .setting("max_connections", 400)
        .setting("max_prepared_transactions", 50)
        .setting("wal_level", "logical")
}

/// The server in `PGRONDO_TEST_URL`, else one that ends with this process.
pub(crate) fn shared_url() -> String {
    static PRIVATE: OnceLock<Server> = OnceLock::new();
    std::env::var("PGRONDO_TEST_URL")
        .ok()
        .filter(|url| !url.is_empty())
        .unwrap_or_else(|| PRIVATE.get_or_init(|| or_fail(test_server().start())).url())
}

fn or_fail<T>(outcome: Result<T, Error>) -> T {
    outcome.unwrap_or_else(|error| panic!("{error}"))
}

/// A server for one test alone, which that test may stop, crash and replicate.
pub struct OwnServer {
    server: Arc<Mutex<Server>>,
    url: String,
    port: u16,
}

impl OwnServer {
    /// Starts a [`test_server`].
    pub async fn new() -> Self {
        Self::start(test_server()).await
    }

    /// Starts a server with other settings or files: `OwnServer::start(test_server().setting(..))`.
    pub async fn start(builder: Builder) -> Self {
        Self::wrap(or_fail(spawn_blocking(|| builder.start()).await.unwrap()))
    }

    fn wrap(server: Server) -> Self {
        Self {
            url: server.url(),
            port: server.port(),
            server: Arc::new(Mutex::new(server)),
        }
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Opens a plain connection.
    pub async fn connect(&self) -> Client {
        connect(&self.url).await
    }

    /// Starts a proxy in front of it.
    pub fn proxy(&self) -> Proxy {
        Proxy::to(&self.url)
    }

    /// Everything that the server has logged.
    pub fn log(&self) -> String {
        let log = std::fs::read(self.server.lock().unwrap().log_file()).unwrap();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Stops it cleanly.
    pub async fn stop(&self) {
        or_fail(self.with(Server::stop).await);
    }

    /// Kills all its processes.
    pub async fn crash(&self) {
        self.with(Server::crash).await;
    }

    /// Starts it again on the same port, after stopping it if it runs.
    pub async fn restart(&self) {
        or_fail(self.with(Server::restart).await);
    }

    /// Starts a streaming standby of it.
    pub async fn standby(&self) -> Self {
        Self::wrap(or_fail(self.with(|server| server.standby()).await))
    }

    /// Turns this standby into a primary.
    pub async fn promote(&self) {
        or_fail(self.with(|server| server.promote()).await);
    }

    async fn with<T: Send + 'static>(&self, act: fn(&mut Server) -> T) -> T {
        let server = Arc::clone(&self.server);
        spawn_blocking(move || act(&mut server.lock().unwrap()))
            .await
            .unwrap()
    }
}
