//! Finds a table's separator and its header, from the beginning of the file.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::cells::{Row, read_row};
use super::text::Text;
use super::{Settings, excerpt};

const SEPARATORS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;
const MOST_TITLES: usize = 10;

pub struct Layout {
    /// `None` for a table of one column.
    pub separator: Option<u8>,
    pub header: Row,
    pub title: Option<String>,
}

/// The beginning of the file as one separator splits it.
struct Reading {
    separator: Option<u8>,
    /// Blank rows are left out, and the first row that cannot be read ends the sample.
    rows: Vec<Row>,
    /// Which row names the columns. Those above it have one cell each.
    header: usize,
}

/// Leaves `text` at the first row under the header. Returns `None` for a file with no rows.
pub fn find(text: &mut Text, settings: &Settings) -> Result<Option<Layout>> {
    let announced = read_separator_line(text)?;
    let is_header_given = settings.header_line.is_some();
    while settings
        .header_line
        .is_some_and(|line| text.line() < line.get())
    {
        if text.take()?.is_none() {
            bail!("the file ends on line {}, above --header-line", text.line());
        }
    }
    let first_line = text.line();
    let mut sample = text.beginning()?.to_vec();
    if !text.is_all_in_sight() {
        sample.truncate(
            sample
                .iter()
                .rposition(|byte| *byte == b'\n')
                .unwrap_or(sample.len()),
        );
        sample.truncate(
            String::from_utf8_lossy(&sample)
                .trim_end_matches('\u{fffd}')
                .len(),
        );
    }

    let given = settings.separator.or(announced);
    let most_titles = if is_header_given { 0 } else { MOST_TITLES };
    let candidates = given.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    let reading = candidates
        .into_iter()
        .filter_map(|separator| Reading::of_table(&sample, separator, most_titles))
        .min_by_key(|reading| Reverse(reading.fit()))
        .unwrap_or_else(|| Reading::of_one_column(&sample, given));
    if !is_header_given {
        reading.refuse_doubt(&sample, first_line)?;
    }

    let mut above = Vec::new();
    while let Some(row) = read_row(text, reading.separator)? {
        if row.is_blank() {
            continue;
        }
        if above.len() == reading.header {
            let title = above.into_iter().next();
            return Ok(Some(Layout {
                separator: reading.separator,
                header: row,
                title,
            }));
        }
        above.extend(row.filled().take(1).map(str::to_owned));
    }
    Ok(None)
}

/// Excel reads a first line such as `sep=;`, and so other programs write one.
fn read_separator_line(text: &mut Text) -> Result<Option<u8>> {
    let [b's', b'e', b'p', b'=', separator, b'\n', ..] = *text.beginning()? else {
        return Ok(None);
    };
    text.skip(|byte| byte != b'\n')?;
    text.take()?;
    Ok(Some(separator))
}

impl Reading {
    fn new(sample: &[u8], separator: Option<u8>) -> Self {
        let mut text = Text::of(sample);
        let rows = std::iter::from_fn(|| read_row(&mut text, separator).ok().flatten());
        let rows = rows
            .filter(|row| !row.is_blank())
            .take(SAMPLE_ROWS)
            .collect();
        Self {
            separator,
            rows,
            header: 0,
        }
    }

    fn of_table(sample: &[u8], separator: u8, most_titles: usize) -> Option<Self> {
        let reading = Self::new(sample, Some(separator));
        let mut top = reading.rows.iter().take(most_titles + 1);
        let header = top.position(|row| row.filled().count() > 1)?;
        Some(Self { header, ..reading })
    }

    /// One column may still have separators, where a spreadsheet saved empty columns beside it.
    fn of_one_column(sample: &[u8], given: Option<u8>) -> Self {
        let first = Self::new(sample, None).rows.into_iter().next();
        let padding = first.and_then(|row| {
            let ends = [row.cells[0].bytes().next(), row.cells[0].bytes().last()];
            ends.into_iter()
                .flatten()
                .find(|byte| SEPARATORS.contains(byte))
        });
        let after_quote = || {
            let is_readable = |separator: &u8| !Self::new(sample, Some(*separator)).rows.is_empty();
            let is_stuck = Self::new(sample, None).rows.is_empty();
            is_stuck
                .then(|| SEPARATORS.into_iter().find(is_readable))
                .flatten()
        };
        Self::new(sample, given.or(padding).or_else(after_quote))
    }

    /// The right separator gives the most rows the header's width.
    fn fit(&self) -> (usize, Reverse<usize>, usize) {
        let header = &self.rows[self.header];
        let named = header
            .cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .unwrap_or(0)
            + 1;
        let fits = |row: &&Row| {
            row.cells.len() >= named && row.cells[named..].iter().all(String::is_empty)
        };
        let fitting = self.rows[self.header..].iter().filter(fits).count();
        (fitting, Reverse(self.header), named)
    }

    /// Taking the wrong row as the header would lose jobs, or make jobs out of headings.
    fn refuse_doubt(&self, sample: &[u8], first_line: u64) -> Result<()> {
        let Some(header) = self.rows.get(self.header) else {
            return Ok(());
        };
        let line_of = |row: &Row| row.line + first_line - 1;
        let line = line_of(header);
        let next = self.rows.get(self.header + 1);
        let rival = if self.header > 0 {
            let top = &self.rows[0];
            // A spreadsheet pads a title with separators, but so it does a header that lacks a name.
            let is_padded_title = top.cells.len() > 1
                && (header.filled().all(is_identifier) || !top.filled().all(is_identifier));
            let is_set_apart = is_padded_title || header.line - top.line > self.header as u64;
            let written = sample
                .split(|byte| *byte == b'\n')
                .nth(header.line as usize - 1);
            let reads_as_prose = written.is_some_and(|written| {
                written
                    .windows(2)
                    .any(|pair| Some(pair[0]) == self.separator && pair[1] == b' ')
            });
            let is_column = reads_as_prose || next.is_none() || top.filled().all(is_identifier);
            (is_column && !is_set_apart).then_some(top)
        } else {
            // A heading, a gap, and then a table that begins with a row of names.
            let after = self.rows.get(2);
            next.filter(|next| {
                next.line > header.line + 1
                    && after.is_some_and(|after| after.line == next.line + 1)
                    && !header.filled().all(is_identifier)
                    && !next.filled().any(is_value)
            })
        };
        if let Some(rival) = rival {
            let (upper, lower) = (line.min(line_of(rival)), line.max(line_of(rival)));
            bail!(
                "line {upper}: either this line or line {lower} could name the columns; \
                 pass --header-line {upper} or --header-line {lower}"
            );
        }
        if let Some(cell) = header.filled().find(|cell| is_value(cell)) {
            bail!(
                "line {line}: {} does not look like a column's name; add a header row, say which \
                 line it is with --header-line, or pass --format jsonl if the file is not CSV",
                excerpt(cell)
            );
        }
        Ok(())
    }
}

fn is_identifier(cell: &str) -> bool {
    cell.chars()
        .all(|c| c.is_lowercase() || c.is_ascii_digit() || c == '_')
}

/// A number, a date, an address, JSON, or the label of an export's details.
fn is_value(cell: &str) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || "+-.,:/ TZ".contains(c);
    let is_email = cell
        .split_once('@')
        .is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    (cell.chars().all(is_numeric) && cell.contains(|c: char| c.is_ascii_digit()))
        || is_email
        || cell.contains("://")
        || cell.starts_with('{')
        || cell.ends_with(':')
}
