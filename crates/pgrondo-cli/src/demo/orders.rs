//! The shop's customers.

use std::time::{Duration, Instant};

use anyhow::Result;
use pgrondo::{Batch, Client, Job, Target};

use super::handlers::{
    AskForReview, ChargeCard, PublishAlbum, ResizePhoto, SendReceipt, SyncStock,
};

/// The first is much the largest, so its jobs queue behind their key while the others' pass.
const SHOPS: [&str; 4] = ["megastore", "bookshop", "florist", "bakery"];

/// Runs until the database fails.
pub async fn keep_coming(client: &Client) -> Result<()> {
    let start = Instant::now();
    for order in 1.. {
        place(client, order).await?;
        if order % 120 == 1 {
            upload_album(client, order / 120 + 1).await?;
        }
        if order % 150 == 5 {
            let items = (1..=80).map(|item| SyncStock {
                shop: SHOPS[0].into(),
                item,
            });
            SyncStock::enqueue_many(client, items).await?;
        }
        // Trade swells and ebbs between 3 and 11 orders a second.
        let per_second = 7.0 + 4.0 * (start.elapsed().as_secs_f64() / 15.0).sin();
        tokio::time::sleep(Duration::from_secs_f64(2.0 * fastrand::f64() / per_second)).await;
    }
    Ok(())
}

/// An order's jobs exist together or not at all, and the receipt waits for the charge.
async fn place(client: &Client, order: u64) -> Result<()> {
    let mut connection = client.connection().await?;
    let transaction = connection.transaction().await?;
    let within = || transaction.in_schema(client.schema());

    let charge = ChargeCard {
        order,
        cents: fastrand::u32(500..20_000),
    }
    .enqueue(within())
    .await?;
    let domain = if order % 300 == 3 {
        "mail.invalid"
    } else {
        "example.com"
    };
    let to = format!("customer{}@{domain}", fastrand::u32(1_000..10_000));
    SendReceipt { order, to }
        .enqueue(within())
        .after([charge.id])
        .await?;
    let shop = SHOPS[fastrand::usize(..SHOPS.len())].into();
    SyncStock {
        shop,
        item: fastrand::u32(1..500),
    }
    .enqueue(within())
    .await?;
    if order.is_multiple_of(4) {
        AskForReview { order }.enqueue(within()).await?;
    }
    Ok(transaction.commit().await?)
}

async fn upload_album(client: &Client, album: u64) -> Result<()> {
    let mut connection = client.connection().await?;
    let transaction = connection.transaction().await?;
    let within = || transaction.in_schema(client.schema());

    let batch = Batch::new()
        .name(format!("album {album}"))
        .on_success(PublishAlbum { album });
    let batch = batch.create(within()).await?;
    let photos = (1..=60).map(|photo| ResizePhoto { album, photo });
    ResizePhoto::enqueue_many(within(), photos)
        .batch(batch)
        .await?;
    within().close_batch(batch).await?;
    Ok(transaction.commit().await?)
}
