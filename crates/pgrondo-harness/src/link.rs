//! One connection through the proxy, with a thread for each direction.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use crate::requests::Requests;
use crate::trap::{Afterwards, Trap, Traps};

const READ_SIZE: usize = 32 * 1024;

/// How much of the start, and at least how much of the end, of a client's bytes is remembered.
const MEMORY: usize = 64 * 1024;

/// The type and length of ReadyForQuery, which a status byte follows. It ends every answer.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05";

/// One client's connection through a [`Proxy`](crate::Proxy).
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    client: TcpStream,
    server: TcpStream,
    status: Mutex<Status>,
    changed: Condvar,
}

struct Status {
    flow: Flow,
    sent: Vec<u8>,
    trap: Option<Trap>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    Open,
    /// Bytes and closes are held back in both directions.
    Stalled,
    /// The server's bytes are thrown away.
    Mute,
    /// The client has seen the end, and the server hears nothing.
    HalfClosed,
    Closed,
}

impl Link {
    pub(crate) fn open(client: TcpStream, server: TcpStream, flow: Flow, traps: Traps) -> Self {
        let _ = client.set_nodelay(true);
        let _ = server.set_nodelay(true);
        let status = Mutex::new(Status {
            flow,
            sent: Vec::new(),
            trap: None,
        });
        let link = Self(Arc::new(Shared {
            client,
            server,
            status,
            changed: Condvar::new(),
        }));
        let (requests, answers) = (link.clone(), link.clone());
        std::thread::spawn(move || requests.forward_requests(&traps));
        std::thread::spawn(move || answers.forward_answers());
        link
    }

    /// Whether the proxy still holds it.
    pub fn is_open(&self) -> bool {
        self.0.status.lock().unwrap().flow != Flow::Closed
    }

    /// Whether the client sent `text`, within the first or the latest 64 KiB.
    pub fn has_sent(&self, text: &str) -> bool {
        contains(&self.0.status.lock().unwrap().sent, text)
    }

    /// The port that the server sees, which is `client_port` in `pg_stat_activity`.
    pub fn client_port(&self) -> u16 {
        self.0.server.local_addr().unwrap().port()
    }

    /// Closes both sides.
    pub fn cut(&self) {
        self.set_flow(Flow::Closed);
        let _ = self.0.client.shutdown(Shutdown::Both);
        let _ = self.0.server.shutdown(Shutdown::Both);
    }

    /// Ends the client's side only. The server keeps the session, with its locks, until
    /// [`Self::cut`].
    pub fn half_close(&self) {
        self.set_flow(Flow::HalfClosed);
        let _ = self.0.client.shutdown(Shutdown::Write);
    }

    /// Silently stops forwarding. Neither side learns of it, nor of the other's close.
    pub fn stall(&self) {
        self.change_flow(Flow::Open, Flow::Stalled);
    }

    /// Ends a stall. What was held back is delivered.
    pub fn resume(&self) {
        self.change_flow(Flow::Stalled, Flow::Open);
    }

    fn set_flow(&self, flow: Flow) {
        let mut status = self.0.status.lock().unwrap();
        if status.flow != Flow::Closed {
            status.flow = flow;
        }
        self.0.changed.notify_all();
    }

    fn change_flow(&self, from: Flow, to: Flow) {
        let mut status = self.0.status.lock().unwrap();
        if status.flow == from {
            status.flow = to;
        }
        self.0.changed.notify_all();
    }

    /// Reads some bytes, then waits out any stall. `None` is the end.
    fn receive<'a>(&self, mut from: &TcpStream, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let count = from.read(buffer).unwrap_or(0);
        let is_held = |status: &mut Status| matches!(status.flow, Flow::Stalled | Flow::HalfClosed);
        let status = self
            .0
            .changed
            .wait_while(self.0.status.lock().unwrap(), is_held)
            .unwrap();
        (count > 0 && status.flow != Flow::Closed).then_some(&buffer[..count])
    }

    fn forward_requests(&self, traps: &Traps) {
        let mut buffer = vec![0; READ_SIZE];
        let mut requests = Requests::default();
        while let Some(bytes) = self.receive(&self.0.client, &mut buffer) {
            self.note_request(bytes, &requests.feed(bytes), traps);
            if (&self.0.server).write_all(bytes).is_err() {
                break;
            }
        }
        self.cut();
    }

    fn note_request(&self, bytes: &[u8], statements: &[String], traps: &Traps) {
        let mut status = self.0.status.lock().unwrap();
        let remembered = status.sent.len();
        if remembered > 3 * MEMORY {
            status.sent.drain(MEMORY..remembered - MEMORY);
        }
        status.sent.extend_from_slice(bytes);
        if status.trap.is_none() {
            status.trap = traps.take_for(statements);
        }
    }

    fn forward_answers(&self) {
        let mut buffer = vec![0; READ_SIZE];
        let mut dropped = Vec::new();
        while let Some(bytes) = self.receive(&self.0.server, &mut buffer) {
            let (flow, trap) = {
                let status = self.0.status.lock().unwrap();
                (status.flow, status.trap.clone())
            };
            if let Some(trap) = trap.filter(|_| flow != Flow::Mute) {
                dropped.extend_from_slice(bytes);
                if dropped[..dropped.len() - 1].ends_with(READY_FOR_QUERY) {
                    match trap.afterwards {
                        Afterwards::Close => self.cut(),
                        Afterwards::Mute => self.set_flow(Flow::Mute),
                    }
                    trap.spring();
                }
            } else if flow != Flow::Mute && (&self.0.client).write_all(bytes).is_err() {
                break;
            }
        }
        self.cut();
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    text.is_empty()
        || bytes
            .windows(text.len())
            .any(|window| window == text.as_bytes())
}
