//! Starts a command inside the confinement that a [`Plan`] describes.
//!
//! ```text
//! supervisor   this process, in the caller's namespaces
//! └─ init      builds the root, reaps, forwards signals; its end is the end of everything
//!    └─ child  gives up what it has, layer by layer, then becomes the command
//! ```

mod aside;
pub mod basic;
mod broker;
mod caches;
mod caller;
mod cgroup;
pub(crate) mod channel;
mod child;
mod copies;
mod error;
mod events;
pub mod guarantee;
mod init;
mod inside;
mod landlock;
mod layers;
mod limits;
mod mounts;
mod namespaces;
mod outcome;
mod program;
mod running;
pub mod seccomp;
mod streams;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use rustix::fs::{FileType, OFlags};
use sandbox_policy::{Plan, RpcAccess};
use sandbox_sys::process::{OnlyThread, exit_after, reset_signal};

pub use self::caller::Caller;
use self::cgroup::Cgroup;
use self::channel::Channel;
use self::error::Context;
pub use self::error::{Error, FAILED};
pub use self::inside::{Inside, SocketKind};
pub use self::landlock::{ABI_CAP, abi as landlock_abi};
pub use self::layers::{Layer, Level};
pub use self::mounts::DEVICES;
pub use self::outcome::Outcome;
pub use self::program::interpreter;
pub use self::running::{RpcSockets, Running, Trigger};
pub use self::terminal::Console;

/// Where the command finds our program and the RPC's socket. /dev is never the host's.
pub const OWN_DIRECTORY: &str = "/dev/sandbox";
const RPC_SOCKET: &str = "rpc";

/// What to run, and how.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub level: Level,
    /// Keep the command from starting until [`Running::release`].
    pub hold: bool,
    /// The command's stdin, stdout and stderr.
    pub streams: [BorrowedFd<'a>; 3],
}

impl<'a> Job<'a> {
    /// A job that starts at once, on this process's standard streams.
    pub fn new(command: &'a [OsString], level: Level) -> Self {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        Self { command, level, hold: false, streams }
    }
}

/// All that init and the child need, made before the fork.
struct Setup<'a> {
    plan: &'a Plan,
    job: Job<'a>,
    only_thread: OnlyThread,
    abi: u32,
    uid: u32,
    gid: u32,
    filter: seccomp::Profile,
    terminal: Option<terminal::Request>,
    /// The command's end of the RPC.
    rpc: Option<OwnedFd>,
    /// Init's ends of [`Inside`].
    sockets: Option<Channel>,
    connections: Option<Channel>,
    /// Stands in for the mounts in `basic` isolation. Init makes it.
    scratch: Option<&'a basic::scratch::Scratch>,
    /// Init takes them.
    caches: Option<&'a caches::Caches>,
    cgroup: Option<&'a Cgroup>,
}

impl Setup<'_> {
    fn has_private_network(&self) -> bool {
        self.job.level == Level::Full
            && !self.plan.network.unrestricted
            && Layer::NetNamespace.is_on()
    }

    fn rpc_socket(&self) -> std::path::PathBuf {
        self.scratch
            .map_or(OWN_DIRECTORY.as_ref(), |scratch| scratch.top.as_path())
            .join(RPC_SOCKET)
    }
}

/// Builds the sandbox and starts the command in it. The process must not have started threads.
///
/// On an error the command has not run, and nothing of the attempt is left.
pub fn start<'a>(plan: &'a Plan, job: &Job<'a>) -> Result<Running<'a>, Error> {
    let only_thread = OnlyThread::check().step("start a sandbox from this process")?;
    let abi = landlock::require(job.level)?;
    refuse_directories(&job.streams)?;
    let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    if job.level == Level::Basic {
        basic::check(plan)?;
    }
    if *plan.nested && uid == 0 {
        let problem = format!(
            "`nested` ({}) would let root change the kernel's settings in /proc/sys",
            plan.nested.origin
        );
        return Err(Error::new(problem).with_remedy("Run as another user"));
    }
    let cgroup = Cgroup::create(&plan.limits, uid);
    let (control, init_end) = Channel::pair().step("make a channel to init")?;
    let rpc = (plan.rpc.access != RpcAccess::Off)
        .then(UnixStream::pair)
        .transpose()
        .step("make the RPC's sockets")?;
    let (rpc, rpc_end) = rpc.unzip();
    let sockets = job.hold.then(Channel::pair).transpose().step("make a channel to init")?;
    let (inside, sockets) = sockets.unzip();
    let connections = (job.hold && job.level == Level::Basic)
        .then(Channel::pair)
        .transpose()
        .step("make a channel to init")?;
    let (brokered, connections) = connections.unzip();
    let inside = inside.map(|requests| Inside::new(requests, brokered));
    let before = (job.level == Level::Basic).then(|| basic::changes::Before::new(plan));
    let setup = Setup {
        plan,
        job: *job,
        only_thread,
        abi,
        uid,
        gid,
        filter: seccomp::Profile::new(plan, job.level, abi, uid == 0),
        terminal: terminal::Request::new(&job.streams),
        rpc: rpc_end.map(OwnedFd::from),
        sockets,
        connections,
        scratch: None,
        caches: None,
        cgroup: cgroup.as_ref(),
    };
    // A caller may have set it to be ignored, and then nobody could wait for a child.
    reset_signal(Signal::SIGCHLD).step("reset SIGCHLD")?;
    let signals = running::Signals::block()?;
    let flags = if job.level == Level::Full { namespaces::FOR_INIT } else { CloneFlags::empty() };
    let forked = only_thread.fork(flags);
    let Some(init) = if flags.is_empty() {
        forked.step("start init")
    } else {
        forked.namespace_step("create the namespaces")
    }?
    else {
        drop((control, rpc, inside));
        exit_after(|| init::main(setup, &init_end));
    };
    let terminal = setup.terminal.clone();
    drop((setup, init_end));
    let conditions = guarantee::Conditions {
        level: job.level,
        landlock_abi: abi,
        is_root: uid == 0,
        has_cgroup: cgroup.is_some(),
    };
    let parts = running::Parts { init, control, signals, cgroup, rpc, inside, terminal };
    Running::attach(plan, job, conditions, before, parts)
}

/// A directory among the standard streams would be a way round the empty root.
fn refuse_directories(streams: &[BorrowedFd; 3]) -> Result<(), Error> {
    for (stream, name) in streams.iter().zip(["stdin", "stdout", "stderr"]) {
        let mode = rustix::fs::fstat(stream).step("inspect the standard streams")?.st_mode;
        let flags = rustix::fs::fcntl_getfl(stream.as_fd()).step("inspect the standard streams")?;
        if FileType::from_raw_mode(mode) == FileType::Directory || flags.contains(OFlags::PATH) {
            return Err(Error::new(format!(
                "{name} is a directory or a bare path, through which the command could leave the sandbox; give it a file, a pipe or a terminal"
            )));
        }
    }
    Ok(())
}
