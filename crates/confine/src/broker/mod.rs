//! Answers the calls that the `basic` filter cannot judge by itself: all that name a file, a socket's
//! address or another process, and locks. In `full` isolation only a tool's listings come here.
//!
//! An argument behind a pointer is copied once, and the broker then acts on its copy. A call goes
//! on in the kernel only if it was judged by its registers, or if the kernel will judge it again.

mod call;
mod caller;
mod detour;
mod domains;
pub mod errand;
mod files;
mod inet;
mod ipc;
mod pool;
mod processes;
mod terminal;
mod unix;
mod view;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{RwLock, RwLockWriteGuard};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use sandbox_guard::{GuardKind, Guards};
use sandbox_sys::notify::Slot;

use self::call::Call;
pub use self::caller::Caller;
pub use self::detour::ASKS_FOR_DETOUR;
use self::detour::{Detour, Detours};
use self::domains::Domains;
use self::errand::Errands;
use self::files::{Request, listing};
use self::inet::Inet;
use self::ipc::Ipc;
pub use self::pool::serve;
use self::view::View;
use crate::sockets::Connections;
use crate::spec::{Isolation, LandlockAbi};
use crate::syscall::{Operation, Syscall};
use crate::{Channel, Order, Report, Spec};

pub struct Broker {
    /// These two in `basic` isolation.
    pub inet: Option<Inet>,
    view: Option<View>,
    pub ipc: Ipc,
    /// Below this directory, what these guards hide is left out of listings.
    trimmed: Option<(PathBuf, Guards)>,
    /// The host's UNIX sockets that are granted.
    sockets: Vec<PathBuf>,
    socket_names: unix::Names,
    shares_network: bool,
    abi: LandlockAbi,
    umask: Mode,
    detours: Detours,
    domains: Domains,
    supervisor: Channel<Report, Order>,
    has_met_closed_memory: AtomicBool,
    /// Shared while we have a copy of a descriptor whose call may have ended.
    copies: RwLock<()>,
}

enum Answer {
    Done,
    Value(i64),
    /// Let the kernel make the call.
    Proceed,
    /// Let it make the call with other paths.
    Detour(Detour),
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

impl Broker {
    pub fn new(
        spec: &Spec,
        supervisor: Channel<Report, Order>,
        connections: Option<Connections>,
        errands: Errands,
    ) -> Self {
        let basic = if let Isolation::Basic(basic) = &spec.isolation { Some(basic) } else { None };
        let umask = sandbox_sys::process::umask();
        Self {
            inet: basic.map(|_| Inet::new(connections)),
            ipc: Ipc::new(),
            socket_names: unix::Names::default(),
            view: basic.map(|basic| View::new(basic, &spec.guards, errands)),
            trimmed: spec.trimmed_listings.clone().map(|top| (top, spec.guards.clone())),
            sockets: basic.map(|basic| basic.sockets.clone()).unwrap_or_default(),
            shares_network: basic.is_some_and(|basic| basic.shares_network),
            abi: spec.landlock.abi,
            umask,
            detours: Detours::default(),
            domains: Domains::default(),
            supervisor,
            has_met_closed_memory: false.into(),
            copies: RwLock::default(),
        }
    }

    /// Guards `path` from now on, and says whether that is news.
    pub fn guard(&self, path: PathBuf, kind: GuardKind) -> bool {
        self.view.as_ref().is_some_and(|view| view.judge.add(path, kind))
    }

    /// The host may have replaced a guarded file.
    pub fn look_at_guards(&self) {
        self.view.iter().for_each(|view| view.judge.note_files());
    }

    /// A count that grows with each change to the host's files.
    pub fn changes(&self) -> Option<u32> {
        let view = self.view.as_ref()?;
        // A change that has been counted may be under way still.
        Some(view.changes.fetch_add(view.names.try_write().is_err().into(), Ordering::SeqCst))
    }

    /// Makes no change from now on, and says whether it has made none.
    pub fn retire(&self) -> Option<bool> {
        let view = self.view.as_ref()?;
        view.is_retired.store(true, Ordering::SeqCst);
        Some(view.changes.load(Ordering::SeqCst) == 0)
    }

    /// Leave to wait for children. Without it, SIGCHLD comes again later.
    pub fn leave_to_wait(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        self.detours.tracing.try_write().ok()
    }

    /// If the broker fails, so does the call.
    fn finish(&self, call: &Call, answer: io::Result<Answer>) {
        if let Err(error) = answer.and_then(|answer| self.deliver(call, answer)) {
            call.reply.send(0, -error.raw_os_error().unwrap_or(libc::EIO), 0);
        }
        // The caller sees only "permission denied", from a call that it has every right to make.
        if call.is_closed.get() && !self.has_met_closed_memory.swap(true, Ordering::Relaxed) {
            let _ = self.supervisor.try_send(&Report::MemoryClosed, &[]);
        }
    }

