//! Builds the sandbox that a [`Spec`] describes, and runs commands in it. It decides nothing.
//!
//! ```text
//! supervisor   the caller of `start`, in its own namespaces
//! └─ init      builds the sandbox, reaps, forwards signals; its end is the end of everything
//!    └─ child  gives up what it has, layer by layer, then becomes a command
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod bpf;
mod broker;
mod channel;
mod child;
mod error;
mod execute;
mod family;
mod init;
mod landlock;
mod message;
mod mounts;
mod namespaces;
mod poll;
mod scratch;
mod sockets;
pub mod spec;
mod streams;
pub mod syscall;
mod terminal;

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getegid, geteuid};
use sandbox_sys::process::{OnlyThread, exit_after, reset_signal};

pub use self::broker::{ASKS_FOR_DETOUR, Caller};
pub use self::channel::Channel;
pub use self::error::{Context, Error, FAILED};
pub use self::message::{CommandId, Ending, Exit, LiveGrant, Order, Program, Report};
pub use self::mounts::{host_tree, masks};
pub use self::poll::Poll;
pub use self::sockets::{SocketKind, Sockets};
pub use self::spec::{Level, Spec};
pub use self::streams::is_null;
pub use self::terminal::Terminal;

/// The first command, and the descriptors that plain data cannot hold.
pub struct Launch<'a> {
    /// The program and its arguments. With none, the sandbox lasts until [`Order::Stop`].
    pub command: &'a [OsString],
    /// Keep the command from starting until [`Order::Start`].
    pub hold: bool,
    /// Its stdin, stdout and stderr.
    pub streams: [BorrowedFd<'a>; 3],
    /// The private terminal to make, which takes the place of each stream that is a terminal.
    pub terminal: Option<Terminal>,
    /// The `cgroup.procs` of the cgroup that each command joins.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// Whether the supervisor wants [`Handles::sockets`].
    pub has_network: bool,
    /// Whether the supervisor wants [`Handles::root`].
    pub sends_root: bool,
}

/// A sandbox that has been built. Dropping it kills everything inside.
pub struct Sandbox {
    /// `None` once it has been waited for.
    init: Option<Pid>,
    pub control: Channel<Order, Report>,
}

/// The supervisor's ends of what leads into a sandbox.
#[derive(Default)]
pub struct Handles {
    /// The master of [`Launch::terminal`].
    pub terminal: Option<OwnedFd>,
    pub rpc: Option<RpcSockets>,
    pub signing: Option<UnixListener>,
    /// The directory [`spec::Full::held`], and the sandbox's own /proc if it has one.
    pub held: Option<(OwnedFd, Option<OwnedFd>)>,
    /// The root as the command has it.
    pub root: Option<OwnedFd>,
    /// The mount namespace. Whoever lets go of it last waits for its mounts to be taken down.
    pub mounts: Option<OwnedFd>,
    pub sockets: Option<Sockets>,
}

pub struct RpcSockets {
    /// What `$SANDBOX_RPC_SOCKET` connects to.
    pub listener: UnixListener,
    /// The other end of `$SANDBOX_RPC_FD`.
    pub pair: UnixStream,
}

/// Builds the sandbox and starts the first command. The process must not have started threads.
///
/// On an error the command has not run, and nothing of the attempt is left.
///
/// `at_end` runs in init after the last process has ended, while the sandbox's files are still there.
/// It is told whether the first command's end came first, and not a failure or the supervisor's.
pub fn start(
    spec: &Spec,
    launch: Launch,
    at_end: &dyn Fn(bool),
) -> Result<(Sandbox, Handles), Error> {
    let only_thread = OnlyThread::check().step("start a sandbox from this process")?;
    streams::refuse_directories(&launch.streams)?;
    let (control, supervisor) = Channel::pair().step("make a channel to init")?;
    let (mut rpc, mut rpc_end) = (None, None);
    if spec.rpc_socket.is_some() {
        let (ours, theirs) = UnixStream::pair().step("make the RPC's sockets")?;
        (rpc, rpc_end) = (Some(ours), Some(theirs.into()));
    }
    let (mut sockets, mut sockets_end) = (None, sockets::InitEnd::default());
    if launch.has_network {
        let (ours, theirs) = sockets::pair(spec.level()).step("make a channel to init")?;
        (sockets, sockets_end) = (Some(ours), theirs);
    }
    let (has_terminal, has_root) = (launch.terminal.is_some(), launch.sends_root);
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let setup = init::Setup { spec, launch, uid, gid, rpc: rpc_end, sockets: sockets_end };

    // A caller may have set it to be ignored, and then nobody could wait for a child.
    reset_signal(Signal::SIGCHLD).step("reset SIGCHLD")?;
    let forked = match spec.level() {
        Level::Full => {
            only_thread.fork(namespaces::FOR_INIT).namespace_step("create the namespaces")
        }
        Level::Basic => only_thread.fork(CloneFlags::empty()).step("start init"),
    };
    let Some(init) = forked? else {
        drop((control, rpc, sockets));
        exit_after(|| init::main(setup, at_end, &supervisor));
    };
    drop((setup, supervisor));

    let sandbox = Sandbox { init: Some(init), control };
    let mut descriptors = match sandbox.receive()? {
        (Report::Ready, descriptors) => descriptors.into_iter(),
        (Report::Ended(_, Ending::Failed(error)), _) => return Err(error),
        _ => return Err(Error::new("init spoke out of turn")),
    };
    let mut next = || descriptors.next().ok_or(Errno::EMFILE).step("receive descriptors from init");
    let mut handles = Handles { sockets, ..Handles::default() };
    handles.terminal = has_terminal.then(&mut next).transpose()?;
    if let Some(pair) = rpc {
        handles.rpc = Some(RpcSockets { listener: next()?.into(), pair });
    }
    handles.signing = spec.signing_socket.as_ref().map(|_| next()).transpose()?.map(Into::into);
    handles.held = match &spec.isolation {
        spec::Isolation::Full(full) if full.held.is_some() => Some((next()?, Some(next()?))),
        spec::Isolation::Basic(basic) if basic.held.is_some() => Some((next()?, None)),
        _ => None,
    };
    handles.root = has_root.then(&mut next).transpose()?;
    handles.mounts = (spec.level() == Level::Full).then(next).transpose()?;
    Ok((sandbox, handles))
}

impl Sandbox {
    /// Init's process id on the host. The commands are its children.
    pub fn init(&self) -> Option<Pid> {
        self.init
    }

    /// Waits for init's next report.
    pub fn receive(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        let report = self.control.receive().step("hear from init")?;
        report.ok_or_else(|| Error::new("the sandbox's init was killed, and the command with it"))
    }

    /// Makes init end every process, if it has not. The sandbox's files stay until [`Self::end`].
    pub fn stop(&mut self) {
        let _ = rustix::net::shutdown(&self.control, rustix::net::Shutdown::Write);
        loop {
            match self.receive() {
                Ok((Report::Ended(CommandId::FIRST, _), _)) => return,
                Ok(_) => {}
                // A killed init closes its channel before the kernel ends the others.
                Err(_) => return self.end(),
            }
        }
    }

    /// Makes init end everything, if it has not, and waits for it.
    pub fn end(&mut self) {
        if let Some(init) = self.init.take() {
            // This fails only if init has closed its end already.
            let _ = rustix::net::shutdown(&self.control, rustix::net::Shutdown::Both);
            family::wait_for_init(init.as_raw());
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}
