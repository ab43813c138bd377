//! The Rust worker of `tests/chaos/citus`. A job's result is the name of its node.

use pgrondo::{Citus, Client, Context, Worker};

#[tokio::main(worker_threads = 2)]
async fn main() -> pgrondo::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let name = |ctx: Context| async move { Ok(ctx.database().map(str::to_owned)) };
    let mut citus = Citus::new(Client::from_env().await?);
    let worker = Worker::over(citus.nodes().await?)
        .queue("rust")
        .handle_any(name)
        .poll(None);
    let following = tokio::spawn(citus.follow(worker.control()));
    worker.run().await?;
    following.await.expect("it ends with the worker");
    Ok(())
}
