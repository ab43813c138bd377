//! Results, on stdout. Unlike `println!`, these end quietly when the reader of a pipe has left.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::presets::NOTHING;
pub use pgrondo_supervisor::terminal::escape;
use pgrondo_supervisor::terminal::steers_terminal;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::many::scope::{self, Printed};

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
    if scope::record(|it| it.printed.push(Printed::Line(text.to_string()))) {
        return Ok(());
    }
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
    let headings: Vec<_> = headings.iter().map(ToString::to_string).collect();
    let texts = |row: Row| row.into_iter().map(|cell| cell.to_string()).collect();
    let rows: Vec<Vec<String>> = rows.into_iter().map(texts).collect();
    if scope::is_one_of_several() {
        scope::record(|it| it.printed.push(Printed::Table { headings, rows }));
        return Ok(());
    }
    line(layout(&headings, rows))
}

/// The text that [`table`] prints.
pub fn layout(headings: &[String], rows: Vec<Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING);
    if !headings.is_empty() {
        table.set_header(headings);
    }
    for row in rows {
        table.add_row(row.iter().map(|cell| escape(cell)).collect::<Vec<_>>());
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Hands a result that is printed as text to the totals of several databases.
pub fn for_totals(facts: &impl Serialize) {
    scope::record(|it| it.facts = to_raw_value(facts).ok());
}

/// JSON on one line, with every digit kept, and with nothing in it that a terminal would act on.
pub fn compact(json: &RawValue) -> String {
    let mut line = String::with_capacity(json.get().len());
    let (mut in_string, mut escaped) = (false, false);
    for c in json.get().chars() {
        match c {
            _ if !in_string && c.is_ascii_whitespace() => {}
            _ if steers_terminal(c) => line += &format!("\\u{:04x}", u32::from(c)),
            _ => line.push(c),
        }
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    line
}

/// Says what a command did: `facts` with `--json`, and otherwise the sentence.
pub fn outcome(as_json: bool, facts: &impl Serialize, sentence: impl Display) -> Result<()> {
    if as_json {
        json(facts)
    } else {
        for_totals(facts);
        line(escape(&sentence.to_string()))
    }
}

/// Prints records as a JSON array, or as a table with a row for each.
pub fn list<T: Serialize, const N: usize>(
    as_json: bool,
    records: &[T],
    what: &str,
    headings: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if as_json {
        return json(&records);
    }
    for_totals(&records);
    if records.is_empty() {
        remark(format_args!("There are no {what}."));
        return Ok(());
    }
    table(&headings, records.iter().map(row))
}

/// Prints a label and a value on each line, leaving out the empty values.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    for (label, value) in facts {
        for (index, part) in value.lines().enumerate() {
            let label = if index == 0 { label } else { "" };
            line(format_args!("{label:<12}{}", escape(part)))?;
        }
    }
    Ok(())
}

/// A word to the person at the terminal, on stderr, where it stays out of their pipe.
pub fn remark(text: impl Display) {
    if !scope::record(|it| it.printed.push(Printed::Remark(text.to_string()))) {
        let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
    }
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
