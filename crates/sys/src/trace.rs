//! The part of ptrace that `nix` lacks: real-time signals, group stops, and calls under musl.

use std::io;

use super::checked;

/// `struct ptrace_syscall_info`, with its union as plain numbers.
#[repr(C)]
#[derive(Default)]
struct Info {
    op: u8,
    reserved: [u8; 3],
    arch: u32,
    pointers: [u64; 2],
    number_or_result: u64,
    arguments: [u64; 6],
}

/// Where in a system call a thread has stopped.
pub enum Progress {
    Entered {
        arch: u32,
        number: u64,
        arguments: [u64; 6],
    },
    /// A failure is the negative errno.
    Returned(i64),
}

pub fn progress(thread: i32) -> io::Result<Progress> {
    const GET_SYSCALL_INFO: libc::c_long = 0x420e;
    let mut info = Info::default();
    // SAFETY: the kernel writes at most the size that it is given, and any bytes are a valid `Info`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            GET_SYSCALL_INFO,
            thread as usize,
            size_of::<Info>(),
            &raw mut info,
        )
    })?;
    let Info { op, arch, number_or_result, arguments, .. } = info;
    match op {
        1 => Ok(Progress::Entered { arch, number: number_or_result, arguments }),
        2 => Ok(Progress::Returned(number_or_result as i64)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Lets `thread` run to its next system call, delivering `signal` unless that is 0.
pub fn resume(thread: i32, signal: i32) -> io::Result<()> {
    // SAFETY: this request takes plain numbers.
    checked(unsafe { libc::ptrace(libc::PTRACE_SYSCALL, thread, 0usize, signal as usize) })
        .map(drop)
}

/// Leaves `thread` stopped for job control, as it would be without us.
pub fn leave_stopped(thread: i32) -> io::Result<()> {
    // SAFETY: this request takes plain numbers.
    checked(unsafe { libc::ptrace(libc::PTRACE_LISTEN, thread, 0usize, 0usize) }).map(drop)
}

/// Stops tracing `thread`, delivering `signal` unless that is 0.
pub fn detach(thread: i32, signal: i32) -> io::Result<()> {
    // SAFETY: this request takes plain numbers.
    checked(unsafe { libc::ptrace(libc::PTRACE_DETACH, thread, 0usize, signal as usize) }).map(drop)
}
