//! A snapshot of the machine's processes. It is empty where there is no /proc.

use std::collections::HashMap;

use nix::unistd::{Pid, SysconfVar, sysconf};

/// A process, told apart from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub pid: Pid,
    started: u64,
}

struct Entry {
    identity: Identity,
    parent: Pid,
    group: Pid,
    pages: u64,
}

impl Entry {
    fn read(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name stands in brackets, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let started = fields.get(19)?.parse().ok()?;
        Some(Self {
            identity: Identity { pid, started },
            parent: Pid::from_raw(fields[1].parse().ok()?),
            group: Pid::from_raw(fields[2].parse().ok()?),
            pages: fields.get(21)?.parse().ok()?,
        })
    }
}

impl Identity {
    pub fn exists(self) -> bool {
        Entry::read(self.pid).is_some_and(|entry| entry.identity == self)
    }
}

#[derive(Default)]
pub struct ProcessTable {
    children: HashMap<Pid, Vec<Identity>>,
    pages: HashMap<Pid, u64>,
}

impl ProcessTable {
    pub fn read() -> Self {
        let mut table = Self::default();
        // In a new PID namespace with the old /proc, the numbers there are other processes'.
        let own = std::fs::read_link("/proc/self").ok();
        if own != Some(std::process::id().to_string().into()) {
            return table;
        }
        let entries = (std::fs::read_dir("/proc").into_iter().flatten().flatten())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Entry::read(Pid::from_raw(pid)));
        for entry in entries {
            let siblings = table.children.entry(entry.parent).or_default();
            siblings.push(entry.identity);
            *table.pages.entry(entry.group).or_default() += entry.pages;
        }
        table
    }

    pub fn descendants(&self, ancestor: Pid) -> Vec<Identity> {
        let children_of = |pid| self.children.get(&pid).into_iter().flatten().copied();
        let mut found: Vec<_> = children_of(ancestor).collect();
        let mut next = 0;
        while let Some(&Identity { pid, .. }) = found.get(next) {
            // The snapshot is not atomic, so a reused id could close a loop.
            if pid != ancestor {
                found.extend(children_of(pid));
            }
            next += 1;
        }
        found
    }

    /// The resident memory of a process group.
    pub fn memory_of(&self, group: Pid) -> Option<u64> {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok()??;
        Some(self.pages.get(&group)? * u64::try_from(page).ok()?)
    }
}
