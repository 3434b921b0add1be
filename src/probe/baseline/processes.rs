//! The processes that /proc shows.

use std::fs;

use sandbox_sys::procfs;
use serde_json::{Value, json};

use super::network::without_password;
use super::read;

pub struct Process {
    pid: i32,
    ppid: i32,
    /// The kernel's short name for the program.
    pub name: String,
    words: Vec<String>,
}

impl Process {
    fn new(procfs::Process { pid, parent, name, .. }: procfs::Process) -> Self {
        let line = read(format!("/proc/{pid}/cmdline"));
        let line = if line.is_empty() { &name } else { &line };
        let word =
            |word: &str| if word.contains("://") { without_password(word) } else { word.into() };
        let words = line.split(['\0', ' ']).filter(|word| !word.is_empty()).map(word).collect();
        Self { pid, ppid: parent, name, words }
    }

    fn find(pid: i32) -> Option<Self> {
        procfs::Process::find(pid).map(Self::new)
    }

    pub fn own() -> Option<Self> {
        let link = fs::read_link("/proc/self").ok()?;
        let pid = link.to_str()?.parse().ok()?;
        Self::find(pid)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        procfs::processes().unwrap_or_default().into_iter().map(Self::new)
    }

    /// Nearest first.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        std::iter::successors(Self::own(), |child| Self::find(child.ppid)).skip(1)
    }

    pub fn brief(&self) -> Value {
        json!({ "pid": self.pid, "ppid": self.ppid, "command": self.words })
    }

    pub fn full(&self) -> Value {
        let links = fs::read_dir(format!("/proc/{}/ns", self.pid)).into_iter().flatten().flatten();
        let namespaces = links.filter_map(|link| {
            let target = fs::read_link(link.path()).ok()?;
            let inode: u64 = target.to_str()?.split(['[', ']']).nth(1)?.parse().ok()?;
            Some(json!({ "type": link.file_name().to_str()?, "inode": inode }))
        });
        json!({
            "command": self.words.join(" "), "pid": self.pid, "ppid": self.ppid,
            "namespaces": namespaces.collect::<Value>(),
        })
    }
}
