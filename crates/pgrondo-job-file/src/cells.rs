//! Splits CSV into rows of cells.
//!
//! The `csv` crate never reports a broken quote: it reads on, and turns the rest of the file into
//! one cell. Nor does it see a quote after a space. Both would enqueue the wrong jobs in silence.

use anyhow::{Result, bail};

use super::LARGEST_RECORD;
use super::text::Text;

/// As many as the widest spreadsheets have.
const MOST_CELLS: usize = 16_384;

pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(String::as_str)
            .filter(|cell| !cell.is_empty())
    }

    pub fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }
}

/// Reads one row. Spaces around a cell are dropped, unless they are inside its quotes.
/// With no separator the row is one cell.
pub fn read_row(text: &mut Text, separator: Option<u8>) -> Result<Option<Row>> {
    if text.peek()?.is_none() {
        return Ok(None);
    }
    let mut row = Row {
        line: text.line(),
        cells: Vec::new(),
    };
    let is_padding = |byte: u8| matches!(byte, b' ' | b'\t') && Some(byte) != separator;
    let ends_cell = |byte: u8| byte == b'\n' || Some(byte) == separator;
    let mut room = LARGEST_RECORD;
    loop {
        let line = text.line();
        let mut cell = Vec::new();
        if text.skip(is_padding)? == Some(b'"') {
            read_quoted(text, &mut cell, room)?;
            if !text.skip(is_padding)?.is_none_or(ends_cell) {
                bail!(
                    "line {line}: there is text after the closing quote of cell {}; a quote \
                     inside a quoted cell is written twice, as in \"5\"\" disk\"",
                    row.cells.len() + 1
                );
            }
        } else {
            while let Some(byte) = text.peek()?.filter(|byte| !ends_cell(*byte)) {
                if cell.len() == room {
                    bail!("line {line}: one job's args may take at most 32 MiB");
                }
                text.take()?;
                cell.push(byte);
            }
            cell.truncate(cell.trim_ascii_end().len());
        }
        if cell.contains(&0) {
            bail!(
                "line {line}: cell {} holds a NUL character, which PostgreSQL cannot store",
                row.cells.len() + 1
            );
        }
        room -= cell.len();
        row.cells.push(String::from_utf8(cell)?);
        if text.take()?.is_none_or(|byte| byte == b'\n') {
            return Ok(Some(row));
        }
        if row.cells.len() == MOST_CELLS {
            bail!("line {line}: a row may have at most {MOST_CELLS} cells");
        }
    }
}

fn read_quoted(text: &mut Text, cell: &mut Vec<u8>, room: usize) -> Result<()> {
    let line = text.line();
    text.take()?;
    loop {
        let Some(byte) = text.take()? else {
            bail!("line {line}: a quote opens here and is never closed");
        };
        if byte == b'"' {
            if text.peek()? != Some(b'"') {
                return Ok(());
            }
            text.take()?;
        }
        if cell.len() == room {
            bail!(
                "line {line}: a quote opens here and is not closed within 32 MiB, the most that \
                 one job's args may take"
            );
        }
        cell.push(byte);
    }
}
