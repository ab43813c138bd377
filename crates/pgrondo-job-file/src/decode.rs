//! Turns a file's bytes into UTF-8.
//!
//! The decoder writes U+FFFD in place of a malformed sequence, and does not say that it did. A job
//! must not be enqueued with damaged text, yet a sound file may hold that character too. So those in
//! the file are counted on their way in, and one more on the way out is a fault.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const CHUNK: usize = 64 << 10;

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

pub struct Decoder {
    pub encoding: &'static Encoding,
    reader: DecodeReaderBytes<Source, Vec<u8>>,
    own_replacements: Arc<AtomicUsize>,
}

impl Decoder {
    /// A byte-order mark wins over `named`.
    pub fn open(mut file: Box<dyn Read + Send>, named: Option<&'static Encoding>) -> Result<Self> {
        let mut start = vec![0; CHUNK];
        let length = fill(&mut file, &mut start)?;
        start.truncate(length);
        if let Some((_, fault)) = NOT_TEXT.iter().find(|(mark, _)| start.starts_with(mark)) {
            bail!("the file {fault}");
        }
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = marked.or(named).unwrap_or_else(|| guess(&start));
        let own_replacements = Arc::<AtomicUsize>::default();
        let source = Source {
            file: Box::new(io::Cursor::new(start).chain(file)),
            replacement: match encoding.name() {
                "UTF-8" => Some(b"\xEF\xBF\xBD"),
                "UTF-16LE" => Some(b"\xFD\xFF"),
                "UTF-16BE" => Some(b"\xFF\xFD"),
                "GBK" | "gb18030" => Some(b"\x84\x31\xA4\x37"),
                _ => None,
            },
            latest: 0,
            own_replacements: own_replacements.clone(),
        };
        let reader = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding))
            .build_with_buffer(source, vec![0; CHUNK])?;
        Ok(Self {
            encoding,
            reader,
            own_replacements,
        })
    }

    /// The next piece, which is empty at the end, and whether a malformed sequence follows it.
    pub fn read(&mut self) -> Result<(String, bool)> {
        let mut bytes = vec![0; CHUNK];
        let length = self.reader.read(&mut bytes)?;
        bytes.truncate(length);
        let mut text = String::from_utf8(bytes)?;
        let mut replacements = text.match_indices(char::REPLACEMENT_CHARACTER);
        let fault = replacements.find(|_| self.own_replacements.fetch_sub(1, Relaxed) == 0);
        let fault = fault.map(|(place, _)| place);
        text.truncate(fault.unwrap_or(length));
        Ok((text, fault.is_some()))
    }
}

struct Source {
    file: Box<dyn Read + Send>,
    /// How the file's encoding writes U+FFFD, if it can.
    replacement: Option<&'static [u8]>,
    /// The last four bytes, since a character may lie across two reads.
    latest: u32,
    own_replacements: Arc<AtomicUsize>,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = fill(&mut self.file, buffer)?;
        for byte in &buffer[..length] {
            self.latest = self.latest << 8 | u32::from(*byte);
            if let Some(replacement) = self.replacement
                && replacement.last() == Some(byte)
                && self.latest.to_be_bytes().ends_with(replacement)
            {
                self.own_replacements.fetch_add(1, Relaxed);
            }
        }
        Ok(length)
    }
}

/// Reads until the buffer is full or the file ends.
fn fill(file: &mut Box<dyn Read + Send>, mut buffer: &mut [u8]) -> io::Result<usize> {
    let room = buffer.len() as u64;
    let length = io::copy(&mut file.take(room), &mut buffer)?;
    if length < room {
        // A terminal reports its end only once, so it must not be asked again.
        *file = Box::new(io::empty());
    }
    Ok(length as usize)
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
