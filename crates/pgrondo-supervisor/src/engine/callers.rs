//! The socket path, for children whose launcher does not pass descriptor 3 on, and for forked ones.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{Engine, Input};
use crate::os::terminal::escape;
use crate::os::{Caller, Link, Listener};
use crate::protocol::Frame;
use crate::state::ChildId;

pub enum Expected {
    Child(ChildId),
    Parent,
}

#[derive(Default)]
pub struct Callers {
    pub listener: Option<Listener>,
    has_warned: bool,
    /// The slots that have yet to say hello. None is used twice.
    expected: HashMap<String, Expected>,
    slots_made: u64,
}

impl Callers {
    pub fn new_slot(&mut self) -> String {
        self.slots_made += 1;
        self.slots_made.to_string()
    }

    pub fn expect(&mut self, slot: &str, who: Expected) {
        self.expected.insert(slot.to_owned(), who);
    }

    pub fn forget(&mut self, slot: &str) {
        self.expected.remove(slot);
    }
}

impl Engine {
    /// Listens anew if something has cleared the directory away.
    pub(super) fn socket_path(&mut self) -> Option<PathBuf> {
        let callers = &mut self.callers;
        if !(callers.listener.as_ref()).is_some_and(|listener| listener.path().exists()) {
            let inbox = self.around.inbox.clone();
            let bound = Listener::bind(move |caller| drop(inbox.send(Input::Caller(caller))));
            if let Err(cause) = &bound
                && !std::mem::replace(&mut callers.has_warned, true)
            {
                tracing::warn!(
                    "cannot make a socket in TMPDIR, so launchers and preload will not work: {cause}"
                );
            }
            callers.listener = bound.ok();
        }
        callers.listener.as_ref().map(Listener::path)
    }

    pub(super) fn receive(&mut self, caller: Caller) {
        let Caller {
            socket,
            decoder,
            frames,
        } = caller;
        let (slot, pid) = match &frames[0] {
            Frame::Hello(hello) => (hello.slot.clone(), hello.pid.filter(|pid| *pid > 0)),
            Frame::Garbage(complaint) => {
                return tracing::warn!("closed a connection that wrote {}", escape(complaint));
            }
            _ => return tracing::warn!("closed a connection whose first frame was no hello"),
        };
        match self.callers.expected.remove(&slot) {
            Some(Expected::Child(id)) => {
                // A forked child can be quicker than its parent's word of it.
                self.note_fork(id, pid);
                let Ok(link) = Link::new(socket, self.waker_of(id)) else {
                    return;
                };
                if let Some(child) = self.children.get_mut(&id) {
                    child.link = Some(link.resuming(decoder));
                    child.speaker = pid.filter(|_| pid != child.pid());
                    self.take_frames(id, frames);
                }
            }
            Some(Expected::Parent) => {
                let link = Link::new(socket, self.waker_of_parent(&slot));
                if let (Some(parent), Ok(link)) = (self.parents.get_mut(&slot), link) {
                    parent.link = link.resuming(decoder);
                    self.take_parents_frames(&slot, frames);
                }
            }
            None => tracing::warn!(pid, "closed a connection whose slot is taken or unknown"),
        }
    }
}
