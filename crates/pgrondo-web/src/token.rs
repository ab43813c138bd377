//! The shared secret, and the signed cookie that a browser gets in exchange for it.

use anyhow::ensure;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use ring::hmac;

/// Earlier versions gave a cookie of just this name, and its session still holds.
pub const COOKIE_NAME: &str = "pgrondo_session";
pub const SESSION_SECONDS: i64 = 7 * 86_400;
/// Attempts are not rate-limited, so the secret must be too long to guess.
const SHORTEST: usize = 16;

/// Sessions are signed with the secret itself: they hold on every replica and across restarts, and
/// all end when it is changed.
#[derive(Clone)]
pub struct Token {
    key: hmac::Key,
    fingerprint: hmac::Tag,
}

impl Token {
    pub fn new(secret: &str) -> anyhow::Result<Self> {
        ensure!(
            secret.chars().count() >= SHORTEST,
            "the token must have at least {SHORTEST} characters; `openssl rand -hex 24` makes one"
        );
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let fingerprint = hmac::sign(&key, secret.as_bytes());
        Ok(Self { key, fingerprint })
    }

    /// Compares in constant time.
    pub fn is(&self, offered: &[u8]) -> bool {
        hmac::verify(&self.key, offered, self.fingerprint.as_ref()).is_ok()
    }

    /// Browsers share cookies between the ports of a host, so each secret has a name of its own.
    pub fn cookie_name(&self) -> String {
        let tag = hmac::sign(&self.key, b"cookie name");
        let tag = URL_SAFE_NO_PAD.encode(&tag.as_ref()[..6]);
        format!("{COOKIE_NAME}_{tag}")
    }

    /// A cookie's value.
    pub fn session(&self, now: Timestamp) -> String {
        let ends = now.as_second() + SESSION_SECONDS;
        let signature = hmac::sign(&self.key, format!("session {ends}").as_bytes());
        format!("{ends}.{}", URL_SAFE_NO_PAD.encode(signature))
    }

    /// Whether a request has the secret, as a bearer token or a Basic password, or has a session.
    pub fn admits(&self, headers: &HeaderMap, now: Timestamp) -> bool {
        let cookies = headers.get_all(COOKIE).iter();
        offered_secret(headers).is_some_and(|secret| self.is(&secret))
            || cookies
                .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
                .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='))
                .any(|(name, value)| name.starts_with(COOKIE_NAME) && self.signed(value, now))
    }

    fn signed(&self, session: &str, now: Timestamp) -> bool {
        let (ends, signature) = session.split_once('.').unwrap_or_default();
        let signature = URL_SAFE_NO_PAD.decode(signature).unwrap_or_default();
        ends.parse().is_ok_and(|ends: i64| now.as_second() < ends)
            && hmac::verify(&self.key, format!("session {ends}").as_bytes(), &signature).is_ok()
    }
}

fn offered_secret(headers: &HeaderMap) -> Option<Vec<u8>> {
    let header = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, credentials) = header.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = STANDARD.decode(credentials.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_holds_only_unchanged_until_it_ends_and_under_its_own_secret() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let token = Token::new("sixteen letters or more").unwrap();
        let session = token.session(at(0));
        assert!(token.signed(&session, at(SESSION_SECONDS - 1)));
        assert!(!token.signed(&session, at(SESSION_SECONDS)));
        assert!(!token.signed(&format!("9{session}"), at(0)));
        assert!(
            !Token::new("another long secret")
                .unwrap()
                .signed(&session, at(0))
        );
    }
}
