//! A thread that is held in a system call, and the way to its memory and descriptors.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use sandbox_sys::handle::by_handle;

use crate::syscall::PathArgument;

const PAGE: usize = 4096;

pub struct Caller {
    pub thread: i32,
    pub arguments: [u64; 6],
    /// Set once the kernel has refused us its memory.
    pub is_closed: Cell<bool>,
}

impl Caller {
    pub fn new(thread: i32, arguments: [u64; 6]) -> Self {
        Self { thread, arguments, is_closed: Cell::new(false) }
    }

    /// The descriptor at which the relative path in `argument` starts.
    pub fn start_of(&self, argument: PathArgument) -> RawFd {
        match argument.directory {
            Some(index) => self.int(index),
            None => libc::AT_FDCWD,
        }
    }

    /// An argument that the kernel takes as an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// A copy of the `length` bytes that an argument points to.
    pub fn bytes(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        self.read(self.arguments[index] as usize, length)
    }

    /// A copy of the C string that an argument points to.
    pub fn text(&self, index: usize) -> io::Result<OsString> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            // The page after the string's end may not exist.
            let address = (self.arguments[index] as usize).wrapping_add(text.len());
            let part = self.read(address, PAGE - address % PAGE)?;
            let end = part.iter().position(|&byte| byte == 0);
            text.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG.into())
    }

    /// A copy of the socket address of `bind` or `connect`: its family, and what follows that.
    pub fn socket_address(&self) -> io::Result<(i32, Vec<u8>)> {
        let length = usize::try_from(self.int(2))
            .ok()
            .filter(|length| (2..=128).contains(length))
            .ok_or(Errno::INVAL)?;
        let mut family = self.bytes(1, length)?;
        let rest = family.split_off(2);
        Ok((u16::from_ne_bytes([family[0], family[1]]).into(), rest))
    }

    /// Through /proc, since an outer sandbox or a container may filter `process_vm_readv`.
    fn read(&self, address: usize, length: usize) -> io::Result<Vec<u8>> {
        let memory = File::open(format!("/proc/{}/mem", self.thread)).inspect_err(|error| {
            self.is_closed.set(error.kind() == io::ErrorKind::PermissionDenied);
        })?;
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, address as u64).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    /// Copies `bytes` to where an argument points, once `confirm` finds the caller still waiting.
    pub fn write(
        &self,
        index: usize,
        bytes: &[u8],
        confirm: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        // The file stays that of one process, whoever has the id later.
        let memory = File::options().write(true).open(format!("/proc/{}/mem", self.thread));
        confirm()?;
        match memory {
            // The /proc of `full`, where an id can pass only to another process of the sandbox.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                let to = RemoteIoVec { base: self.arguments[index] as usize, len: bytes.len() };
                let count =
                    process_vm_writev(Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &[to])?;
                if count == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
            }
            memory => memory?.write_all_at(bytes, self.arguments[index]),
        }
    }

    /// The link in /proc for the caller's descriptor `fd`, or for `AT_FDCWD`.
    pub fn link(&self, fd: RawFd) -> String {
        let name = if fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") };
        format!("/proc/{}/{name}", self.thread)
    }

    /// A handle on what that link refers to.
    pub fn descriptor(&self, fd: RawFd) -> io::Result<OwnedFd> {
        let handle = fs::open(self.link(fd), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(handle.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })?)
    }

    /// A handle on `path` as the caller would find it from its descriptor `from`.
    pub fn locate(&self, mut from: RawFd, mut path: &Path, follow: bool) -> io::Result<OwnedFd> {
        // Left to the kernel, these would name our own descriptors.
        let own = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]
            .iter()
            .find_map(|prefix| path.strip_prefix(prefix).ok());
        if let Some(mut rest) = own.map(Path::components) {
            from = rest
                .next()
                .and_then(|number| number.as_os_str().to_str()?.parse().ok())
                .ok_or(Errno::NOENT)?;
            path = rest.as_path();
            if path.as_os_str().is_empty() {
                return self.descriptor(from);
            }
        }
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !follow);
        let base = self.descriptor(if path.is_absolute() { libc::AT_FDCWD } else { from })?;
        Ok(fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?)
    }

    /// The kernel's name for the kind of socket at `fd`, such as `TCP` or `UNIX-STREAM`.
    pub fn protocol(&self, fd: RawFd) -> io::Result<String> {
        let mut name = [0; 32];
        let length =
            fs::getxattr(by_handle(&self.descriptor(fd)?), "system.sockprotoname", &mut name)
                .map_err(|_| Errno::NOTSOCK)?;
        Ok(String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').into())
    }

    /// One field of what /proc says about the caller's descriptor `fd`.
    pub fn descriptor_field(&self, fd: RawFd, name: &str) -> io::Result<Option<String>> {
        let text = std::fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", self.thread))?;
        Ok(text
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into())))
    }

    pub fn descriptor_flags(&self, fd: RawFd) -> io::Result<OFlags> {
        let flags = self
            .descriptor_field(fd, "flags")?
            .and_then(|flags| u32::from_str_radix(&flags, 8).ok());
        Ok(OFlags::from_bits_retain(flags.ok_or(Errno::BADF)?))
    }
}
