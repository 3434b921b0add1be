//! Answers the calls that the `basic` filter cannot judge by itself. Reads and writes never come
//! here, and opens only from a tool. In `full` isolation only a tool's listings do.
//!
//! An argument behind a pointer is copied once, and the broker then acts on its copy. A call goes
//! on in the kernel only if it was judged by its registers, or if the kernel will judge it again.

mod call;
mod files;
mod inet;
mod ipc;
mod listing;
mod metadata;
mod names;
mod processes;
mod terminal;
mod unix;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use sandbox_sys::notify;

use self::call::Call;
use self::inet::Inet;
use self::ipc::Ipc;
use crate::sockets::Connections;
use crate::spec::{Basic, Isolation, LandlockAbi};
use crate::syscall::{Operation, Syscall};
use crate::{Report, Spec};

pub struct Broker<'a> {
    spec: &'a Spec,
    /// In `basic` isolation.
    pub inet: Option<Inet>,
    ipc: Ipc,
    /// One from each command, once its filter is in place.
    pub listeners: Vec<OwnedFd>,
    has_met_closed_memory: bool,
}

enum Answer {
    Done,
    /// The call returns this.
    Value(i64),
    /// Let the kernel make the call.
    Proceed,
    /// The call's result is this descriptor.
    Descriptor {
        fd: OwnedFd,
        close_on_exec: bool,
    },
    /// `fd` takes the place of the descriptor that the call was about.
    Replace {
        fd: OwnedFd,
        result: i64,
    },
}

impl<'a> Broker<'a> {
    pub fn new(spec: &'a Spec, supervisor: Option<Connections>) -> Self {
        let inet = match spec.isolation {
            Isolation::Basic(_) => Some(Inet::new(supervisor)),
            Isolation::Full(_) => None,
        };
        Self { spec, inet, ipc: Ipc::new(), listeners: Vec::new(), has_met_closed_memory: false }
    }

    /// Answers one call on the listener at `index`. If the broker fails, so does the call.
    pub fn serve(&mut self, index: usize) -> Option<Report> {
        let listener = self.listeners[index].as_fd();
        let Ok(call) = Call::receive(listener) else {
            // The command's last process has gone, or only the caller has.
            if has_hung_up(listener) {
                self.listeners.remove(index);
            }
            return None;
        };
        let answer = match (call.syscall, &self.spec.isolation, &self.inet) {
            (Some(Syscall::getdents64), ..) => Ok(listing::answer(&call, self.spec)),
            (Some(syscall), Isolation::Basic(basic), Some(inet)) => inet
                .answer(syscall, &call)
                .or_else(|| self.ipc.answer(syscall, &call))
                .unwrap_or_else(|| answer(syscall, &call, self.spec, basic)),
            _ => Err(Errno::NOSYS.into()),
        };
        if let Err(error) = answer.and_then(|answer| deliver(listener, &call, answer)) {
            respond(listener, &call, 0, -error.raw_os_error().unwrap_or(libc::EIO), 0);
        }
        // The caller sees only "permission denied", from a call that it has every right to make.
        if call.is_closed.get() && !self.has_met_closed_memory {
            self.has_met_closed_memory = true;
            return Some(Report::MemoryClosed);
        }
        None
    }
}

fn answer(syscall: Syscall, call: &Call, spec: &Spec, basic: &Basic) -> io::Result<Answer> {
    match syscall {
        // Another thread could swap in a TCP socket before the kernel binds. From ABI 4 Landlock
        // refuses that, and the broker ties every TCP socket to the loopback device.
        Syscall::bind => Ok(Answer::Proceed),
        Syscall::connect => match call.protocol(call.int(0))?.as_str() {
            "UNIX-STREAM" if names::is_asked(call, basic) => names::connect(basic),
            // Landlock judges the socket's path, and allows no TCP connection.
            _ if spec.landlock.abi.has(LandlockAbi::UNIX_SOCKETS) => Ok(Answer::Proceed),
            protocol => unix::connect(call, protocol, spec, basic),
        },
        // The filter sends only `TIOCGPTPEER`.
        Syscall::ioctl => terminal::open_peer(call),
        // The filter sends only `F_SETOWN`.
        Syscall::fcntl => processes::require_ours(call.int(2)),
        Syscall::kill if call.int(0) <= 0 => processes::signal_many(call),
        _ => match syscall.operation().ok_or(Errno::NOSYS)? {
            Operation::Signal { pid } | Operation::Adjust { pid } => {
                processes::require_ours(call.int(pid))
            }
            operation @ (Operation::ChangeMode { file, .. }
            | Operation::ChangeOwner { file, .. }
            | Operation::SetTimes { file, .. }
            | Operation::SetAttribute(file)
            | Operation::RemoveAttribute(file)) => metadata::change(operation, file, call, spec),
            operation => files::change(operation, call, spec),
        },
    }
}

fn deliver(listener: BorrowedFd, call: &Call, answer: Answer) -> io::Result<()> {
    match answer {
        Answer::Done => respond(listener, call, 0, 0, 0),
        Answer::Value(value) => respond(listener, call, value, 0, 0),
        Answer::Proceed => {
            respond(listener, call, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
        }
        // Handing it over ends the call.
        Answer::Descriptor { fd, close_on_exec } => {
            notify::hand_over(listener, call.id, fd.as_fd(), None, close_on_exec)?;
        }
        Answer::Replace { fd, result } => {
            let flags = call.descriptor_flags(call.int(0))?;
            rustix::fs::fcntl_setfl(&fd, flags & OFlags::NONBLOCK)?;
            let close_on_exec = flags.contains(OFlags::CLOEXEC);
            notify::hand_over(listener, call.id, fd.as_fd(), Some(call.int(0)), close_on_exec)?;
            respond(listener, call, result, 0, 0);
        }
    }
    Ok(())
}

fn respond(listener: BorrowedFd, call: &Call, val: i64, error: i32, flags: u32) {
    let answer =
        || notify::answer(listener, libc::seccomp_notif_resp { id: call.id, val, error, flags });
    // Unless the caller is gone, it would wait for ever.
    if answer().is_err() {
        let _ = answer();
    }
}

fn has_hung_up(listener: BorrowedFd) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(listener, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|count| count > 0)
}
