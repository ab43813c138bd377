//! The shop's jobs. Each sleeps in place of its work, and some fail as real ones do.

use std::ops::Range;
use std::time::Duration;

use pgrondo::{Client, Context, Failure, Job, Options, Worker};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{MAIL, MEDIA, PAYMENTS, REPORTS, STOCK};

#[derive(Serialize, Deserialize)]
pub struct ChargeCard {
    pub order: u64,
    pub cents: u32,
}

impl Job for ChargeCard {
    const KIND: &str = "charge_card";
    const QUEUE: &str = PAYMENTS;
}

#[derive(Serialize, Deserialize)]
pub struct SendReceipt {
    pub order: u64,
    pub to: String,
}

impl Job for SendReceipt {
    const KIND: &str = "send_receipt";
    const QUEUE: &str = MAIL;

    fn options(&self) -> Options {
        Options::new()
            .max_attempts(4)
            .backoff(Duration::from_secs(2))
    }
}

#[derive(Serialize, Deserialize)]
pub struct AskForReview {
    pub order: u64,
}

impl Job for AskForReview {
    const KIND: &str = "ask_for_review";
    const QUEUE: &str = MAIL;

    fn options(&self) -> Options {
        Options::new().priority(5).delay(Duration::from_secs(45))
    }
}

#[derive(Serialize, Deserialize)]
pub struct SyncStock {
    pub shop: String,
    pub item: u32,
}

impl Job for SyncStock {
    const KIND: &str = "sync_stock";
    const QUEUE: &str = STOCK;

    fn options(&self) -> Options {
        Options::new().key(&self.shop)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ResizePhoto {
    pub album: u64,
    pub photo: u32,
}

impl Job for ResizePhoto {
    const KIND: &str = "resize_photo";
    const QUEUE: &str = MEDIA;
}

#[derive(Serialize, Deserialize)]
pub struct PublishAlbum {
    pub album: u64,
}

impl Job for PublishAlbum {
    const KIND: &str = "publish_album";
    const QUEUE: &str = MEDIA;
}

#[derive(Serialize, Deserialize)]
pub struct SalesReport {}

impl Job for SalesReport {
    const KIND: &str = "sales_report";
    const QUEUE: &str = REPORTS;
}

pub fn worker(client: Client) -> Worker {
    Worker::new(client)
        .shutdown_grace(Duration::from_secs(1))
        .handle(charge_card)
        .handle(send_receipt)
        .handle(sales_report)
        .handle(|_: AskForReview, _| take(20..120))
        .handle(|_: SyncStock, _| take(100..400))
        .handle(|_: ResizePhoto, _| take(400..1_800))
        .handle(|_: PublishAlbum, _| take(50..200))
}

async fn take(milliseconds: Range<u64>) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(milliseconds))).await;
    Ok(())
}

async fn charge_card(job: ChargeCard, context: Context) -> Result<Value, Failure> {
    take(80..350).await?;
    if job.order % 23 == 2 && context.attempt() == 1 {
        return Err(format!("the payment gateway timed out on order {}", job.order).into());
    }
    Ok(json!({ "charge": format!("ch_{:08x}", fastrand::u32(..)), "cents": job.cents }))
}

async fn send_receipt(job: SendReceipt, _: Context) -> Result<(), Failure> {
    take(30..200).await?;
    if job.to.ends_with(".invalid") {
        return Err(Failure::fatal(format!(
            "SMTP 550: no mailbox for order {}",
            job.order
        )));
    }
    // One receipt in 400 meets this four times, and dies of it.
    if fastrand::u32(..12) == 0 || job.order % 400 == 20 {
        return Err("SMTP 421: too many connections, try again later".into());
    }
    Ok(())
}

async fn sales_report(_: SalesReport, context: Context) -> Result<Value, Failure> {
    const REGIONS: [&str; 4] = ["north", "east", "south", "west"];
    let mut cents = 0;
    for (region, done) in REGIONS.into_iter().zip(0_u8..) {
        context.progress(
            f64::from(done) / REGIONS.len() as f64,
            format!("adding up the {region}"),
        );
        let add_up = async {
            take(1_000..2_000)
                .await
                .map(|()| fastrand::u32(100_000..900_000))
        };
        cents += context.step(region, add_up).await?;
    }
    Ok(json!({ "cents": cents }))
}
