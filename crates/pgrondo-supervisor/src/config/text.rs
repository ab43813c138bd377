//! A text in pgrondo.toml that may come from the supervisor's environment.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "a value is a text, a table with the key `env`, or an array of those to join"
)]
pub enum Text {
    // First, or serde would read an array of one text as a table's fields.
    Joined(Vec<Piece>),
    One(Piece),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Piece {
    Written(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    env: String,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::One(Piece::Written(text))
    }
}

impl Text {
    /// The error is the name of a variable that is not set.
    pub fn resolve(&self) -> Result<String, String> {
        let pieces = match self {
            Self::One(piece) => std::slice::from_ref(piece),
            Self::Joined(pieces) => pieces,
        };
        let resolve = |piece: &Piece| match piece {
            Piece::Written(text) => Ok(text.clone()),
            Piece::Variable(Variable { env }) => std::env::var(env).map_err(|_| env.clone()),
        };
        pieces.iter().map(resolve).collect()
    }

    /// The variable that a plain text seems to name as a shell would. The name goes to the log, and
    /// a password may hold `$` too, so a name that is not set is not repeated.
    pub fn seems_to_name(&self) -> Option<&str> {
        let Self::One(Piece::Written(text)) = self else {
            return None;
        };
        text.split('$').skip(1).find_map(|rest| {
            let is_other = |c: char| !c.is_ascii_alphanumeric() && c != '_';
            let name = rest.trim_start_matches('{').split(is_other).next()?;
            let is_usual = name.starts_with(|c: char| c.is_ascii_uppercase())
                && !name.contains(|c: char| c.is_ascii_lowercase());
            match !name.is_empty() && std::env::var_os(name).is_some() {
                true => Some(name),
                false => is_usual.then_some("NAME"),
            }
        })
    }
}
