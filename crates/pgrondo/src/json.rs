//! JSON text that `jsonb` will accept.
//!
//! Whatever the server would refuse for its size or for a NUL is refused here first, because an
//! error from the server would also abort the caller's transaction.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result};

/// The most JSON text in one job's args, result or payload.
const LARGEST: usize = 32 << 20;

const ESCAPED_NUL: &[u8] = br"\u0000";

/// Serialises and checks a value. `what` names it in errors.
pub(crate) fn encode(value: &(impl Serialize + ?Sized), what: &str) -> Result<String> {
    let text = serde_json::to_string(value).map_err(|error| unserialisable(&error, what))?;
    check(text.as_bytes(), what)?;
    Ok(text)
}

/// Like [`encode`], onto the end of a buffer.
pub(crate) fn append(buffer: &mut Vec<u8>, value: &impl Serialize, what: &str) -> Result<()> {
    let start = buffer.len();
    serde_json::to_writer(&mut *buffer, value).map_err(|error| unserialisable(&error, what))?;
    check(&buffer[start..], what)
}

/// Checks text that is meant to be JSON already.
pub(crate) fn validate(text: &str, what: &str) -> Result<()> {
    check(text.as_bytes(), what)?;
    match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::invalid(format!("{what}: not valid JSON: {error}"))),
    }
}

/// A text as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(crate) fn refuse_nul(text: &str, what: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(nul_in(what));
    }
    Ok(())
}

pub(crate) fn check_size(text: &[u8], what: &str) -> Result<()> {
    if text.len() > LARGEST {
        let message = format!(
            "{what}: {} bytes of JSON is over the limit of 32 MiB",
            text.len()
        );
        return Err(Error::invalid(message).with_hint("store the data elsewhere and pass its id"));
    }
    Ok(())
}

fn check(text: &[u8], what: &str) -> Result<()> {
    check_size(text, what)?;
    if has_nul(text) {
        return Err(nul_in(what));
    }
    Ok(())
}

/// Walks the escapes in order, since an escaped backslash before `u0000` is ordinary text.
fn has_nul(mut text: &[u8]) -> bool {
    if !text.contains(&b'\\') {
        return false;
    }
    while let Some(at) = text.iter().position(|byte| *byte == b'\\') {
        if text[at..].starts_with(ESCAPED_NUL) {
            return true;
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    false
}

fn nul_in(what: &str) -> Error {
    Error::invalid(format!(
        "{what}: PostgreSQL cannot store the NUL character (\\u0000)"
    ))
    .with_hint("remove it, or encode binary data as base64")
}

fn unserialisable(error: &serde_json::Error, what: &str) -> Error {
    Error::new(
        ErrorKind::Conversion,
        format!("{what}: cannot be written as JSON: {error}"),
    )
}
