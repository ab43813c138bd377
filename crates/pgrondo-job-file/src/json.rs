//! Cuts JSON Lines or a JSON array into values, whose text is kept as it was written.

use anyhow::{Result, anyhow, bail};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::text::Text;
use super::{Format, LARGEST_RECORD, Record};

/// `cat` of files from Windows leaves one at each seam.
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Lines,
    /// Values one after another that may each take several lines, as `jq` prints them.
    Stream,
    Array,
    Ended,
}

pub struct Values {
    text: Text,
    shape: Shape,
    is_first: bool,
}

impl Values {
    pub(super) fn open(
        mut text: Text,
        asked: Option<Format>,
        named: Option<Format>,
    ) -> Result<Self> {
        let first = skip_space(&mut text)?;
        let line = text.line();
        let mut lines = text
            .beginning()?
            .trim_ascii_end()
            .splitn(2, |b| *b == b'\n');
        let first_line = lines.next().unwrap_or_default();
        let is_whole = serde_json::from_slice::<IgnoredAny>(first_line).is_ok();
        let has_more = lines.next().is_some();
        let shape = match (first, asked) {
            (_, Some(Format::Jsonl)) => Shape::Lines,
            (Some(b'['), Some(_)) => Shape::Array,
            // Arrays on several lines may also be lists that `cat` joined.
            (Some(b'['), None) if named != Some(Format::Jsonl) => Shape::Array,
            _ if is_whole && has_more => Shape::Lines,
            (Some(b'['), None) if !has_more => bail!(
                "line {line}: this array could be one job's args or a list of jobs; \
                 pass --format jsonl for the first, or --format json for the second"
            ),
            (Some(b'['), None) => Shape::Array,
            _ => Shape::Stream,
        };
        if shape == Shape::Array {
            text.take()?;
        }
        Ok(Self {
            text,
            shape,
            is_first: true,
        })
    }

    pub fn read(&mut self) -> Result<Option<Record>> {
        if self.shape == Shape::Array {
            self.reach_next_item()?;
        }
        if skip_space(&mut self.text)?.is_none() || self.shape == Shape::Ended {
            return Ok(None);
        }
        let line = self.text.line();
        let bytes = self.cut(line)?;
        let value = std::str::from_utf8(&bytes)?.trim_start_matches(BYTE_ORDER_MARK);
        match serde_json::from_str::<Box<RawValue>>(value) {
            Ok(args) => Ok(Some(Record { line, args })),
            Err(error) => Err(describe(&error, value, line)),
        }
    }

    fn reach_next_item(&mut self) -> Result<()> {
        let mut line = self.text.line();
        let mut next = skip_space(&mut self.text)?;
        if !std::mem::take(&mut self.is_first) {
            match next {
                Some(b',') => {
                    line = self.text.line();
                    self.text.take()?;
                    next = skip_space(&mut self.text)?;
                    if next == Some(b']') {
                        bail!("line {line}: JSON allows no comma after an array's last item");
                    }
                }
                Some(b']') | None => {}
                Some(_) => bail!("line {line}: a comma is missing after this item of the array"),
            }
        }
        match next {
            None => {
                bail!("line {line}: the file ends before the array's closing ]; is it cut short?")
            }
            Some(b']') => {
                self.text.take()?;
                self.shape = Shape::Ended;
                if skip_space(&mut self.text)?.is_some() {
                    bail!(
                        "line {}: there is more after the array's closing ]; if each line is one \
                         job, pass --format jsonl",
                        self.text.line()
                    );
                }
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }

    /// Finds where a value ends. Whether it is valid is for the parser to say.
    fn cut(&mut self, line: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        while let Some(byte) = self.text.peek()? {
            let ends = match self.shape {
                Shape::Lines => byte == b'\n',
                _ if in_string => byte == b'\n',
                _ => depth == 0 && !bytes.is_empty() && b" \t\n,]{[".contains(&byte),
            };
            if ends {
                break;
            }
            if bytes.len() == LARGEST_RECORD {
                return Err(match serde_json::from_slice::<IgnoredAny>(&bytes) {
                    Err(error) if !error.is_eof() => describe(&error, "", line),
                    _ => anyhow!("line {line}: one job's args may take at most 32 MiB"),
                });
            }
            self.text.take()?;
            bytes.push(byte);
            match byte {
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(bytes)
    }
}

fn skip_space(text: &mut Text) -> Result<Option<u8>> {
    text.skip(|byte| byte.is_ascii_whitespace())
}

/// The parser counts lines from the start of the value, and the user from the start of the file.
fn describe(error: &serde_json::Error, value: &str, first_line: u64) -> anyhow::Error {
    let line = first_line + (error.line() as u64).saturating_sub(1);
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    let faulty_line = value
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    let near = faulty_line.floor_char_boundary(error.column().saturating_sub(20));
    let near = super::excerpt(faulty_line[near..].trim());
    if value.starts_with(['/', '#']) {
        anyhow!("line {line}: JSON has no comments; remove this one")
    } else if value.is_empty() {
        anyhow!("line {line}: invalid JSON: {cause}")
    } else if error.is_eof() {
        anyhow!("line {line}: invalid JSON: the value is not closed, near {near}")
    } else if line > first_line {
        anyhow!(
            "line {line}: invalid JSON in the value that begins on line {first_line}: {cause}, near {near}"
        )
    } else {
        anyhow!("line {line}: invalid JSON: {cause}, near {near}")
    }
}
