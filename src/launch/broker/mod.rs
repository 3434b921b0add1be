//! Answers the calls that the `basic` filter cannot judge by itself. Reads and writes never come
//! here, and opens only from a tool. In `full` isolation only a tool's listings do.
//!
//! An argument behind a pointer is copied once, and the broker then acts on its copy. A call goes
//! on in the kernel only if it was judged by its registers, or if the kernel will judge it again.

mod call;
mod files;
mod listing;
mod metadata;
mod processes;
mod tcp;
mod terminal;
mod unix;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::OFlags;
use rustix::io::Errno;
use sandbox_policy::Plan;
use sandbox_sys::notify;
use syscalls::Sysno;

use self::call::Call;
pub use self::tcp::Tcp;
use super::basic::scratch::Scratch;

pub struct Broker<'a> {
    plan: &'a Plan,
    /// `None` in `full` isolation.
    scratch: Option<&'a Scratch>,
    abi: u32,
    pub tcp: Tcp,
    /// Comes from the child once its filter is in place.
    pub listener: Option<OwnedFd>,
}

enum Answer {
    Done,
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
    pub fn new(plan: &'a Plan, scratch: Option<&'a Scratch>, abi: u32, tcp: Tcp) -> Self {
        Self { plan, scratch, abi, tcp, listener: None }
    }

    /// Answers one call. If the broker fails, so does the call.
    pub fn serve(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        match Call::receive(listener.as_fd()) {
            Ok(call) => {
                let answer = self.judge(&call);
                deliver(listener.as_fd(), &call, answer);
            }
            // The last process has gone, or only the caller has.
            Err(_) if has_hung_up(&listener) => return,
            Err(_) => {}
        }
        self.listener = Some(listener);
    }

    fn judge(&mut self, call: &Call) -> io::Result<Answer> {
        let number = Sysno::new(call.number).ok_or(Errno::NOSYS)?;
        if number == Sysno::getdents64 {
            return Ok(listing::judge(call, self.plan));
        }
        let scratch = self.scratch.ok_or(Errno::NOSYS)?;
        match number.name() {
            "socket" => self.tcp.socket(call),
            name @ ("bind" | "connect") => match (name, call.protocol(call.int(0))?.as_str()) {
                ("bind", "TCP") => self.tcp.bind(call, &self.plan.network.publish),
                ("connect", "TCP") => self.tcp.connect(call),
                // Should the descriptor turn into a TCP socket meanwhile, that one is tied to loopback.
                ("bind", _) => Ok(Answer::Proceed),
                // Landlock knows UNIX sockets here, and allows no TCP connection.
                _ if self.abi >= 9 => Ok(Answer::Proceed),
                (_, protocol) => unix::connect(call, protocol, self.plan, scratch),
            },
            "ioctl" => terminal::open_peer(call),
            name => {
                match processes::judge(name, call).or_else(|| files::judge(name, call, self.plan)) {
                    Some(answer) => answer,
                    None => metadata::change(name, call, &|path| {
                        let is_guarded = self.plan.is_tool && self.plan.guard_over(path).is_some();
                        (self.plan.lets_write(path) && !is_guarded) || scratch.lets_write(path)
                    }),
                }
            }
        }
    }
}

fn deliver(listener: BorrowedFd, call: &Call, answer: io::Result<Answer>) {
    let replace = |fd: OwnedFd, number: RawFd| {
        let flags = call.descriptor_flags(number)?;
        rustix::fs::fcntl_setfl(&fd, flags & OFlags::NONBLOCK)?;
        notify::hand_over(
            listener,
            call.id,
            fd.as_fd(),
            Some(number),
            flags.contains(OFlags::CLOEXEC),
        )
    };
    let val = if let Ok(Answer::Replace { result, .. }) = answer { result } else { 0 };
    let flags = match answer {
        Ok(Answer::Done) => Ok(0),
        Ok(Answer::Proceed) => Ok(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Ok(Answer::Replace { fd, .. }) => replace(fd, call.int(0)).map(|()| 0),
        Ok(Answer::Descriptor { fd, close_on_exec }) => {
            match notify::hand_over(listener, call.id, fd.as_fd(), None, close_on_exec) {
                Ok(()) => return,
                Err(error) => Err(error),
            }
        }
        Err(error) => Err(error),
    };
    let error = flags.as_ref().err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
    // This fails only if the caller is gone.
    let _ = notify::answer(
        listener,
        libc::seccomp_notif_resp { id: call.id, val, error, flags: flags.unwrap_or(0) },
    );
}

fn has_hung_up(listener: &OwnedFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut fds = [PollFd::new(listener, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|count| count > 0)
}
