//! Turns a cell into JSON. It is a string unless the user gave its column another type.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use serde::de::IgnoredAny;

#[derive(Clone, Copy, PartialEq, Default, ValueEnum)]
pub enum Type {
    #[default]
    Text,
    Number,
    Integer,
    Boolean,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// The argument of `--type`.
#[derive(Clone)]
pub struct ColumnType {
    pub column: String,
    pub of: Type,
}

impl FromStr for ColumnType {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.rsplit_once('=').and_then(|(column, name)| {
            let of = <Type as ValueEnum>::from_str(name, true).ok()?;
            Some(Self {
                column: column.to_owned(),
                of,
            })
        });
        parsed.ok_or_else(|| {
            anyhow!("write COLUMN=TYPE, with text, number, integer, boolean or json")
        })
    }
}

impl Type {
    /// Appends the cell as JSON. `decimal` is `None` where a point might also group thousands.
    pub fn write(self, cell: &str, decimal: Option<Decimal>, json: &mut String) -> Result<()> {
        let bare = cell.trim();
        match self {
            Self::Text => json.push_str(&serde_json::to_string(cell)?),
            _ if bare.is_empty() => json.push_str("null"),
            Self::Number => json.push_str(&number(bare, decimal)?),
            Self::Integer if is_number(bare) && !bare.contains(['.', 'e', 'E']) => {
                json.push_str(bare)
            }
            Self::Integer => bail!("is not a whole number in plain digits with no leading zero"),
            Self::Boolean if bare.eq_ignore_ascii_case("true") => json.push_str("true"),
            Self::Boolean if bare.eq_ignore_ascii_case("false") => json.push_str("false"),
            Self::Boolean => bail!("is neither true nor false"),
            Self::Json => match serde_json::from_str::<IgnoredAny>(bare) {
                Ok(_) => json.push_str(bare),
                Err(error) => bail!("is not JSON ({error})"),
            },
        }
        Ok(())
    }
}

/// Keeps every digit: the text is checked, and never goes through a float.
fn number(cell: &str, decimal: Option<Decimal>) -> Result<String> {
    let with_point = cell.replace(',', ".");
    let is_thousands = cell
        .trim_start_matches('-')
        .split_once('.')
        .is_some_and(|(whole, rest)| whole.len() <= 3 && whole != "0" && rest.len() == 3);
    match decimal {
        Some(Decimal::Comma) if !cell.contains('.') && is_number(&with_point) => Ok(with_point),
        Some(Decimal::Comma) => bail!("is not a number such as -1234,5, with no thousands marks"),
        None if is_number(cell) && is_thousands => bail!(
            "could have a decimal point or a thousands point; pass --decimal point, or save the \
             file without thousands marks"
        ),
        _ if is_number(cell) => Ok(cell.to_owned()),
        _ if is_number(&with_point) => {
            bail!("has a comma; if that is the decimal mark, pass --decimal comma")
        }
        _ => {
            bail!("is not a number such as -1234.5, with no leading zero, unit or thousands marks")
        }
    }
}

pub fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
