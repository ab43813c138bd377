//! Cuts a child's bytes into frames, in bounded memory.

use std::io::BufRead;

use super::decode::{self, Frame};

const KEPT_CAPACITY: usize = 16 << 10;

pub struct Decoder {
    limit: usize,
    line: Vec<u8>,
    /// The line was too long and has been reported; its rest is dropped.
    skipping: bool,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            line: Vec::new(),
            skipping: false,
        }
    }

    /// How much of an unfinished frame it holds.
    pub fn partial_bytes(&self) -> usize {
        self.line.len()
    }

    pub fn feed(&mut self, mut bytes: &[u8], frames: &mut Vec<Frame>) {
        while !bytes.is_empty() {
            let _ = bytes.read_until(b'\n', &mut self.line);
            let is_whole = self.line.pop_if(|last| *last == b'\n').is_some();
            if self.skipping {
                self.skipping = !is_whole;
            } else if self.line.len() > self.limit {
                let problem = format!("it is larger than {} MiB", self.limit >> 20);
                frames.push(decode::salvage(&self.line[..self.limit], &problem));
                self.skipping = !is_whole;
            } else if !is_whole {
                return;
            } else if !self.line.trim_ascii().is_empty() {
                frames.push(decode::frame(&self.line));
            }
            self.line.clear();
            self.line.shrink_to(KEPT_CAPACITY);
        }
    }
}
