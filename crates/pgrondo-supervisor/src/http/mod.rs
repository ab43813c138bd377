//! Pools that post their jobs to an address. docs/over-http.md has the protocol.

mod answer;
mod endpoint;

use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use pgrondo::worker::executor::{LeasedJob, Outcome};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, Response};

pub use self::endpoint::Endpoint;
use crate::protocol::encode::{self, Terms};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node's servers close an idle connection after 5 s. A job that is posted on one at that moment
/// loses an attempt.
const IDLE_CONNECTION: Duration = Duration::from_secs(3);

/// Gives the outcome of one attempt. To drop this future closes the connection.
pub async fn post(endpoint: &Endpoint, job: &LeasedJob, timeout: Option<Duration>) -> Outcome {
    let answered =
        async { answer::outcome(send(endpoint, job, timeout).await?, job.id, endpoint).await };
    answered.await.unwrap_or_else(|error| {
        let (host, error) = (endpoint.host(), anyhow::Error::from(error.without_url()));
        Outcome::failed(format!("no answer from {host}: {error:#}"))
    })
}

async fn send(
    endpoint: &Endpoint,
    job: &LeasedJob,
    timeout: Option<Duration>,
) -> reqwest::Result<Response> {
    let mut body = Vec::new();
    let terms = Terms {
        timeout,
        start_by: None,
        steps: job.stored_steps(),
        lease: Some((job.lease(), job.client().schema().name())),
    };
    encode::job_start(&mut body, job, terms);
    // Large args count against the worker's budget for as long as they are held here.
    let large = job.take_args();
    body.extend(large.as_deref().unwrap_or(job.args()).as_bytes());
    body.push(b'}');
    let (id, time) = (format!("job_{}", job.id), Timestamp::now().as_second());
    let request = (client()?.post(endpoint.url().clone()))
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-signature", endpoint.sign(&id, time, &body))
        .header("webhook-id", id)
        .header("webhook-timestamp", time);
    request.body(body).send().await
}

fn client() -> reqwest::Result<&'static Client> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client);
    }
    pgrondo::db::install_cryptography();
    let client = Client::builder()
        .user_agent(concat!("pgrondo/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_CONNECTION)
        .build()?;
    Ok(CLIENT.get_or_init(|| client))
}
