use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tokio_postgres::Client;

use crate::connection::{connect, try_connect};
use crate::proxy::Proxy;
use crate::server::shared_url;
use crate::url::UrlParts;
use crate::wait::PATIENCE;

/// A fresh database, dropped with this value.
pub struct Scratch {
    server_url: String,
    name: String,
    url: String,
}

impl Scratch {
    /// Creates an empty one on the server in `PGRONDO_TEST_URL`, else on a private one.
    pub async fn new() -> Self {
        Self::copy_of("template0").await
    }

    /// Creates one in which `script` has run. It is a copy of a template that stays on the server,
    /// since copying an installed queue takes a fifth of the time that installing it does.
    pub async fn after(script: &str) -> Self {
        let server_url = tokio::task::spawn_blocking(shared_url).await.unwrap();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(script) as i64;
        let template = format!("template_{hash:016x}");
        let server = connect(&server_url).await;
        let lock = format!("SELECT pg_advisory_lock({hash})");
        server.batch_execute(&lock).await.unwrap();
        let find = "SELECT FROM pg_database WHERE datname = $1";
        if server.execute(find, &[&template]).await.unwrap() == 0 {
            let first = Self::new().await;
            first.connect().await.batch_execute(script).await.unwrap();
            let keep = format!("CREATE DATABASE {template} TEMPLATE {}", first.name);
            server.batch_execute(&keep).await.unwrap();
        }
        drop(server);
        Self::copy_of(&template).await
    }

    async fn copy_of(template: &str) -> Self {
        let server_url = tokio::task::spawn_blocking(shared_url).await.unwrap();
        let name = format!("scratch_{:016x}", fastrand::u64(..));
        let create = format!("CREATE DATABASE {name} TEMPLATE {template}");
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
