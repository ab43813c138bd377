//! The README's example: it enqueues a job and runs a worker on `DATABASE_URL`, until Ctrl-C.

use pgrondo::{Client, Job, Worker};

#[derive(serde::Serialize, serde::Deserialize)]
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

    Worker::new(db)
        .handle(|job: Greet, _ctx| async move {
            println!("Hello, {}!", job.name);
            Ok(())
        })
        .run()
        .await
}
