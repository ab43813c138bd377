//! Plain tokio-postgres connections, for the systems that are only SQL.

use anyhow::Result;
use bench_protocol::{Args, Shape, spawn};
use futures_util::future::poll_fn;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::types::Json;
use tokio_postgres::{AsyncMessage, Client, NoTls, Statement};

pub async fn connect(url: &str) -> Result<Client> {
    Ok(with_notifications(url).await?.0)
}

/// Also returns the payloads of the notifications that the connection gets.
pub async fn with_notifications(url: &str) -> Result<(Client, UnboundedReceiver<String>)> {
    let (client, mut connection) = tokio_postgres::connect(url, NoTls).await?;
    let (sender, payloads) = unbounded_channel();
    spawn(async move {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message? {
                sender.send(notification.payload().to_owned())?;
            }
        }
        Ok(())
    });
    Ok((client, payloads))
}

/// A producer's connection, with its two statements prepared.
pub struct Producer {
    pub client: Client,
    pub single: Statement,
    pub bulk: Statement,
}

impl Producer {
    pub async fn open(url: &str, count: usize, single: &str, bulk: &str) -> Result<Vec<Self>> {
        let mut producers = Vec::new();
        for _ in 0..count {
            let client = connect(url).await?;
            producers.push(Self {
                single: client.prepare(single).await?,
                bulk: client.prepare(bulk).await?,
                client,
            });
        }
        Ok(producers)
    }

    /// The statement takes the args, and then the options of a job that has any.
    pub async fn send(&self, shape: Shape, job: Args) -> Result<()> {
        let Self { client, single, .. } = self;
        match shape {
            Shape::Plain => client.query_one(single, &[&Json(job)]).await?,
            _ => {
                client
                    .query_one(single, &[&Json(&job), &job.options()])
                    .await?
            }
        };
        Ok(())
    }
}
