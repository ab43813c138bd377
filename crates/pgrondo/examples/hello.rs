//! Enqueues two jobs and runs a worker, until Ctrl-C. It connects by `DATABASE_URL`.

use std::time::Duration;

use pgrondo::{Client, Job, Worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Job for Greet {
    const KIND: &str = "greet";
}

#[tokio::main]
async fn main() -> pgrondo::Result<()> {
    let db = Client::from_env().await?;
    db.migrate().await?;

    Greet { name: "Ada".into() }.enqueue(&db).await?;
    let later = Duration::from_secs(2);
    Greet { name: "Bo".into() }
        .enqueue(&db)
        .delay(later)
        .await?;

    Worker::new(db)
        .handle(|job: Greet, _ctx| async move {
            println!("Hello, {}!", job.name);
            Ok(())
        })
        .run()
        .await
}
