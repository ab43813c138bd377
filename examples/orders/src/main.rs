//! Serves the routes and runs the worker, in one process, until Ctrl-C.

use orders::{jobs, routes};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let pool = sqlx::PgPool::connect(&std::env::var("DATABASE_URL")?).await?;
    sqlx::migrate!().run(&pool).await?;
    let queue = pgrondo::Client::from_sqlx(&pool).await?;
    queue.migrate().await?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    tokio::select! {
        served = axum::serve(listener, routes::router(&pool, &queue)) => Ok(served?),
        worked = jobs::worker(&pool, &queue).run() => Ok(worked?),
    }
}
