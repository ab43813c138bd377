//! Hides the secrets that clients repeat in their messages: those of an address or of a header.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;

/// No match takes in a double quote or ends in a backslash, so JSON text stays JSON.
const SECRET: &str = concat!(
    r#"(://[^\s/:"]*:)[^\s/"]+(@)"#,
    r"|(\bBearer )[\w.~+/=-]{16,}",
    r#"|(password=)[^\s&'"\\]+"#,
);

/// Each secret becomes `***`.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(SECRET).expect("the pattern is valid"));
    // All that a child prints comes through here, and these searches are far quicker.
    let has = |part| text.contains(part);
    if !(has("://") && has("@") || has("Bearer ") || has("password=")) {
        return text.into();
    }
    PATTERN.replace_all(text, "${1}${3}${4}***${2}")
}
