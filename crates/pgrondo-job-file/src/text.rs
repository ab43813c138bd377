//! A file's text with `\n` line ends, a byte at a time, and the number of each line.

use std::io::Read;

use anyhow::{Result, bail};
use encoding_rs::Encoding;

use crate::decode::Decoder;

/// How much of a file may be looked at to learn its layout.
const BEGINNING: usize = 256 << 10;

pub struct Text {
    /// Gone once the source has ended.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    position: usize,
    after_return: bool,
    line: u64,
}

impl Text {
    pub fn open(source: Box<dyn Read + Send>, encoding: Option<&'static Encoding>) -> Result<Self> {
        Ok(Self {
            decoder: Some(Decoder::open(source, encoding)?),
            ..Self::of(&[])
        })
    }

    /// A text that is already decoded.
    pub fn of(decoded: &[u8]) -> Self {
        Self {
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
        let (decoded, is_malformed) = decoder.read()?;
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
        if is_malformed {
            let ahead = self.buffer.iter().filter(|byte| **byte == b'\n').count();
            bail!(
                "line {}: this is not valid {}; save the file as UTF-8, or name its encoding, \
                 as in --encoding windows-1252",
                self.line + ahead as u64,
                decoder.encoding.name()
            );
        }
        if decoded.is_empty() {
            self.decoder = None;
        }
        Ok(())
    }
}
