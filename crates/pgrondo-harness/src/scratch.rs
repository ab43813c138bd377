use tokio_postgres::Client;

use crate::connection::{connect, try_connect};
use crate::proxy::Proxy;
use crate::server::shared_url;
use crate::url::UrlParts;
use crate::wait::PATIENCE;

/// A fresh, empty database, dropped with this value.
pub struct Scratch {
    server_url: String,
    name: String,
    url: String,
}

impl Scratch {
    /// Creates it on the server in `PGRONDO_TEST_URL`, else on a private one.
    pub async fn new() -> Self {
        let server_url = tokio::task::spawn_blocking(shared_url).await.unwrap();
        let name = format!("scratch_{:016x}", fastrand::u64(..));
        let create = format!("CREATE DATABASE {name} TEMPLATE template0");
        connect(&server_url)
            .await
            .batch_execute(&create)
            .await
            .expect("creating a database");
        let UrlParts {
            login,
            address,
            query,
            ..
        } = UrlParts::of(&server_url);
        let url = format!("{login}{address}/{name}{query}");
        Self {
            server_url,
            name,
            url,
        }
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its name, which needs no quoting.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens a plain connection.
    pub async fn connect(&self) -> Client {
        connect(&self.url).await
    }

    /// Starts a proxy in front of it.
    pub fn proxy(&self) -> Proxy {
        Proxy::to(&self.url)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let remove = async {
            try_connect(&self.server_url)
                .await?
                .batch_execute(&statement)
                .await
        };
        // The test's own runtime cannot be blocked on from inside, so this one gets a thread.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let outcome = runtime
                    .unwrap()
                    .block_on(async { tokio::time::timeout(PATIENCE, remove).await });
                if !matches!(outcome, Ok(Ok(()))) {
                    eprintln!("the database {} was left behind: {outcome:?}", self.name);
                }
            });
        });
    }
}
