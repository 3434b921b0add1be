//! What we read from and write to /proc.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileExt;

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
                return Ok(Self(String::from_utf8_lossy(&text[..length]).into()));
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
    fn a_listener_is_found_with_its_address_and_inode() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let found = tcp_listener("/proc/net/tcp", |it| it == socket.local_addr().unwrap()).unwrap();
        assert_eq!(found.unwrap().inode, rustix::fs::fstat(&socket).unwrap().st_ino);
        let v6 = socket_address("00000000000000000000000001000000:0050");
        assert_eq!(v6, "[::1]:80".parse().ok());
    }
}
