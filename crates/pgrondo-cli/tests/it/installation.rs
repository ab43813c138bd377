//! A migrated database, and the binary pointed at it.

use std::process::Stdio;

use pgrondo::Schema;
use pgrondo_harness::Scratch;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::program::{self, Finished, Sandbox};

pub struct Installation {
    pub sql: tokio_postgres::Client,
    pub sandbox: Sandbox,
    pub url: String,
    _database: Option<Scratch>,
}

impl Installation {
    pub async fn new() -> Self {
        let database = Scratch::after(&Schema::default().migration_sql()).await;
        let installation = Self::installed_at(database.url()).await;
        Self {
            _database: Some(database),
            ..installation
        }
    }

    pub async fn at(url: &str) -> Self {
        let installation = Self::installed_at(url).await;
        installation.ok("migrate").await;
        installation
    }

    async fn installed_at(url: &str) -> Self {
        Self {
            sql: pgrondo_harness::connect(url).await,
            sandbox: Sandbox::new(),
            url: url.to_owned(),
            _database: None,
        }
    }

    /// `call` is split at its spaces, except between single quotes.
    pub fn command(&self, call: &str) -> Command {
        let parts = call
            .split('\'')
            .enumerate()
            .flat_map(|(index, part)| match index % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
        let mut command = self.sandbox.command(&parts.collect::<Vec<_>>());
        command.env("DATABASE_URL", &self.url).env("TZ", "UTC");
        command
    }

    pub async fn run(&self, call: &str) -> Finished {
        program::run(&mut self.command(call)).await
    }

    pub async fn feed(&self, call: &str, input: impl AsRef<[u8]>) -> Finished {
        let mut child = self.command(call).stdin(Stdio::piped()).spawn().unwrap();
        // A refusal may come before all of it is read.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref()).await;
        program::finish(child).await
    }

    /// Asserts success, and gives stdout without its last line end.
    pub async fn ok(&self, call: &str) -> String {
        self.run(call).await.ok().trim_end().to_owned()
    }

    pub async fn json(&self, call: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{call} --json")).await).unwrap()
    }

    /// The first column of each row, as text.
    pub async fn column(&self, query: &str) -> Vec<String> {
        let rows = self.sql.query(query, &[]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn execute(&self, statements: &str) {
        self.sql.batch_execute(statements).await.unwrap();
    }

    /// Plays a worker that ends each ready job of a queue. `outcome` is SQL, and may use `id`.
    pub async fn work(&self, queue: &str, outcome: &str) {
        let lease = fastrand::i64(1..);
        let claim =
            "SELECT id FROM pgrondo.claim($1, gen_random_uuid(), $2, 100000) WHERE id IS NOT NULL";
        let claimed = self.sql.query(claim, &[&queue, &lease]).await.unwrap();
        let ids: Vec<i64> = claimed.iter().map(|row| row.get(0)).collect();
        let finish = format!(
            "SELECT * FROM pgrondo.finish(array_fill($1::bigint, ARRAY[cardinality($2::bigint[])]), $2,
                ARRAY(SELECT ({outcome})::jsonb FROM unnest($2::bigint[]) AS id))"
        );
        assert!(
            self.sql
                .query(&finish, &[&lease, &ids])
                .await
                .unwrap()
                .is_empty()
        );
    }
}
