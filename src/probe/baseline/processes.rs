//! The processes that /proc shows.

use std::fs;

use serde_json::{Value, json};

use super::network::without_password;
use super::read;

pub struct Process {
    pid: u32,
    /// -1 if unknown.
    ppid: i64,
    /// The kernel's short name for the program.
    pub name: String,
    words: Vec<String>,
}

impl Process {
    fn new(pid: u32) -> Option<Self> {
        let stat = read(format!("/proc/{pid}/stat"));
        // The name may itself hold parentheses.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let ppid = rest.split_whitespace().nth(1).and_then(|ppid| ppid.parse().ok());
        let line = read(format!("/proc/{pid}/cmdline"));
        let line = if line.is_empty() { name } else { &line };
        let word =
            |word: &str| if word.contains("://") { without_password(word) } else { word.into() };
        let words = line.split(['\0', ' ']).filter(|word| !word.is_empty()).map(word).collect();
        Some(Self { pid, ppid: ppid.unwrap_or(-1), name: name.into(), words })
    }

    pub fn own() -> Option<Self> {
        Self::new(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::new(entry.file_name().to_str()?.parse().ok()?))
    }

    /// Nearest first.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        std::iter::successors(Self::own(), |child| Self::new(child.ppid.try_into().ok()?)).skip(1)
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
