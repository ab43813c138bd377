//! Each test has a database of its own, which `#[sqlx::test]` makes on the server in DATABASE_URL.

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use orders::jobs::{self, Fulfil, LARGE_ORDER, REVIEW_TIME};
use orders::routes;
use pgrondo::testing::{self, Outcome};
use pgrondo::{Client, Worker};
use sqlx::PgPool;
use tower::ServiceExt;

struct Shop {
    pool: PgPool,
    queue: Client,
}

impl Shop {
    async fn new(pool: PgPool) -> Self {
        let queue = Client::from_sqlx(&pool).await.unwrap();
        queue.migrate().await.unwrap();
        Self { pool, queue }
    }

    fn worker(&self) -> Worker {
        jobs::worker(&self.pool, &self.queue)
    }

    async fn send(&self, method: &str, path: &str, json: &str) -> (StatusCode, String) {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/json");
        let request = request.body(Body::from(json.to_owned())).unwrap();
        let response = routes::router(&self.pool, &self.queue)
            .oneshot(request)
            .await
            .unwrap();
        let status = response.status();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, String::from_utf8(body.into()).unwrap())
    }

    async fn place(&self, cents: i64) -> i64 {
        let json = format!(r#"{{"cents": {cents}}}"#);
        self.send("POST", "/orders", &json).await.1.parse().unwrap()
    }

    /// Its state, and whether it was charged.
    async fn order(&self, id: i64) -> (String, bool) {
        let sql = "SELECT state, EXISTS (SELECT FROM charges WHERE order_id = $1) FROM orders WHERE id = $1";
        sqlx::query_as(sql)
            .bind(id)
            .fetch_one(&self.pool)
            .await
            .unwrap()
    }
}

#[sqlx::test]
async fn an_order_is_charged_at_once_and_shipped_after_the_cool_off(pool: PgPool) {
    let shop = Shop::new(pool).await;
    let order = shop.place(500).await;
    testing::assert_enqueued(&shop.queue, &Fulfil { order }).await;

    testing::drain(shop.worker()).await;
    assert_eq!(shop.order(order).await, ("placed".into(), true));

    let drained = testing::fast_forward(shop.worker()).await;
    assert_eq!((drained.completed, drained.errors), (2, vec![]));
    assert_eq!(shop.order(order).await, ("shipped".into(), true));
    let (_, events) = shop
        .send("GET", &format!("/orders/{order}/events"), "")
        .await;
    assert_eq!(events, "data: \"charged\"\n\ndata: \"shipped\"\n\n");
}

#[sqlx::test]
async fn a_large_order_ships_only_if_it_is_approved_in_time(pool: PgPool) {
    let shop = Shop::new(pool).await;
    let (approved, ignored) = (shop.place(LARGE_ORDER).await, shop.place(LARGE_ORDER).await);
    assert_eq!(testing::fast_forward(shop.worker()).await.completed, 0);

    let review = format!("/orders/{approved}/review");
    assert_eq!(
        shop.send("POST", &review, r#"{"approve": true}"#).await.0,
        StatusCode::ACCEPTED
    );
    testing::fast_forward(shop.worker()).await;
    assert_eq!(shop.order(approved).await, ("shipped".into(), true));
    assert_eq!(shop.order(ignored).await, ("placed".into(), false));

    testing::skip(&shop.queue, REVIEW_TIME).await;
    testing::drain(shop.worker()).await;
    assert_eq!(shop.order(ignored).await, ("rejected".into(), false));
}

#[sqlx::test]
async fn an_unknown_order_is_not_tried_again(pool: PgPool) {
    let shop = Shop::new(pool).await;
    let outcome = testing::run(shop.worker(), Fulfil { order: 7 }).await;
    assert_eq!(outcome, Outcome::Fatal("there is no order 7".into()));
}
