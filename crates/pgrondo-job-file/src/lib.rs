//! Reads the args of many jobs from JSON Lines, a JSON array or CSV, one job at a time.
//!
//! What is plain is read, however it was saved. What could mean two things is refused, with its
//! line and the flag that settles it.
//!
//! This crate is a part of the `pgrondo` command, and its interface may change in any release.

mod cells;
mod columns;
mod csv;
mod decode;
mod json;
mod layout;
#[cfg(test)]
mod tests;
mod text;

use std::io::Read;
use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use serde_json::value::RawValue;

use columns::{ColumnType, Decimal};
use text::Text;

/// The most that the queue takes as one job's args.
const LARGEST_RECORD: usize = 32 << 20;

/// How to read a file, where the reader cannot tell by itself.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading a file")]
pub struct Settings {
    /// The file's format [default: by its name and its first character]
    #[arg(long, requires = "file")]
    format: Option<Format>,
    /// The file's encoding, such as windows-1252 [default: UTF-8 or UTF-16]
    #[arg(long, requires = "file", value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// CSV: the character between cells, or "tab" [default: one of , ; | and tab]
    #[arg(long, requires = "file", value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// CSV: the line that names the columns; the lines above it are left out
    #[arg(long, requires = "file", value_name = "N")]
    header_line: Option<NonZeroU64>,
    /// CSV: read a column as number, integer, boolean or json; all others are text
    #[arg(long = "type", requires = "file", value_name = "COLUMN=TYPE")]
    types: Vec<ColumnType>,
    /// CSV: the decimal mark in number columns
    #[arg(long, requires = "file", value_name = "MARK")]
    decimal: Option<Decimal>,
    /// CSV: also take rows that look like units, totals or a second header
    #[arg(long, requires = "file")]
    every_row: bool,
}

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
enum Format {
    Jsonl,
    Json,
    Csv,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| anyhow!("use a name such as utf-8, utf-16le, windows-1252 or shift_jis"))
}

fn separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => bail!("use one ASCII character other than a quote, or \"tab\""),
    }
}

/// One job's args, and the line on which they begin.
#[derive(Debug)]
pub struct Record {
    pub line: u64,
    pub args: Box<RawValue>,
}

/// A file that is being read.
pub enum Reader {
    Json(json::Values),
    Csv(csv::Rows),
}

impl Reader {
    /// Reads just enough to know the format. Only the extension of `name` matters.
    pub fn open(source: Box<dyn Read + Send>, name: &Path, settings: &Settings) -> Result<Self> {
        let mut text = Text::open(source, settings.encoding)?;
        let extension = name.extension().map(|e| e.to_string_lossy().to_lowercase());
        let named = match extension.as_deref() {
            Some("jsonl" | "ndjson") => Some(Format::Jsonl),
            Some("json") => Some(Format::Json),
            Some("csv" | "tsv") => Some(Format::Csv),
            _ => None,
        };
        let start = text.beginning()?.trim_ascii_start();
        if start.starts_with(b"```") {
            bail!("line 1: the file begins with a Markdown code fence; remove both fences");
        }
        let is_csv = match settings.format.or(named) {
            Some(format) => format == Format::Csv,
            None => !matches!(start.first(), Some(b'{' | b'[') | None),
        };
        if is_csv {
            return Ok(Self::Csv(csv::Rows::open(text, settings)?));
        }
        if !settings.types.is_empty() {
            bail!("--type is for CSV; JSON values keep the types that they have");
        }
        Ok(Self::Json(json::Values::open(
            text,
            settings.format,
            named,
        )?))
    }

    /// What was left out above the header, for the user to check.
    pub fn note(&self) -> Option<String> {
        match self {
            Self::Json(_) => None,
            Self::Csv(rows) => rows.note(),
        }
    }

    /// The next job, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Record>> {
        match self {
            Self::Json(values) => values.read(),
            Self::Csv(rows) => rows.read(),
        }
    }
}

/// Quotes the start of a user's text for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
