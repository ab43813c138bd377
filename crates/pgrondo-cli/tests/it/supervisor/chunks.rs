//! Jobs that share one call of a handler.

use tokio::process::Child;

use super::{Site, stop};

const ONCE: &str = r#"{"max_attempts": 1}"#;

async fn in_chunks_of_three(site: &Site) -> Child {
    let hello = r#"{"chunks": {"row": {"size": 3, "wait": "1h"}}}"#;
    let supervisor = site.start(
        "-c 1 --lease 1h --retry-interval 1ms",
        &["python3", "child.py", hello],
    );
    site.logs("a child is ready").await;
    supervisor
}

#[tokio::test]
async fn each_job_of_a_chunk_has_its_own_outcome_cancel_and_timeout() {
    let site = Site::new().await;
    let supervisor = in_chunks_of_three(&site).await;
    let good = site.enqueue("row", r#"{"result": 7}"#, ONCE).await;
    let bad = site
        .enqueue("row", r#"{"type": "failed", "error": "no"}"#, ONCE)
        .await;
    let cancelled = site.enqueue("row", r#"{"await_stop": 1}"#, ONCE).await;
    assert_eq!(
        site.lines("chunks", 1).await,
        [format!("{good} {bad} {cancelled}")]
    );
    site.value(&format!("SELECT pgrondo.cancel({cancelled})"))
        .await;
    assert_eq!(site.ends(good, "completed", 1).await.result, "7");
    assert_eq!(site.ends(bad, "dead", 1).await.error, "no");
    site.ends(cancelled, "cancelled", 1).await;
    assert_eq!(site.lines("children", 1).await.len(), 1);

    let patient = [
        site.enqueue("row", "{}", ONCE).await,
        site.enqueue("row", "{}", ONCE).await,
    ];
    let timed = r#"{"max_attempts": 1, "timeout": 0.2}"#;
    let late = site.enqueue("row", r#"{"await_stop": 1}"#, timed).await;
    assert!(
        site.ends(late, "dead", 1)
            .await
            .error
            .starts_with("timed out")
    );
    // They were interrupted for a timeout that was not theirs, and wait for a new third.
    site.enqueue("row", "{}", ONCE).await;
    for id in patient {
        site.ends(id, "completed", 1).await;
    }
    stop(supervisor).await;
}

#[tokio::test]
async fn only_the_job_that_crashes_its_chunk_pays() {
    let site = Site::new().await;
    let supervisor = in_chunks_of_three(&site).await;
    let others = site.enqueue_many("row", 2).await;
    let culprit = site.enqueue("row", r#"{"crash": true}"#, ONCE).await;
    assert!(
        site.ends(culprit, "dead", 1)
            .await
            .error
            .contains("SIGKILL")
    );
    for id in others {
        site.ends(id, "completed", 1).await;
    }
    stop(supervisor).await;
}
