//! What we must not leave behind in a transaction pooler.

use std::time::Duration;

use pgrondo::db::finish_cancels;
use pgrondo::{Client, Worker};
use pgrondo_harness::{Pooler, Scratch, connect, wait_until, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::pool::ask;

const LOCK: &str = "pg_advisory_xact_lock(1)";
const WAITING: &str = "SELECT count(*) FROM pg_stat_activity \
                       WHERE datname = current_database() AND wait_event = 'advisory'";

async fn give_up_on_a_lock(url: &str, holder: &Client) {
    let client = Client::connect(url).await.unwrap();
    ask(holder, "pg_advisory_lock(1)").await;
    tokio::select! {
        _ = ask(&client, LOCK) => panic!("it got the lock"),
        () = wait_until("it waits", async || ask(holder, WAITING).await == "1") => {}
    }
}

#[tokio::test]
async fn a_statement_that_was_given_up_on_is_cancelled() {
    let scratch = Scratch::new().await;
    let pooler = Pooler::to(scratch.url()).await;
    let holder = Client::connect(scratch.url()).await.unwrap();

    give_up_on_a_lock(pooler.url(), &holder).await;

    wait_until("it ends", async || ask(&holder, WAITING).await == "0").await;
    finish_cancels().await;
    assert!(!pooler.log().contains("failed cancel"), "{}", pooler.log());
}

#[tokio::test]
async fn neither_socket_is_closed_until_the_server_has_closed_the_cancels() {
    const CANCEL_CODE: [u8; 4] = 80877102_u32.to_be_bytes();
    let scratch = Scratch::new().await;
    let holder = Client::connect(scratch.url()).await.unwrap();
    let server = format!("127.0.0.1:{}", ask(&holder, "inet_server_port()").await);
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = (scratch.url()).replace(&server, &front.local_addr().unwrap().to_string());
    let (cancels, mut cancel) = mpsc::unbounded_channel();
    let (endings, mut ended) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = front.accept().await {
            let mut start = [0; 8];
            client.read_exact(&mut start).await.unwrap();
            if start[4..] == CANCEL_CODE {
                client.read_exact(&mut start).await.unwrap();
                cancels.send(client).unwrap();
                continue;
            }
            let mut server = TcpStream::connect(&server).await.unwrap();
            server.write_all(&start).await.unwrap();
            let endings = endings.clone();
            tokio::spawn(async move {
                let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                    (client.split(), server.split());
                tokio::select! {
                    _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                    _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
                }
                let _ = endings.send(());
            });
        }
    });

    give_up_on_a_lock(&format!("{url}?sslmode=disable"), &holder).await;

    let cancel = within("the cancel", cancel.recv()).await.unwrap();
    // The client shares this thread, so after a round trip it has done all that it could.
    assert_eq!(ask(&holder, WAITING).await, "1");
    let still_open = cancel.try_read(&mut [0]).unwrap_err();
    assert_eq!(still_open.kind(), std::io::ErrorKind::WouldBlock);
    assert!(ended.is_empty(), "the session was closed first");
    drop(cancel);
    within("the session's end", ended.recv()).await;
}

#[tokio::test]
async fn the_trial_of_listen_leaves_no_server_connection_listening() {
    let scratch = Scratch::new().await;
    let client = Client::connect(scratch.url()).await.unwrap();
    client.migrate().await.unwrap();
    let pooler = Pooler::with(
        scratch.url(),
        "server_round_robin = 1\ndefault_pool_size = 7",
    )
    .await;
    let listening = async || {
        let mut holders = Vec::new();
        let mut channels = 0;
        for _ in 0..7 {
            let holder = connect(pooler.url()).await;
            holder.batch_execute("BEGIN").await.unwrap();
            let rows = holder.query_typed("SELECT pg_listening_channels()", &[]);
            channels += rows.await.unwrap().len();
            holders.push(holder);
        }
        for holder in holders {
            holder.batch_execute("COMMIT").await.unwrap();
        }
        channels
    };
    listening().await;

    let worker = Worker::new(Client::connect(pooler.url()).await.unwrap())
        .handle_any(async |_| Ok(()))
        .shutdown_grace(Duration::ZERO);
    let control = worker.control();
    let polling = wait_until("the worker to poll", async || control.status().polling);
    worker.run_until(polling).await.unwrap();

    assert_eq!(listening().await, 0);
}
