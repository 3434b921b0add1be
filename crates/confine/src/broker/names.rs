//! Leads the C library's questions about users and groups to the supervisor.

use std::io;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::Answer;
use super::call::Call;
use crate::spec::Basic;

const NSCD: &[u8] = b"/var/run/nscd/socket\0";

pub fn is_asked(call: &Call, basic: &Basic) -> bool {
    basic.name_service.is_some()
        && call.socket_address().is_ok_and(|(_, path)| path.starts_with(NSCD))
}

pub fn connect(basic: &Basic) -> io::Result<Answer> {
    let name = basic.name_service.as_deref().unwrap_or_default();
    // A full queue must not hold up every other call.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(Answer::Replace { fd: socket, result: 0 })
}
