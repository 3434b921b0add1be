//! What we read from and write to /proc.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::locked;

/// How many links in /proc are kept open.
const KEPT_LINKS: usize = 16;
const MAX_GENERATIONS: usize = 10_000;
/// Stands for this process in [`link`]. Not for a forked child, which would find its parent's links kept.
pub const SELF: i32 = -1;

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The device number of its controlling terminal, or 0.
    pub terminal: u32,
    /// The kernel's short name for the program, which the process can choose.
    pub name: String,
}

impl Process {
    /// Works for the id of a thread too. `None` if it is gone, or out of sight.
    pub fn find(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may itself hold parentheses and spaces.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut numbers = fields.split_ascii_whitespace().skip(1).map(str::parse);
        let (parent, group) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let (session, terminal) = (numbers.next()?.ok()?, numbers.next()?.ok()? as u32);
        Some(Self { pid, parent, group, session, terminal, name: name.into() })
    }

    pub fn descends_from(&self, ancestor: i32) -> bool {
        let (mut parent, mut missing) = (self.parent, 0);
        for _ in 0..MAX_GENERATIONS {
            if parent == ancestor {
                return true;
            }
            match Self::find(parent) {
                Some(above) => parent = above.parent,
                None if parent == missing => break,
                // It may have ended just now, and then another has adopted its children.
                None => {
                    (missing, parent) = (parent, Self::find(self.pid).map_or(0, |it| it.parent))
                }
            }
        }
        false
    }
}

/// A thread's `status` file, as it was at one moment.
pub struct Status(String);

impl Status {
    pub fn of(thread: i32) -> io::Result<Self> {
        Self::read(&File::open(format!("/proc/{thread}/status"))?)
    }

    pub fn read(file: &File) -> io::Result<Self> {
        let mut text = vec![0; 4096];
        loop {
            let length = file.read_at(&mut text, 0)?;
            if length < text.len() {
                text.truncate(length);
                // Only a program's name can be other than text, and the strict check is quicker.
                let text = String::from_utf8(text)
                    .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
                return Ok(Self(text));
            }
            // Its list of groups can be long.
            text.resize(4 * length, 0);
        }
    }

    pub fn text(&self, name: &str) -> io::Result<&str> {
        field(&self.0, name).ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn number(&self, name: &str) -> io::Result<i32> {
        self.text(name)?.parse().map_err(io::Error::other)
    }

    /// A set of signals, or the umask.
    pub fn bits(&self, name: &str, radix: u32) -> io::Result<u64> {
        u64::from_str_radix(self.text(name)?, radix).map_err(io::Error::other)
    }

    /// The id of the process that the thread belongs to.
    pub fn process(&self) -> io::Result<i32> {
        self.number("Tgid")
    }
}

/// The value on the line `name:` of a file in /proc.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// The link for the descriptor `fd` of `thread`, or for `AT_FDCWD`.
pub fn link(thread: i32, fd: RawFd) -> String {
    let name = if fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") };
    if thread == SELF { format!("/proc/self/{name}") } else { format!("/proc/{thread}/{name}") }
}

/// What that [`link`] says now.
///
/// Finding a link costs as much as reading it, so some are kept open. Their text is not kept: at
/// each read the kernel checks our right and looks at the descriptor, and fails if the thread is gone.
pub fn link_target(thread: i32, fd: RawFd) -> Result<PathBuf, Errno> {
    type Kept = Mutex<Option<((i32, RawFd), OwnedFd)>>;
    static KEPT: [Kept; KEPT_LINKS] = [const { Mutex::new(None) }; KEPT_LINKS];
    let read = |link: &OwnedFd| {
        let mut buffer = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
        let (text, _) = rustix::fs::readlinkat_raw(link, c"", &mut buffer)?;
        Ok::<PathBuf, Errno>(OsStr::from_bytes(text).into())
    };
    let slot = &KEPT[thread.wrapping_mul(5).wrapping_add(fd) as usize % KEPT_LINKS];
    // It is taken out, so that a read that blocks holds up no other.
    let kept = locked(slot).take().filter(|(key, _)| *key == (thread, fd));
    let (target, handle) = match kept.map(|(_, handle)| (read(&handle), handle)) {
        Some((Ok(target), handle)) => (target, handle),
        _ => {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let handle = rustix::fs::open(link(thread, fd), flags, Mode::empty())?;
            (read(&handle)?, handle)
        }
    };
    *locked(slot) = Some(((thread, fd), handle));
    Ok(target)
}

/// Every process that this one can see.
pub fn processes() -> io::Result<Vec<Process>> {
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc")? {
        if let Ok(pid) = entry?.file_name().to_string_lossy().parse() {
            processes.extend(Process::find(pid));
        }
    }
    Ok(processes)
}

pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
}

/// The first listening socket whose address `is_wanted`, in a `table` such as /proc/net/tcp or
/// /proc/PID/net/tcp6.
pub fn tcp_listener(
    table: &str,
    is_wanted: impl Fn(SocketAddr) -> bool,
) -> io::Result<Option<Listener>> {
    const LISTENING: &str = "0A";
    // Listeners come first. The rest is slow to read, so little is read ahead.
    for line in BufReader::with_capacity(256, File::open(table)?).lines().skip(1) {
        let line = line?;
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else { break };
        let (Some(address), Ok(inode)) = (socket_address(local), inode.parse()) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if is_wanted(address) {
            return Ok(Some(Listener { address, inode }));
        }
    }
    Ok(None)
}

/// The kernel prints an address as 32-bit words in the machine's own order, and then the port.
pub(crate) fn socket_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

/// Maps `uid` and `gid` to themselves in the user namespace that this process has just entered.
pub fn map_ids(uid: u32, gid: u32) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_that_has_ended_does_not_hide_the_ancestors() {
        let mut gone = std::process::Command::new("true").spawn().unwrap();
        gone.wait().unwrap();
        let own = Process::find(std::process::id() as i32).unwrap();
        let ancestor = own.parent;
        let stale = Process { parent: gone.id() as i32, ..own };
        assert!(stale.descends_from(ancestor));
        assert!(!stale.descends_from(stale.pid));
    }

    #[test]
    fn a_kept_link_tells_where_its_descriptor_leads_now() {
        use std::os::fd::AsRawFd;

        let mut fd = OwnedFd::from(File::open("/dev/null").unwrap());
        let number = fd.as_raw_fd();
        assert_eq!(link_target(SELF, number), Ok("/dev/null".into()));
        rustix::io::dup2(File::open("/dev/zero").unwrap(), &mut fd).unwrap();
        assert_eq!(link_target(SELF, number), Ok("/dev/zero".into()));
        assert_eq!(link_target(SELF, -1), Err(Errno::NOENT));
    }

    #[test]
    fn a_kept_link_ends_with_its_process() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let before = link_target(child.id() as i32, libc::AT_FDCWD);
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(before, Ok(std::env::current_dir().unwrap()));
        assert_eq!(link_target(child.id() as i32, libc::AT_FDCWD), Err(Errno::NOENT));
    }

    #[test]
    fn a_listener_is_found_with_its_address_and_inode() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let found = tcp_listener("/proc/net/tcp", |it| it == socket.local_addr().unwrap()).unwrap();
        assert_eq!(found.unwrap().inode, rustix::fs::fstat(&socket).unwrap().st_ino);
        let v6 = socket_address("00000000000000000000000001000000:0050");
        assert_eq!(v6, "[::1]:80".parse().ok());
    }
}
