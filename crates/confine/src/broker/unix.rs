//! Connections to UNIX sockets, where Landlock cannot judge them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType, netlink,
    socket_with,
};
use sandbox_sys::handle::{by_handle, name_of};

use super::Answer;
use super::call::Call;
use crate::spec::Basic;
use crate::{Spec, family};

/// Connects to a socket that is granted, or on which a process of the sandbox listens.
pub fn connect(call: &Call, protocol: &str, spec: &Spec, basic: &Basic) -> io::Result<Answer> {
    let kind = match protocol {
        "UNIX-STREAM" => SocketType::STREAM,
        "UNIX" => SocketType::SEQPACKET,
        _ => return Err(Errno::ACCESS.into()),
    };
    let (libc::AF_UNIX, name) = call.socket_address()? else { return Err(Errno::INVAL.into()) };
    let file;
    let (address, is_allowed) = if let Some(rest) = name.strip_prefix(b"\0") {
        (SocketAddrUnix::new_abstract_name(rest)?, listens_inside(NAME, &name)?)
    } else {
        let path = name.split(|&byte| byte == 0).next().unwrap_or_default();
        file = call.locate(libc::AT_FDCWD, Path::new(OsStr::from_bytes(path)), true)?;
        let real = name_of(&file)?;
        let is_granted = basic.sockets.contains(&real);
        // `listens_inside` goes by inode number, and sees only our network namespace. A socket of
        // the host could pass it by chance, so the path must also be in a writable grant.
        if !is_granted && spec.writable_grant(&real).is_none() {
            return Err(Errno::ACCESS.into());
        }
        let inode = rustix::fs::fstat(&file)?.st_ino as u32;
        (
            SocketAddrUnix::new(by_handle(&file))?,
            is_granted || listens_inside(FILE, &inode.to_ne_bytes())?,
        )
    };
    if !is_allowed {
        return Err(Errno::ACCESS.into());
    }
    call.confirm()?;
    let socket = socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    // A listener whose queue is full must not hold up every other call.
    set_socket_timeout(&socket, Timeout::Send, Some(Duration::from_secs(2)))?;
    net::connect(&socket, &address)?;
    set_socket_timeout(&socket, Timeout::Send, None)?;
    Ok(Answer::Replace { fd: socket, result: 0 })
}

/// Attributes of sock_diag(7): a socket's name, and its file's inode followed by its device.
const NAME: u16 = 0;
const FILE: u16 = 1;

/// Whether every listener with this `attribute` belongs to the sandbox. With none, that is a refusal.
fn listens_inside(attribute: u16, value: &[u8]) -> io::Result<bool> {
    let mut strangers = listeners(attribute, value)?;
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

/// Asks the kernel for the inodes of the listening sockets with this `attribute`.
fn listeners(attribute: u16, value: &[u8]) -> io::Result<BTreeSet<u32>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const LISTENING: u32 = 1 << 10;
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    // A `nlmsghdr`, then a `unix_diag_req`.
    let mut request = [
        &40u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
    ]
    .concat();
    request.extend([LISTENING, 0, 1 << attribute, 0, 0].iter().flat_map(|word| word.to_ne_bytes()));
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut found, mut buffer) = (BTreeSet::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer, RecvFlags::empty())?;
        let mut messages = &buffer[..length];
        while let Some(length) = number::<4>(messages, 0) {
            let Some(message @ [_, ..]) = messages.get(..length) else {
                return Err(Errno::PROTO.into());
            };
            messages = messages.get(length.next_multiple_of(4)..).unwrap_or_default();
            match number::<2>(message, 4) {
                Some(kind) if kind == usize::from(SOCK_DIAG_BY_FAMILY) => {}
                Some(kind)
                    if kind == libc::NLMSG_DONE as usize && number::<4>(message, 16) == Some(0) =>
                {
                    return Ok(found);
                }
                _ => return Err(Errno::ACCESS.into()),
            }
            // After the header and a `unix_diag_msg`, what we asked for is the first attribute.
            if number::<2>(message, 34) == Some(attribute.into())
                && let Some(length) = number::<2>(message, 32)
                && let Some(payload) = message.get(36..32 + length)
                && (payload == value || (attribute == FILE && payload.starts_with(value)))
            {
                found.insert(number::<4>(message, 20).ok_or(Errno::PROTO)? as u32);
            }
        }
    }
}

/// The number of `N` bytes at `offset`. Both of our architectures are little-endian.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<usize> {
    let mut word = [0; size_of::<usize>()];
    word[..N].copy_from_slice(bytes.get(offset..offset + N)?);
    Some(usize::from_le_bytes(word))
}
