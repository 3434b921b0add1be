//! Denials that no grant or host would mend: processes and their files, abstract sockets, and UDP.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use rustix::fs::{Access, access};
use sandbox_confine::spec::Isolation;
use sandbox_confine::syscall::{Operation, Syscall};
use sandbox_confine::{Caller, Level, Spec};
use sandbox_policy::Plan;
use sandbox_policy::lower::filter::Profile;
use sandbox_sys::procfs::Process;
use syscalls::Sysno;

use super::calls::Action;
use super::threads::numbers;
use super::{Fix, Verdict};
use crate::text::plain;

const OUTSIDE: &str = "that process is outside the sandbox";

/// What the failed `call` tried, and why the sandbox refused it, if it is one of these.
///
/// `highest_id` is the highest that a process of the command has had.
pub fn judge(
    profile: &Profile,
    highest_id: i32,
    caller: &Caller,
    call: Sysno,
    errno: i32,
) -> Option<(String, Verdict)> {
    match (call, errno) {
        (Sysno::connect, libc::ECONNREFUSED | libc::EPERM | libc::EACCES) => {
            abstract_socket(caller)
        }
        (Sysno::sendto, libc::ENETUNREACH) if !profile.unrestricted => datagram(caller),
        (_, libc::EPERM | libc::ESRCH) => process(profile, highest_id, caller, call, errno),
        _ => None,
    }
}

fn abstract_socket(caller: &Caller) -> Option<(String, Verdict)> {
    let (libc::AF_UNIX, address) = caller.socket_address().ok()? else { return None };
    let name = format!("@{}", String::from_utf8_lossy(address.strip_prefix(&[0])?));
    // The table shows each NUL as `@`.
    let ending = format!(" {}", name.replace('\0', "@"));
    let hosts = std::fs::read("/proc/net/unix").ok()?;
    String::from_utf8_lossy(&hosts).lines().find(|line| line.ends_with(&ending))?;
    let verdict = Verdict::deny("it is an abstract socket of the host");
    Some((format!("connect to {}", plain(name)), verdict))
}

fn datagram(caller: &Caller) -> Option<(String, Verdict)> {
    let bytes = caller.bytes(4, caller.int(5).clamp(0, 28) as usize).ok()?;
    let ip = match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?),
        _ => IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?),
    };
    let to = SocketAddr::new(ip, u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?));
    let verdict = Verdict::deny("only TCP leaves the sandbox")
        .fix(Fix::Set("network", "unrestricted = true"))
        .caution(Some("that opens the whole network"));
    Some((format!("send UDP to {to}"), verdict))
}

fn process(
    profile: &Profile,
    highest_id: i32,
    caller: &Caller,
    call: Sysno,
    errno: i32,
) -> Option<(String, Verdict)> {
    let id = caller.int(match Syscall::from_number(call.id() as u64)?.operation() {
        Some(Operation::Signal { pid } | Operation::Adjust { pid }) => pid,
        _ if call == Sysno::ptrace => 1,
        _ if matches!(call, Sysno::process_vm_readv | Sysno::process_vm_writev) => 0,
        _ => return None,
    });
    // Another user's process is closed without a sandbox too.
    let is_users =
        numbers(id, "Uid").first() == Some(&(rustix::process::geteuid().as_raw() as i32));
    let is_refused = match profile.level {
        Level::Basic => errno == libc::EPERM && !is_commands(id),
        // Here the id means another process or none. One that was never given out is the host's.
        Level::Full => errno == libc::ESRCH && id > highest_id,
    };
    if !is_users || !is_refused {
        return None;
    }
    let verdict = Verdict::deny(OUTSIDE);
    Some((format!("call {} on process {id}", call.name()), verdict))
}

/// Whether `path` is one of the command's own files in /proc, and it may write to that.
pub fn is_writable_in_proc(plan: &Plan, level: Level, path: &Path) -> bool {
    let is_writable =
        |spec: Spec| matches!(spec.isolation, Isolation::Full(it) if it.writable_proc);
    (path.starts_with("/proc/self") || path.starts_with("/proc/thread-self"))
        && path.metadata().is_ok_and(|file| file.is_file() && !file.permissions().readonly())
        && crate::session::preview(plan, level).is_ok_and(is_writable)
}

/// Why a file of a process did not open, with a short name if programs do without it.
pub fn in_proc(
    profile: &Profile,
    caller: &Caller,
    action: Action,
    path: &Path,
    errno: i32,
) -> Option<(Verdict, Option<&'static str>)> {
    let mut parts = path.strip_prefix("/proc").ok()?.iter();
    let id = match parts.next()?.to_str()? {
        "self" | "thread-self" => caller.thread,
        id => id.parse().ok()?,
    };
    let (rest, is_basic) = (parts.as_path(), profile.level == Level::Basic);
    let writes = matches!(action, Action::Write | Action::Change);
    // The command's ids are not the host's in `full` isolation, but each process has the same files.
    let file = Path::new("/proc").join(if is_basic { id } else { caller.thread }.to_string());
    let file = file.join(if rest.starts_with("task") { path.file_name()?.as_ref() } else { rest });
    if ![libc::EACCES, libc::EROFS].contains(&errno)
        || !file.symlink_metadata().is_ok_and(|it| it.is_file())
        || access(&file, if writes { Access::WRITE_OK } else { Access::READ_OK }).is_err()
    {
        return None;
    }
    if is_basic && !is_commands(id) {
        // `ps` and the like look at every process.
        return Some((Verdict::deny(OUTSIDE), Some("other processes in /proc")));
    }
    let fix = match (is_basic, errno) {
        (true, _) if writes => "use `full` isolation",
        (false, libc::EROFS) => "run as a user other than root, with `ptrace` allowed",
        _ => return None,
    };
    // Debuggers fall back to ptrace.
    let routine = if path.ends_with("mem") { Some("writing to /proc/PID/mem") } else { None };
    Some((Verdict::deny("/proc is read-only").fix(Fix::Advice(fix.into())), routine))
}

/// Whether `id` descends from init, which is our child.
fn is_commands(id: i32) -> bool {
    let supervisor = std::process::id() as i32;
    Process::find(id).is_some_and(|it| it.parent != supervisor && it.descends_from(supervisor))
}
