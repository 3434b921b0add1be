//! Forking, and the process-wide state that a launch changes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::Pid;
use rustix::fs::Mode;

use super::checked;

/// Proof that the process has one thread, which is what makes a fork safe.
#[derive(Clone, Copy)]
pub struct OnlyThread(());

impl OnlyThread {
    /// Holds in this process and its forks for as long as they have no other thread.
    pub fn check() -> io::Result<Self> {
        // The directory has two links, and one more for each thread.
        match std::fs::metadata("/proc/self/task")?.nlink() {
            3 => Ok(Self(())),
            _ => Err(io::Error::other("the process has already started threads")),
        }
    }

    /// Forks into new `namespaces`. Returns `None` in the child, which must end in [`exit_after`].
    pub fn fork(self, namespaces: CloneFlags) -> io::Result<Option<Pid>> {
        let flags = (namespaces.bits() | libc::SIGCHLD) as libc::c_ulong;
        // SAFETY: with no stack given and no memory shared this is fork(2). No other thread can
        // hold a lock, so the child may go on to run any code.
        let pid = checked(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize)
        })?;
        Ok((pid != 0).then(|| Pid::from_raw(pid as i32)))
    }
}

/// Runs `body` in a new process, which must soon execute a program or end.
///
/// As with vfork(2), nothing is copied and this thread waits until it has.
pub fn spawn_in_place(mut body: &dyn Fn() -> i32) -> io::Result<Pid> {
    extern "C" fn enter(body: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to `body` in `spawn_in_place`, whose frame is waiting.
        exit_after(unsafe { *body.cast::<&dyn Fn() -> i32>() })
    }
    let mut stack = Box::<[u128]>::new_uninit_slice(1 << 16);
    let flags = libc::SIGCHLD | libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: the stack is aligned and outlives the child's use of it. The child has the memory in
    // place of this thread, which waits, so to the other threads it is just this one.
    let pid = unsafe {
        libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut body).cast())
    };
    checked(pid).map(Pid::from_raw)
}

/// Runs `body` in a copy of this process, which may have threads. It hangs if it needs a lock that
/// one of them held, other than the allocator's.
pub fn spawn_copy(body: &dyn Fn() -> i32) -> io::Result<Pid> {
    // SAFETY: the C library makes its allocator ready for the child, which never returns from here.
    match checked(unsafe { libc::fork() })? {
        0 => exit_after(body),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked process with the status from `body`, never returning into its parent's code.
pub fn exit_after(body: impl FnOnce() -> i32) -> ! {
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(125);
    // SAFETY: `_exit` takes a plain number and runs nothing on the way out.
    unsafe { libc::_exit(status) }
}

/// Gives `which` its default action.
pub fn reset_signal(which: Signal) -> io::Result<()> {
    // SAFETY: the default action involves no handler of ours.
    Ok(unsafe { signal(which, SigHandler::SigDfl) }.map(drop)?)
}

/// Whether `which` is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(which: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action given, this only fills in the present one.
    unsafe { libc::sigaction(which as i32, std::ptr::null(), &raw mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Marks every descriptor after the standard streams to be closed by `execve`.
pub fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed now, so no owner loses its descriptor.
    checked(unsafe {
        libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    })
    .map(drop)
}

/// Closes every descriptor after the standard streams, except these. Only for a forked child, which
/// never comes back to the owners of the others.
pub fn close_all_but(mut kept: Vec<RawFd>) -> io::Result<()> {
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().map(|fd| fd as u32).chain([u32::MAX]) {
        if first < end {
            // SAFETY: it takes plain numbers, and the child neither uses nor drops their owners.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0u32) })?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// Runs `work` in a thread that has an empty table of descriptors, so that it can open files however
/// many the others hold. It must use no descriptor that it has not opened.
pub fn with_own_descriptors(work: impl Fn() + Sync) {
    let apart = || {
        // SAFETY: with this flag only the thread's new copy of the table loses its descriptors.
        // If the call fails, the thread goes on with the shared one.
        unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
        work();
    };
    if std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, apart).is_err()) {
        work();
    }
}

/// It can be read only by setting it, so no other thread may be making a file.
pub fn umask() -> Mode {
    let mask = rustix::process::umask(Mode::empty());
    rustix::process::umask(mask);
    mask
}

/// Closes what this process was started with, beside the standard streams. Ours all close on exec.
pub fn close_inherited() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() else { continue };
        // SAFETY: both take a plain number. Nothing in this program owns an inherited descriptor.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
    Ok(())
}

/// Leaves a copy of `fd` to the next program, at `lowest` or the first free number above it.
pub fn duplicate_across_exec(fd: BorrowedFd, lowest: RawFd) -> io::Result<RawFd> {
    // SAFETY: F_DUPFD takes a free number, so it replaces no descriptor.
    checked(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD, lowest) })
}

/// Sends the signal with any `number` to a process or, for a negative `pid`, to a group.
pub fn kill(pid: i32, number: i32) -> io::Result<()> {
    // SAFETY: `kill` takes plain numbers.
    checked(unsafe { libc::kill(pid, number) }).map(drop)
}

/// Keeps the program from inheriting the signals that a supervisor blocks.
pub fn with_signals_unblocked(command: &mut std::process::Command) -> &mut std::process::Command {
    use std::os::unix::process::CommandExt as _;
    // SAFETY: setting the signal mask is async-signal-safe, and nothing is allocated.
    unsafe { command.pre_exec(|| Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)) }
}

/// Makes later threads use the first one's heap. Mapping another costs more than a brief thread saves.
pub fn share_heap() {
    // SAFETY: this only sets a number in the allocator, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Asks for short turns on the processor, which Linux 6.12 and later give sooner after a wake-up.
/// Children and threads that start later do not inherit that.
pub fn wake_promptly() -> io::Result<()> {
    // SAFETY: the structure is made of integers.
    let mut wishes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&wishes);
    // SAFETY: the kernel writes at most `size` bytes there.
    checked(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wishes, size, 0) })?;
    wishes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
    wishes.sched_runtime = 100_000;
    // SAFETY: the kernel only reads the structure, whose size it has just filled in.
    checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wishes, 0) }).map(drop)
}

/// The soft limit of the process `pid` on `resource`, unless it has none.
pub fn limit_of(pid: i32, resource: u32) -> io::Result<Option<u64>> {
    let mut limits = [0u64; 2];
    // SAFETY: with no new limits given, the kernel only fills in two numbers.
    checked(unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource, 0usize, &raw mut limits) })?;
    Ok(Some(limits[0]).filter(|limit| *limit != u64::MAX))
}
