//! Turns each row of a table into an object, keyed by the header's names.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};
use serde_json::value::RawValue;

use super::cells::{Row, read_row};
use super::columns::{Decimal, Type, is_number};
use super::layout::{self, Layout};
use super::text::Text;
use super::{LARGEST_RECORD, Record, Settings, excerpt};

const TOTALS: &[&str] = &["total", "totals", "grand total", "subtotal", "sum"];

struct Column {
    /// Empty for a column that must stay empty.
    name: String,
    as_key: String,
    of: Type,
}

pub struct Rows {
    text: Text,
    separator: Option<u8>,
    columns: Vec<Column>,
    header_line: u64,
    title: Option<String>,
    decimal: Option<Decimal>,
    every_row: bool,
    /// One row is read ahead, to know which is the last.
    upcoming: Option<Row>,
    is_first: bool,
}

impl Rows {
    pub fn open(mut text: Text, settings: &Settings) -> Result<Self> {
        let Layout {
            separator,
            header,
            title,
        } = match layout::find(&mut text, settings)? {
            Some(layout) => layout,
            None => Layout {
                separator: None,
                header: Row {
                    line: 1,
                    cells: Vec::new(),
                },
                title: None,
            },
        };
        let mut rows = Self {
            text,
            separator,
            columns: columns(&header, settings)?,
            header_line: header.line,
            title,
            // Semicolons come from the places that write 1.234,5.
            decimal: settings
                .decimal
                .or((separator != Some(b';')).then_some(Decimal::Point)),
            every_row: settings.every_row,
            upcoming: None,
            is_first: true,
        };
        rows.upcoming = rows.read_filled()?;
        Ok(rows)
    }

    pub fn note(&self) -> Option<String> {
        self.title.as_deref().map(|title| {
            format!(
                "line {} names the columns; {} above it is a title",
                self.header_line,
                excerpt(title)
            )
        })
    }

    pub fn read(&mut self) -> Result<Option<Record>> {
        let Some(row) = self.upcoming.take() else {
            return Ok(None);
        };
        self.check_width(&row)?;
        self.upcoming = self.read_filled()?;
        if let Some(what) = self.suspect(&row).filter(|_| !self.every_row) {
            bail!(
                "line {}: this looks like {what}, not a job; remove it, or pass --every-row",
                row.line
            );
        }
        self.is_first = false;
        Ok(Some(Record {
            line: row.line,
            args: self.object(&row)?,
        }))
    }

    fn read_filled(&mut self) -> Result<Option<Row>> {
        loop {
            match read_row(&mut self.text, self.separator)? {
                Some(row) if row.is_blank() => {}
                row => return Ok(row),
            }
        }
    }

    fn check_width(&self, row: &Row) -> Result<()> {
        let (line, header) = (row.line, self.header_line);
        let is_unnamed = |index: usize| self.columns.get(index).is_none_or(|c| c.name.is_empty());
        let mut cells = row.cells.iter().enumerate();
        if let Some((index, cell)) = cells.find(|(i, cell)| !cell.is_empty() && is_unnamed(*i)) {
            bail!(
                "line {line}: cell {} holds {}, but the header on line {header} has no name for \
                 it; name the column, put quotes around a cell that holds the separator, or pass \
                 --header-line if the header is further down",
                index + 1,
                excerpt(cell)
            );
        }
        if row.cells.len() < self.columns.len() {
            bail!(
                "line {line}: the row ends after {} of the {} cells that the header on line \
                 {header} names",
                row.cells.len(),
                self.columns.len()
            );
        }
        Ok(())
    }

    fn suspect(&self, row: &Row) -> Option<&'static str> {
        let first = row.filled().next()?.trim_end_matches(':');
        let is_unit = |(cell, below): (&String, &String)| {
            let is_short_word = cell.len() <= 8 && !cell.contains(|c: char| c.is_ascii_digit());
            cell.is_empty() || (is_short_word && is_number(&below.replace(',', ".")))
        };
        let heads_numbers = |below: &Row| row.cells.iter().zip(&below.cells).all(is_unit);
        let repeats =
            |(cell, column): (&String, &Column)| cell.trim_start_matches('\u{feff}') == column.name;
        if row.cells.iter().zip(&self.columns).all(repeats) {
            Some("the header again")
        } else if self.is_first
            && row.cells[0].is_empty()
            && self.upcoming.as_ref().is_some_and(heads_numbers)
        {
            Some("a row of units")
        } else if self.upcoming.is_none()
            && !self.is_first
            && self.columns.len() > 1
            && TOTALS.iter().any(|word| first.eq_ignore_ascii_case(word))
        {
            Some("a row of totals")
        } else {
            None
        }
    }

    fn object(&self, row: &Row) -> Result<Box<RawValue>> {
        let mut json = String::new();
        for (column, cell) in self.columns.iter().zip(&row.cells) {
            if column.name.is_empty() {
                continue;
            }
            json.push(if json.is_empty() { '{' } else { ',' });
            json.push_str(&column.as_key);
            column
                .of
                .write(cell, self.decimal, &mut json)
                .map_err(|fault| {
                    anyhow!(
                        "line {}: {} in the column {} {fault}",
                        row.line,
                        excerpt(cell),
                        excerpt(&column.name)
                    )
                })?;
        }
        json.push('}');
        if json.len() > LARGEST_RECORD {
            bail!("line {}: one job's args may take at most 32 MiB", row.line);
        }
        Ok(RawValue::from_string(json)?)
    }
}

fn columns(header: &Row, settings: &Settings) -> Result<Vec<Column>> {
    let line = header.line;
    let mut seen = HashSet::new();
    let mut columns = Vec::new();
    for name in header.cells.iter().map(|name| name.trim()) {
        if !name.is_empty() && !seen.insert(name) {
            bail!(
                "line {line}: two columns are named {}; rename one, or pass --header-line if the \
                 header is further down",
                excerpt(name)
            );
        }
        let as_key = serde_json::to_string(name)? + ":";
        columns.push(Column {
            name: name.to_owned(),
            as_key,
            of: Type::Text,
        });
    }
    while columns.pop_if(|column| column.name.is_empty()).is_some() {}

    for typed in settings.types.iter().filter(|_| !header.is_blank()) {
        let Some(column) = columns
            .iter_mut()
            .find(|column| column.name == typed.column)
        else {
            let names: Vec<String> = header.filled().take(20).map(excerpt).collect();
            bail!(
                "line {line}: --type names the column {}, but the header has {}",
                excerpt(&typed.column),
                names.join(", ")
            );
        };
        column.of = typed.of;
    }
    Ok(columns)
}
