//! The program of docs/guides/rust-tutorial.md.

use std::env;
use std::error::Error;

use pgrondo::{Client, Context, Failure, Job, Options, Worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Welcome {
    email: String,
}

impl Job for Welcome {
    const KIND: &str = "welcome";

    fn options(&self) -> Options {
        Options::new().max_attempts(2)
    }
}

async fn welcome(job: Welcome, _ctx: Context) -> Result<String, Failure> {
    let text = std::fs::read_to_string("welcome.txt")?;
    Ok(format!("Sent '{}' to {}", text.trim(), job.email))
}

async fn sign_up(email: String) -> Result<(), Box<dyn Error>> {
    let url = env::var("DATABASE_URL")?;
    let (mut pg, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    pg.batch_execute("CREATE TABLE IF NOT EXISTS users (email text PRIMARY KEY)")
        .await?;

    let tx = pg.transaction().await?;
    let user = Welcome { email };
    let job = user.enqueue(&tx).await?;
    tx.execute("INSERT INTO users VALUES ($1)", &[&user.email])
        .await?;
    tx.commit().await?;
    println!("Enqueued job {}", job.id);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    if let Some(email) = env::args().nth(1) {
        return sign_up(email).await;
    }
    tracing_subscriber::fmt().init();
    let db = Client::from_env().await?;
    Ok(Worker::new(db).handle(welcome).run().await?)
}
