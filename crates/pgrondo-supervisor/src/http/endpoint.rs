//! Where a pool posts its jobs, and the secrets that sign them.
//!
//! A webhook's address is often a secret itself, so nothing of it but the host is ever shown.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use sha2::Sha256;

use crate::config::Mistake;

/// The least that Standard Webhooks allows.
const SHORTEST_KEY: usize = 24;
const SEPARATORS: [char; 4] = [':', '/', '&', '='];
const HOW_TO_MAKE_ONE: &str = "hint: make one with: echo whsec_$(openssl rand -base64 32)";

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    url: Url,
    keys: Vec<Vec<u8>>,
}

impl Endpoint {
    pub fn new(url: &str, secret_env: Option<&str>) -> Result<Self, Mistake> {
        let mistake = |key, problem| Mistake { key, problem };
        let url = match Url::parse(url) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => url,
            Ok(_) => return Err(mistake("url", "must begin with https:// or http://".into())),
            Err(cause) => return Err(mistake("url", format!("is not an address: {cause}"))),
        };
        let keys = read_keys(secret_env)
            .map_err(|problem| mistake("secret_env", format!("{problem}\n{HOW_TO_MAKE_ONE}")))?;
        Ok(Self { url, keys })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn host(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// One signature for each secret, so that a receiver may know any of them.
    pub fn sign(&self, id: &str, time: i64, body: &[u8]) -> String {
        let signature = |key: &Vec<u8>| {
            let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("any length will do");
            mac.update(format!("{id}.{time}.").as_bytes());
            mac.update(body);
            format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        };
        Vec::from_iter(self.keys.iter().map(signature)).join(" ")
    }

    /// Takes our secrets out of what a server said. Error pages often repeat the request.
    pub fn without_secrets(&self, said: &str) -> String {
        let url = &self.url;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let logins = [
            login.as_bytes().into(),
            Cow::from(percent_decode_str(&login)),
        ];
        let logins = logins.map(|login| BASE64_STANDARD.encode(login));
        let mut secrets = Vec::from(logins.clone());
        secrets.extend(self.keys.iter().map(|key| BASE64_STANDARD.encode(key)));
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        let parts = [&login, url.path(), url.query().unwrap_or_default()];
        let pieces = parts.iter().flat_map(|part| part.split(SEPARATORS));
        for spelling in pieces.flat_map(spellings) {
            secrets.extend(spelling.split(SEPARATORS).map(str::to_owned));
            secrets.push(spelling);
        }
        // Shorter ones are words such as `api`, which would garble the message.
        secrets.retain(|secret| secret.len() >= 8);
        if let Some(password) = url.password() {
            secrets.extend(spellings(password).into_iter().chain(logins));
        }
        // To hide one that lies within another would leave the rest of that one to be read.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        (secrets.iter()).fold(said.to_owned(), |text, secret| {
            text.replace(secret, "[hidden]")
        })
    }
}

/// As it is in the address, and as a server reads it.
fn spellings(text: &str) -> [String; 2] {
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    [text.to_owned(), decoded.into_owned()]
}

/// No message repeats the name unless it is set, since it may be the secret itself, given by mistake.
fn read_keys(variable: Option<&str>) -> Result<Vec<Vec<u8>>, String> {
    let variable = variable.ok_or("is missing: name the variable that holds the signing secret")?;
    let secrets = std::env::var(variable).unwrap_or_default();
    if secrets.trim().is_empty() {
        return Err("must be the name of a variable that is set".to_owned());
    }
    let decode = |secret: &str| {
        let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
        key.ok().filter(|key| key.len() >= SHORTEST_KEY).ok_or_else(|| {
            format!("names {variable}, which is not whsec_ and {SHORTEST_KEY} or more bytes in base64")
        })
    };
    secrets.split_whitespace().map(decode).collect()
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.host())
    }
}