    fn answer(&self, call: &Call) -> io::Result<Answer> {
        let syscall = call.syscall.ok_or(Errno::NOSYS)?;
        if syscall == Syscall::getdents64 {
            return Ok(listing::answer(call, self.view.as_ref(), self.trimmed.as_ref()));
        }
        let (view, inet) = self.view.as_ref().zip(self.inet.as_ref()).ok_or(Errno::NOSYS)?;
        if syscall == Syscall::getsockname
            && let Some(answer) = self.socket_names.tell(call)
        {
            return answer;
        }
        let domain = self.domains.of(call)?;
        let by_inet =
            if self.shares_network { None } else { inet.answer(syscall, call, domain.as_deref()) };
        if let Some(answer) = by_inet.or_else(|| self.ipc.answer(syscall, call)) {
            return answer;
        }
        let request = Request { call, view, domain: domain.as_deref(), umask: self.umask };
        match syscall {
            Syscall::bind => match call.protocol(call.int(0))?.as_str() {
                protocol if protocol.starts_with("UNIX") => {
                    unix::bind(&request, protocol, &self.socket_names)
                }
                // Another thread could swap in a TCP socket before the kernel binds. From ABI 4 Landlock
                // refuses that, and the broker ties every TCP socket to the loopback device.
                _ => Ok(Answer::Proceed),
            },
            Syscall::connect => {
                unix::connect(&request, &call.protocol(call.int(0))?, &self.sockets, self.abi)
            }
            // The filter sends only `TIOCGPTPEER`.
            Syscall::ioctl => terminal::open_peer(call),
            Syscall::fcntl if call.int(1) == libc::F_SETOWN => processes::require_ours(call.int(2)),
            // Besides, the filter sends only the locks that last as long as an open file does.
            Syscall::fcntl | Syscall::flock => {
                drop(self.copies.write());
                Ok(Answer::Proceed)
            }
            Syscall::kill if self.abi.has(LandlockAbi::SCOPES) => {
                processes::signal_across_commands(call, domain.is_some())
            }
            Syscall::kill if call.int(0) <= 0 => processes::signal_many(call),
            Syscall::rt_sigaction => processes::restart_calls(call),
            Syscall::prlimit64 if domains::is_remarking(call) => Err(Errno::PERM.into()),
            Syscall::landlock_create_ruleset
            | Syscall::landlock_add_rule
            | Syscall::landlock_restrict_self => self.domains.answer(syscall, call, view),
            _ => match syscall.operation() {
                Some(Operation::Signal { pid } | Operation::Adjust { pid }) => {
                    processes::require_ours(call.int(pid))
                }
                _ => request.answer(syscall),
            },
        }
    }

    fn deliver(&self, call: &Call, answer: Answer) -> io::Result<()> {
        let reply = call.reply;
        match answer {
            Answer::Done => reply.send(0, 0, 0),
            Answer::Value(value) => reply.send(value, 0, 0),
            Answer::Proceed => reply.send(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Detour(detour) => self.detours.lead(call, detour)?,
            // This is a third quicker, but ends the call before our copy is closed. With such a file
            // only a lock would show that, and locks wait.
            Answer::Descriptor { fd, close_on_exec } if is_for_reading(&fd)? => {
                let _copy = self.copies.read();
                reply.hand_over(fd, Slot::Result, close_on_exec)?;
            }
            Answer::Descriptor { fd, close_on_exec } => {
                reply.send(reply.hand_over(fd, Slot::Free, close_on_exec)?.into(), 0, 0);
            }
            Answer::Replace { fd, result } => {
                let flags = call.descriptor_flags(call.int(0))?;
                fs::fcntl_setfl(&fd, flags & OFlags::NONBLOCK)?;
                let close_on_exec = flags.contains(OFlags::CLOEXEC);
                reply.hand_over(fd, Slot::At(call.int(0)), close_on_exec)?;
                reply.send(result, 0, 0);
            }
        }
        Ok(())
    }
}

/// Whether `fd` is of a regular file or a directory, and cannot write.
fn is_for_reading(fd: &OwnedFd) -> io::Result<bool> {
    let kind = view::type_of(&fs::fstat(fd)?);
    Ok((kind.is_file() || kind.is_dir()) && !fs::fcntl_getfl(fd)?.intersects(OFlags::RWMODE))
}

fn has_hung_up(fd: BorrowedFd) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(fd, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|count| count > 0)
}
