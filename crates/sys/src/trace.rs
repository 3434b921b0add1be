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

/// Stops tracing a child that asked for it, and has stopped with `signal`. The SIGTRAP that `execve`
/// sends such a child is dropped.
pub fn release_child(child: i32, signal: i32) -> io::Result<()> {
    detach(child, if signal == libc::SIGTRAP { 0 } else { signal })
}

/// Waits until a thread that this one traces stops: its id, and its status as `waitid` gives it.
/// Fails if it has ended, and leaves that for its parent to find.
pub fn next_stop() -> io::Result<(i32, i32)> {
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
    let options = libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: the kernel fills in one `siginfo_t`.
    checked(unsafe { libc::waitid(libc::P_ALL, 0, &raw mut info, options) })?;
    if info.si_code != libc::CLD_TRAPPED {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    // SAFETY: after `waitid` these are the union's fields in use.
    Ok(unsafe { (info.si_pid(), info.si_status()) })
}

/// Where the general registers have a call's arguments.
const ARGUMENTS: [usize; 6] =
    if cfg!(target_arch = "x86_64") { [14, 13, 12, 7, 9, 8] } else { [0, 1, 2, 3, 4, 5] };

/// Sets the arguments of the call in which `thread` has stopped, before it is made or after it.
pub fn set_arguments(thread: i32, arguments: [u64; 6], is_before: bool) -> io::Result<()> {
    change_registers(thread, |registers| {
        for (index, argument) in ARGUMENTS.into_iter().zip(arguments) {
            // On aarch64 the result has taken the place of the first.
            if is_before || index != 0 {
                registers[index] = argument;
            }
        }
    })
}

/// Has `thread`, which is returning from a call, make it again with these `arguments`.
pub fn repeat_call(thread: i32, arguments: [u64; 6]) -> io::Result<()> {
    set_arguments(thread, arguments, true)?;
    change_registers(thread, |registers| {
        if cfg!(target_arch = "x86_64") {
            // The call's number from `orig_rax` to `rax`, and `rip` back by one instruction.
            (registers[10], registers[16]) = (registers[15], registers[16].wrapping_sub(2));
        } else {
            registers[32] = registers[32].wrapping_sub(4);
        }
    })
}

fn change_registers(thread: i32, change: impl FnOnce(&mut [u64; 34])) -> io::Result<()> {
    const GENERAL: usize = 1;
    let transfer = |request, registers: &mut [u64; 34], iov_len| {
        let mut span = libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len };
        // SAFETY: the kernel reads or writes no more of `registers` than the length that it is given.
        checked(unsafe { libc::ptrace(request, thread, GENERAL, &raw mut span) })
            .map(|_| span.iov_len)
    };
    let mut registers = [0; 34];
    let length = transfer(libc::PTRACE_GETREGSET, &mut registers, 34 * 8)?;
    change(&mut registers);
    transfer(libc::PTRACE_SETREGSET, &mut registers, length).map(drop)
}
