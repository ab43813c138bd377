//! Turns a file's bytes into UTF-8 with `\n` line ends, and counts the lines.

use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

const CHUNK: u64 = 64 << 10;

/// How much of a file may be looked at to learn its layout.
const BEGINNING: usize = 256 << 10;

const NOT_TEXT: &[(&[u8], &str)] = &[
    (
        b"PK\x03\x04",
        "is a spreadsheet or a zip archive; save it as CSV",
    ),
    (b"\xD0\xCF\x11\xE0", "is an Excel workbook; save it as CSV"),
    (
        b"\x1F\x8B",
        "is compressed; pipe it through `gunzip -c` into `--file -`",
    ),
    (b"\xFF\xFE\0\0", "is in UTF-32; save it as UTF-8"),
    (b"\0\0\xFE\xFF", "is in UTF-32; save it as UTF-8"),
];

pub struct Text {
    source: Box<dyn Read + Send>,
    /// Gone once the source has ended.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    position: usize,
    after_return: bool,
    line: u64,
}

impl Text {
    pub fn open(
        mut source: Box<dyn Read + Send>,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self> {
        let start = read_chunk(&mut source)?;
        if let Some((_, fault)) = NOT_TEXT.iter().find(|(mark, _)| start.starts_with(mark)) {
            bail!("the file {fault}");
        }
        // This decoder follows a byte-order mark, whatever encoding it was made for.
        let decoder = encoding.unwrap_or_else(|| guess(&start)).new_decoder();
        if is_last(&start) {
            source = Box::new(io::empty());
        }
        Ok(Self {
            source: Box::new(io::Cursor::new(start).chain(source)),
            decoder: Some(decoder),
            ..Self::of(&[])
        })
    }

    /// A text that is already decoded.
    pub fn of(decoded: &[u8]) -> Self {
        Self {
            source: Box::new(io::empty()),
            decoder: None,
            buffer: decoded.to_vec(),
            position: 0,
            after_return: false,
            line: 1,
        }
    }

    /// The line of the next byte.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Looks ahead without reading.
    pub fn beginning(&mut self) -> Result<&[u8]> {
        while self.decoder.is_some() && self.buffer.len() - self.position < BEGINNING {
            self.decode_more()?;
        }
        Ok(&self.buffer[self.position..])
    }

    /// Whether [`Self::beginning`] showed all that is left.
    pub fn is_all_in_sight(&self) -> bool {
        self.decoder.is_none()
    }

    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        while self.position == self.buffer.len() && self.decoder.is_some() {
            self.decode_more()?;
        }
        Ok(self.buffer.get(self.position).copied())
    }

    #[inline]
    pub fn take(&mut self) -> Result<Option<u8>> {
        let byte = self.peek()?;
        self.position += usize::from(byte.is_some());
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// Passes over bytes while they match, and shows the first that does not.
    pub fn skip(&mut self, matches: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        while self.peek()?.is_some_and(&matches) {
            self.take()?;
        }
        self.peek()
    }

    fn decode_more(&mut self) -> Result<()> {
        let Some(decoder) = &mut self.decoder else {
            return Ok(());
        };
        let bytes = read_chunk(&mut self.source)?;
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut decoded = String::with_capacity(room.context("the chunk is too large")?);
        let (outcome, _) =
            decoder.decode_to_string_without_replacement(&bytes, &mut decoded, is_last(&bytes));

        self.buffer.drain(..self.position);
        self.position = 0;
        for byte in decoded.bytes() {
            match byte {
                b'\n' if self.after_return => {}
                b'\r' => self.buffer.push(b'\n'),
                _ => self.buffer.push(byte),
            }
            self.after_return = byte == b'\r';
        }
        if outcome != DecoderResult::InputEmpty {
            let ahead = self.buffer.iter().filter(|byte| **byte == b'\n').count();
            bail!(
                "line {}: this is not valid {}; save the file as UTF-8, or name its encoding, \
                 as in --encoding windows-1252",
                self.line + ahead as u64,
                decoder.encoding().name()
            );
        }
        if is_last(&bytes) {
            self.decoder = None;
        }
        Ok(())
    }
}

fn read_chunk(source: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(CHUNK as usize);
    source.take(CHUNK).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A terminal reports its end only once, so a source must not be asked again.
fn is_last(chunk: &[u8]) -> bool {
    chunk.len() < CHUNK as usize
}

/// UTF-16 with no byte-order mark shows in the zero bytes beside its ASCII characters.
fn guess(start: &[u8]) -> &'static Encoding {
    let pairs = start.chunks_exact(2).take(512);
    let zeros = |side: usize| pairs.clone().filter(|pair| pair[side] == 0).count();
    let (first, second) = (zeros(0), zeros(1));
    let is_telling = |many: usize, few: usize| many > pairs.len() / 4 && many > few * 4;
    if is_telling(second, first) {
        UTF_16LE
    } else if is_telling(first, second) {
        UTF_16BE
    } else {
        UTF_8
    }
}
