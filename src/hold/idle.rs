//! Tells the user's files from the command's, where that can be done.
//!
//! The kernel does not say who made a file. But one that was made while the sandbox started no
//! process and wrote nothing to a disk is not the command's. Nor is one that was made while the
//! broker changed none of the host's files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, StatxFlags};
use sandbox_sys::status::file_time;

use crate::review::{Time, Tree};

/// A sandbox with more processes is busy, and is not looked at.
const MAX_PROCESSES: usize = 200;
const MAX_SPELLS: usize = 4096;
/// Only here is every way to fill a file counted. Others can share a file's blocks, or keep no count.
const EXT4: fs::FsWord = 0xef53;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    User,
    /// Or the user, while the command was busy.
    Command,
    /// The next sample tells.
    Unknown,
}

pub enum Source {
    /// The sandbox's own /proc, with the newest process id from init.
    Processes(Tree),
    /// The broker's count of changes.
    Broker,
}

#[derive(Default)]
pub struct Idleness {
    /// Without one, nothing is the user's.
    pub source: Option<Source>,
    /// When the sample that is awaited was asked for.
    asked: Option<Time>,
    last: Option<Sample>,
    /// When nothing was written, and when nothing even ran.
    unwritten: Spells,
    asleep: Spells,
}

struct Sample {
    activity: u32,
    /// Each process's bytes for the disk.
    written: BTreeMap<OsString, String>,
    /// Their turns on a processor, if each has one thread and sleeps.
    turns: Option<String>,
}

/// Each from its start to its end. The last may go on.
#[derive(Default)]
struct Spells(Vec<(Time, Time)>);

impl Idleness {
    /// Whether init is to be asked now.
    pub fn ask(&mut self) -> bool {
        // Init drops an answer that we have no room for. No file may wait for it for ever.
        if self.asked.is_some_and(|asked| file_time().0 - asked.0 > 2) {
            self.source = None;
        }
        let is_due = self.source.is_some() && self.asked.is_none();
        if is_due {
            self.asked = Some(file_time());
        }
        is_due
    }

    /// Takes init's answer. A process id shows those that have come and gone since the last one.
    pub fn sample(&mut self, activity: u32) {
        let (Some(source), Some(asked)) = (&self.source, self.asked.take()) else { return };
        let sample = match source {
            Source::Processes(proc) => Sample::take(proc, activity).ok(),
            Source::Broker => {
                Some(Sample { activity, written: BTreeMap::new(), turns: Some(String::new()) })
            }
        };
        let pair = self.last.as_ref().zip(sample.as_ref());
        let pair =
            pair.filter(|(old, new)| old.activity == new.activity && old.written == new.written);
        let now = file_time();
        self.unwritten.note(pair.is_some(), asked, now);
        self.asleep.note(
            pair.is_some_and(|(old, new)| old.turns.is_some() && old.turns == new.turns),
            asked,
            now,
        );
        self.last = sample;
    }

    pub fn maker(&self, path: &Path) -> Maker {
        let wanted = StatxFlags::BTIME | StatxFlags::CTIME;
        let Ok(file) = fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted) else {
            return Maker::Command;
        };
        let is_regular = fs::FileType::from_raw_mode(file.stx_mode.into()).is_file();
        if !StatxFlags::from_bits_retain(file.stx_mask).contains(wanted) || file.stx_nlink > 1 {
            return Maker::Command;
        }
        let [born, changed] =
            [file.stx_btime, file.stx_ctime].map(|it| (it.tv_sec, it.tv_nsec.into()));
        // A link's target is not written, and nor is the nothing in an empty file.
        let is_counted =
            is_regular && file.stx_blocks > 0 && fs::statfs(path).is_ok_and(|it| it.f_type == EXT4);
        let spells = if is_counted { &self.unwritten.0 } else { &self.asleep.0 };
        match spells.iter().rposition(|(start, _)| *start < born) {
            Some(at) if changed < spells[at].1 => Maker::User,
            Some(at) if at + 1 == spells.len() && self.source.is_some() => Maker::Unknown,
            _ => Maker::Command,
        }
    }
}

impl Spells {
    fn note(&mut self, goes_on: bool, asked: Time, now: Time) {
        match self.0.last_mut() {
            Some((_, end)) if goes_on => *end = asked,
            _ => {
                self.0.pop_if(|(start, end)| start == end);
                self.0.drain(..self.0.len().saturating_sub(MAX_SPELLS));
                self.0.push((now, now));
            }
        }
    }
}

impl Sample {
    fn take(proc: &Tree, activity: u32) -> io::Result<Self> {
        let read = |path: &Path| {
            let mut text = String::new();
            proc.file(path)?.read_to_string(&mut text).map(|_| text)
        };
        let mut pids = proc.names()?;
        pids.retain(|name| name != "1" && name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        if pids.len() > MAX_PROCESSES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (mut written, mut turns) = (BTreeMap::new(), Some(String::new()));
        for pid in pids {
            let counts = read(&Path::new(&pid).join("io"))?;
            let bytes = counts.lines().find(|line| line.starts_with("write_bytes"));
            if let Some(all) = &mut turns {
                let status = read(&Path::new(&pid).join("status"))?;
                all.extend(status.lines().filter(|line| line.contains("ctxt_switches")));
                if status.contains("\nState:\tR") || !status.contains("\nThreads:\t1\n") {
                    turns = None;
                }
            }
            written.insert(pid, bytes.ok_or(io::ErrorKind::InvalidData)?.into());
        }
        Ok(Self { activity, written, turns })
    }
}
