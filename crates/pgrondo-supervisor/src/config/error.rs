//! The error for a configuration that only the user can mend.

use std::fmt;

/// A mistake in pgrondo.toml. The command exits with status 2 for it.
#[derive(Debug)]
pub struct BadConfig(String);

impl fmt::Display for BadConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadConfig {}

pub fn bad_config(message: String) -> anyhow::Error {
    BadConfig(message).into()
}
