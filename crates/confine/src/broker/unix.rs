//! UNIX sockets that lie elsewhere than the command thinks, or that Landlock cannot judge.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use sandbox_sys::handle::{by_handle, locate};
use sandbox_sys::locked;
use sandbox_sys::socket::copy_descriptor;
use sandbox_sys::socket_table::{Bound, unix_listeners};

use super::Answer;
use super::call::Call;
use super::files::{Request, set_mode};
use super::view::{self, Named, Treatment};
use crate::family;
use crate::spec::LandlockAbi;

const MAX_NAMES: usize = 1024;

/// By inode, the paths to which the newest sockets were bound, as the command spelt them.
#[derive(Default)]
pub struct Names(Mutex<VecDeque<(u64, OsString)>>);

impl Names {
    /// Answers `getsockname` for one of these.
    pub fn tell(&self, call: &Call) -> Option<io::Result<Answer>> {
        let inode = fs::stat(call.link(call.int(0)))
            .ok()
            .filter(|it| view::type_of(it).is_socket())?
            .st_ino;
        let (_, path) = locked(&self.0).iter().find(|(known, _)| *known == inode)?.clone();
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes(), path.as_bytes(), b"\0"].concat();
        Some(call.give_address(&address).map(|()| Answer::Done))
    }
}

/// The command's Landlock rules let it make no socket in a directory, so an abstract name can be left to the kernel.
pub fn bind(request: &Request, protocol: &str, names: &Names) -> io::Result<Answer> {
    let (call, view) = (request.call, request.view);
    let given = call.socket_address()?.1;
    let Some(named) = path_in(request, &given)? else {
        return Ok(Answer::Proceed);
    };
    // The kernel follows links on the way, so none may be made meanwhile.
    let _alone = view.names.write().unwrap_or_else(PoisonError::into_inner);
    let spot = request.vacancy(&named, FileType::Socket).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Errno::ADDRINUSE.into(),
        _ => error,
    })?;
    let real = view.make_room(&spot)?;
    let (directory, name) = view::entry(real)?;
    // Its peers are told this path, which leads to the socket too.
    let address = SocketAddrUnix::new(real)
        .or_else(|_| SocketAddrUnix::new(by_handle(&directory).join(name)))?;
    with_socket(call, protocol, |socket| {
        let (mode, afterwards) =
            request.mode(fs::fstat(socket)?.st_mode.into(), &by_handle(&directory))?;
        fs::fchmod(socket, mode)?;
        net::bind(socket, &address)?;
        let mut names = locked(&names.0);
        names.truncate(MAX_NAMES - 1);
        names.push_front((fs::fstat(socket)?.st_ino, named.text.clone()));
        afterwards.map_or(Ok(()), |mode| {
            set_mode(&locate(&directory, name.as_ref())?, mode, FileType::Socket)
        })
    })
}

/// Runs `action` on the caller's socket or, where we may not have that, on a new one that takes its place.
fn with_socket(
    call: &Call,
    protocol: &str,
    action: impl FnOnce(&OwnedFd) -> io::Result<()>,
) -> io::Result<Answer> {
    if let Ok(own) = copy_descriptor(call.thread, call.int(0)) {
        call.confirm()?;
        // Another thread may have put a file there.
        net::sockopt::socket_type(&own)?;
        return action(&own).map(|()| Answer::Done);
    }
    let kind = match protocol {
        "UNIX-STREAM" => SocketType::STREAM,
        "UNIX" => SocketType::SEQPACKET,
        _ => return Err(Errno::ACCESS.into()),
    };
    let socket = socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    action(&socket)?;
    Ok(Answer::Replace { fd: socket, result: 0 })
}

fn path_in(request: &Request, name: &[u8]) -> io::Result<Option<Named>> {
    let path = name.split(|&byte| byte == 0).next().filter(|path| !path.is_empty());
    let named =
        |path| request.view.name(request.call, libc::AT_FDCWD, OsStr::from_bytes(path).into());
    path.map(named).transpose()
}

/// Connects to a socket that is `granted`, or on which a process of the sandbox listens.
pub fn connect(
    request: &Request,
    protocol: &str,
    granted: &[PathBuf],
    abi: LandlockAbi,
) -> io::Result<Answer> {
    let (call, view) = (request.call, request.view);
    let (family, name) = call.socket_address()?;
    let named = if family == libc::AF_UNIX { path_in(request, &name)? } else { None };
    let spot = named.map(|named| view.find(call, &named, true)).transpose()?;
    // Under its real path, which `getsockname` gives, it is the same socket.
    let spot = spot.map(|it| view.spot(view.known_as(it.real), None)).transpose()?;
    if spot.as_ref().is_some_and(|it| it.treatment == Treatment::Hidden) {
        return Err(Errno::ACCESS.into());
    }
    // Landlock judges the socket's path, and allows no TCP connection.
    if abi.has(LandlockAbi::UNIX_SOCKETS) && spot.as_ref().is_none_or(|it| it.is_hosts()) {
        return Ok(Answer::Proceed);
    }
    let file =
        spot.as_ref().map(|it| view::open(&it.real, OFlags::PATH, Mode::empty())).transpose()?;
    let (address, is_allowed) = match (spot.zip(file.as_ref()), name.strip_prefix(b"\0")) {
        (Some((spot, file)), _) => {
            let is_granted = granted.contains(&spot.real);
            // `listens_inside` goes by inode number, and sees only our network namespace. A socket of
            // the host could pass it by chance, so the path must also be one that the command can write.
            if !is_granted && spot.refusal().is_some() {
                return Err(Errno::ACCESS.into());
            }
            let inode = fs::fstat(file)?.st_ino as u32;
            let is_allowed = is_granted
                || abi.has(LandlockAbi::UNIX_SOCKETS)
                || listens_inside(Bound::File(inode))?;
            (SocketAddrUnix::new(by_handle(file))?, is_allowed)
        }
        (None, Some(rest)) if family == libc::AF_UNIX => {
            (SocketAddrUnix::new_abstract_name(rest)?, listens_inside(Bound::Name(&name))?)
        }
        _ => return Err(Errno::INVAL.into()),
    };
    if !is_allowed {
        return Err(Errno::ACCESS.into());
    }
    with_socket(call, protocol, |socket| Ok(net::connect(socket, &address)?))
}

/// Whether every socket that listens there belongs to the sandbox. With none, that is a refusal.
fn listens_inside(bound: Bound) -> io::Result<bool> {
    let mut strangers = unix_listeners(bound)?;
    if strangers.is_empty() {
        return Err(Errno::CONNREFUSED.into());
    }
    for process in family::members()? {
        // A descriptor that we cannot read is not shown to be ours, so its socket stays refused.
        let Ok(descriptors) = std::fs::read_dir(format!("/proc/{}/fd", process.pid)) else {
            continue;
        };
        for entry in descriptors.flatten() {
            let target = std::fs::read_link(entry.path()).unwrap_or_default();
            strangers.retain(|inode| target != Path::new(&format!("socket:[{inode}]")));
        }
    }
    Ok(strangers.is_empty())
}
