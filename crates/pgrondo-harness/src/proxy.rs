//! A TCP proxy that fails on request. It runs on threads of its own, so it keeps forwarding while
//! a test blocks or pauses its runtime.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::link::{Flow, Link};
use crate::trap::{Afterwards, Trap, Traps};
use crate::url::UrlParts;

/// Stands between clients and a server, on the loopback interface.
pub struct Proxy {
    address: SocketAddr,
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    links: Vec<Link>,
    traps: Traps,
    accepted: usize,
    admission: Admission,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Admission {
    #[default]
    Forward,
    Stall,
    Refuse,
    Ended,
}

impl Proxy {
    /// Starts a proxy for the server that a `postgres://` URL names.
    pub fn to(url: &str) -> Self {
        let parts = UrlParts::of(url);
        let mut upstream = parts.address.to_owned();
        if !upstream.contains(':') {
            upstream += ":5432";
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        std::thread::spawn(move || accept(&listener, &upstream, &shared));
        // Statements can only be recognised in the clear.
        let url = format!("{}{address}{}?sslmode=disable", parts.login, parts.path);
        Self {
            address,
            url,
            state,
        }
    }

    /// The same database, through the proxy. The URL already has a query.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The open connections, oldest first.
    pub fn links(&self) -> Vec<Link> {
        let mut state = self.state.lock().unwrap();
        state.links.retain(Link::is_open);
        state.links.clone()
    }

    /// The open connections on which the client has sent `text`, such as `"LISTEN"`.
    pub fn links_that_sent(&self, text: &str) -> Vec<Link> {
        self.links()
            .into_iter()
            .filter(|link| link.has_sent(text))
            .collect()
    }

    /// How many connections clients have opened or tried to open so far.
    pub fn accepted(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    /// Closes every open connection. New ones are not affected.
    pub fn cut(&self) {
        self.links().iter().for_each(Link::cut);
    }

    /// Half-closes every open connection. See [`Link::half_close`].
    pub fn half_close(&self) {
        self.links().iter().for_each(Link::half_close);
    }

    /// Silently stops forwarding, on open connections and on new ones, until [`Self::resume`].
    pub fn stall(&self) {
        self.state.lock().unwrap().admission = Admission::Stall;
        self.links().iter().for_each(Link::stall);
    }

    /// Closes new connections at once, until [`Self::resume`]. Open ones are not affected.
    pub fn refuse(&self) {
        self.state.lock().unwrap().admission = Admission::Refuse;
    }

    /// Takes new connections again, and lets stalled ones go on.
    pub fn resume(&self) {
        self.state.lock().unwrap().admission = Admission::Forward;
        self.links().iter().for_each(Link::resume);
    }

    /// Lets the server run the next statement that contains `text`, then closes that connection
    /// in place of the answer.
    pub fn drop_answer_to(&self, text: &str) -> Trap {
        self.state
            .lock()
            .unwrap()
            .traps
            .set(text, Afterwards::Close)
    }

    /// Like [`Self::drop_answer_to`], but the connection stays open, and silent for good.
    pub fn withhold_answer_to(&self, text: &str) -> Trap {
        self.state.lock().unwrap().traps.set(text, Afterwards::Mute)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().admission = Admission::Ended;
        self.cut();
        // Wakes the accepting thread, so that it sees the end.
        let _ = TcpStream::connect(self.address);
    }
}

fn accept(listener: &TcpListener, upstream: &str, shared: &Mutex<State>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.lock().unwrap();
        state.accepted += 1;
        let flow = match state.admission {
            Admission::Forward => Flow::Open,
            Admission::Stall => Flow::Stalled,
            Admission::Refuse => continue,
            Admission::Ended => return,
        };
        if let Ok(server) = TcpStream::connect(upstream) {
            state.links.retain(Link::is_open);
            let link = Link::open(client, server, flow, state.traps.clone());
            state.links.push(link);
        }
    }
}
