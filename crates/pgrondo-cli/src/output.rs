//! Results, on stdout. Unlike `println!`, these end quietly when the reader of a pipe has left.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::presets::NOTHING;
use serde::Serialize;

/// Nobody reads stdout any more, as after `| head`.
#[derive(Debug)]
pub struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout was closed")
    }
}

impl std::error::Error for ReaderGone {}

/// Prints a line as it is. Pass users' text through [`escape`] first.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        outcome => Ok(outcome?),
    }
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Prints rows in aligned columns, with every cell escaped. With no headings, there is no top row.
pub fn table<Row>(headings: &[&str], rows: impl IntoIterator<Item = Row>) -> Result<()>
where
    Row: IntoIterator<Item: Display>,
{
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING);
    if !headings.is_empty() {
        table.set_header(headings);
    }
    for row in rows {
        table.add_row(
            row.into_iter()
                .map(|cell| escape(&cell.to_string()))
                .collect::<Vec<_>>(),
        );
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// Spells out the characters that would let a text move the cursor, recolour the terminal, or
/// reorder what stands beside it.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_steer_the_terminal_and_otherwise_stays_as_it_is() {
        assert_eq!(
            super::escape("a\n\u{1b}[2J\u{202e}é\"\\"),
            r#"a\n\u{1b}[2J\u{202e}é"\"#
        );
    }
}
