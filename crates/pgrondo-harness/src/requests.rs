//! Reads a client's side of PostgreSQL's protocol, to tell which statements it runs.

use std::collections::HashMap;

/// The first bytes of a request for encryption's code. Another start-up packet follows it.
const NEGOTIATION: [u8; 3] = [0x04, 0xd2, 0x16];

#[derive(Default)]
pub(crate) struct Requests {
    unread: Vec<u8>,
    started: bool,
    /// The text of each prepared statement, by its name.
    prepared: HashMap<String, String>,
}

impl Requests {
    /// Takes in more bytes, and returns the text of each statement that they run.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        self.unread.extend_from_slice(bytes);
        let mut run = Vec::new();
        while let Some(message) = self.next_message() {
            if !self.started {
                self.started = !message[4..].starts_with(&NEGOTIATION);
                continue;
            }
            let mut strings = message[5..].split(|byte| *byte == 0);
            let mut next = || String::from_utf8_lossy(strings.next().unwrap_or_default()).into();
            match (message[0], next(), next()) {
                (b'Q', text, _) => run.push(text),
                (b'P', name, text) => drop(self.prepared.insert(name, text)),
                (b'B', _, name) => run.extend(self.prepared.get(&name).cloned()),
                _ => {}
            }
        }
        run
    }

    fn next_message(&mut self) -> Option<Vec<u8>> {
        // Start-up packets have no tag before their length.
        let tag = usize::from(self.started);
        let length = self.unread.get(tag..)?.first_chunk()?;
        let end = tag + (u32::from_be_bytes(*length) as usize).max(4);
        (end <= self.unread.len()).then(|| self.unread.drain(..end).collect())
    }
}
