//! The calls for mounts, Landlock, seccomp and the loopback device that our crates lack.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use rustix::mount::MountAttrFlags;
use seccompiler::sock_filter;

use super::checked;

/// Sets `flags` on the mount at `mount`, and with `recursive` on all below it. Clears none.
pub fn restrict_mount(mount: BorrowedFd, flags: MountAttrFlags, recursive: bool) -> io::Result<()> {
    change_mount(mount, flags.bits().into(), 0, recursive)
}

/// The kernel refuses this for a mount that came from the host read-only.
pub fn lift_read_only(mount: BorrowedFd) -> io::Result<()> {
    change_mount(mount, 0, libc::MOUNT_ATTR_RDONLY, false)
}

fn change_mount(
    mount: BorrowedFd,
    attr_set: u64,
    attr_clr: u64,
    recursive: bool,
) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let size = mem::size_of_val(&attributes);
    // SAFETY: the path and the structure outlive the call, and the size is the structure's.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            at,
            &raw const attributes,
            size,
        )
    })
    .map(drop)
}

/// The Landlock ABI that the kernel reports.
pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map(|abi| abi as u32)
}

/// Installs a seccomp filter. With `listen`, returns the descriptor for its notifications.
pub fn install_filter(program: &[sock_filter], listen: bool) -> io::Result<Option<OwnedFd>> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    let flags = if listen {
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    } else {
        0
    };
    // SAFETY: both instruction types have the kernel's layout, and the kernel only reads them.
    let fd = checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: with the listener flag the result is a new descriptor that nobody else owns.
    Ok(listen.then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) }))
}

/// Brings up the loopback device of the network namespace that `socket` belongs to.
pub fn loopback_up(socket: BorrowedFd) -> io::Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request = libc::ifreq { ifr_name: name, ..unsafe { mem::zeroed() } };
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request takes an `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw mut request) })
        .map(drop)
}

/// A handle on the network namespace that `socket` belongs to.
pub fn network_of(socket: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument.
    let namespace = checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace) })
}
