use std::net::SocketAddr;
use std::time::Duration;

use crate::token::Token;

/// How the server is to behave. The caller has checked each value.
pub struct Settings {
    pub address: SocketAddr,
    /// Needed unless the address is a loopback address.
    pub token: Option<Token>,
    /// In lower case, without ports.
    pub hosts: Vec<String>,
    pub read_only: bool,
    /// Empty, or a path that begins with a slash and does not end with one.
    pub prefix: String,
    pub refresh: Duration,
}
