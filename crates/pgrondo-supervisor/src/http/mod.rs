//! Pools that post their jobs to an address. docs/reference/over-http.md has the protocol.

mod answer;
mod endpoint;

use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use pgrondo::worker::executor::{LeasedJob, Outcome};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, Response};

pub use self::answer::result_of_answer;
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

/// Says why no request could be made, as far as that shows without trying.
pub fn check(endpoint: &Endpoint) -> Result<(), String> {
    client(endpoint).map(drop).map_err(|error| {
        let (host, error) = (endpoint.host(), anyhow::Error::from(error));
        format!(
            "cannot post to {host}: {}\nhint: install ca-certificates, or set SSL_CERT_FILE",
            error.root_cause()
        )
    })
}

async fn send(
    endpoint: &Endpoint,
    job: &LeasedJob,
    timeout: Option<Duration>,
) -> reqwest::Result<Response> {
    let mut body = Vec::new();
    let terms = Terms {
        id: job.id,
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
    // A receiver may drop a request whose id it has seen.
    let id = match job.database() {
        Some(database) => format!("job_{database}_{}", job.id),
        None => format!("job_{}", job.id),
    };
    let time = Timestamp::now().as_second();
    let request = (client(endpoint)?.post(endpoint.url().clone()))
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-signature", endpoint.sign(&id, time, &body))
        .header("webhook-id", id)
        .header("webhook-timestamp", time);
    request.body(body).send().await
}

/// One for all pools with `https`, and one for the rest, which work on a system that has no
/// certificates, as a slim container may not.
fn client(endpoint: &Endpoint) -> reqwest::Result<&'static Client> {
    static CLIENTS: [OnceLock<Client>; 2] = [const { OnceLock::new() }; 2];
    let is_secure = endpoint.url().scheme() == "https";
    let shared = &CLIENTS[usize::from(is_secure)];
    if let Some(client) = shared.get() {
        return Ok(client);
    }
    pgrondo::db::install_cryptography();
    crate::os::allow_many_files();
    let mut builder = Client::builder()
        .user_agent(concat!("pgrondo/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_CONNECTION);
    if !is_secure {
        builder = builder.tls_certs_only([]);
    }
    let client = builder.build()?;
    Ok(shared.get_or_init(|| client))
}
