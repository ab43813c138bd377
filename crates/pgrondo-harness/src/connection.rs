use tokio_postgres::{Client, NoTls};

use crate::url::UrlParts;
use crate::wait::within;

/// Opens a connection with the bare driver, without TLS. The URL's query is ignored.
pub async fn connect(url: &str) -> Client {
    within("a connection", try_connect(url))
        .await
        .expect("connecting to the test server")
}

pub(crate) async fn try_connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let UrlParts {
        login,
        address,
        path,
        ..
    } = UrlParts::of(url);
    let (client, connection) =
        tokio_postgres::connect(&format!("{login}{address}{path}"), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
