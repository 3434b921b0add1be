//! A thread that is held in a system call, and the way to its memory and descriptors.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use sandbox_sys::locked;
use sandbox_sys::procfs::{Status, field, link};
use sandbox_sys::socket::identify;

use crate::syscall::PathArgument;

/// Most paths are shorter.
const CHUNK: u64 = 256;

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
        argument.directory.map_or(libc::AT_FDCWD, |index| self.int(index))
    }

    /// An argument that the kernel takes as an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// A copy of the `length` bytes that an argument points to.
    pub fn bytes(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        self.read(self.arguments[index], length)
    }

    /// A copy of the C string that an argument points to.
    pub fn text(&self, index: usize) -> io::Result<OsString> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            // The page after the string's end may not exist.
            let address = self.arguments[index].wrapping_add(text.len() as u64);
            let mut part = self.read(address, CHUNK.min(4096 - address % 4096) as usize)?;
            let end = part.iter().position(|&byte| byte == 0);
            part.truncate(end.unwrap_or(part.len()));
            text = if text.is_empty() { part } else { [text, part].concat() };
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

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, from) =
            (vec![0; length], RemoteIoVec { base: address as usize, len: length });
        let thread = Pid::from_raw(self.thread);
        if process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &[from]) == Ok(length) {
            return Ok(bytes);
        }
        // An outer sandbox or a container may filter that call.
        let memory = File::open(format!("/proc/{}/mem", self.thread)).inspect_err(|error| {
            self.is_closed.set(error.kind() == io::ErrorKind::PermissionDenied);
        })?;
        memory.read_exact_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    pub fn status(&self) -> io::Result<Status> {
        // One thread often makes many files. The open file fails once its thread is gone.
        static LAST: Mutex<Option<(i32, File)>> = Mutex::new(None);
        let last = locked(&LAST).take().filter(|(thread, _)| *thread == self.thread);
        let (status, file) = match last.map(|(_, file)| (Status::read(&file), file)) {
            Some((Ok(status), file)) => (status, file),
            _ => {
                let file = File::open(format!("/proc/{}/status", self.thread))?;
                (Status::read(&file)?, file)
            }
        };
        *locked(&LAST) = Some((self.thread, file));
        Ok(status)
    }

    /// The link in /proc for the caller's descriptor `fd`, or for `AT_FDCWD`.
    pub fn link(&self, fd: RawFd) -> String {
        link(self.thread, fd)
    }

    /// A handle on what that link refers to.
    pub fn descriptor(&self, fd: RawFd) -> io::Result<OwnedFd> {
        let handle = fs::open(self.link(fd), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(handle.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })?)
    }

    /// The kernel's name for the kind of socket at `fd`, such as `TCP` or `UNIX-STREAM`.
    pub fn protocol(&self, fd: RawFd) -> io::Result<String> {
        Ok(identify(&self.descriptor(fd)?).ok_or(Errno::NOTSOCK)?.1)
    }

    /// One field of what /proc says about the caller's descriptor `fd`.
    pub fn descriptor_field(&self, fd: RawFd, name: &str) -> io::Result<Option<String>> {
        let text = std::fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", self.thread))?;
        Ok(field(&text, name).map(String::from))
    }

    pub fn descriptor_flags(&self, fd: RawFd) -> io::Result<OFlags> {
        let flags = self.descriptor_field(fd, "flags")?.ok_or(Errno::BADF)?;
        Ok(OFlags::from_bits_retain(u32::from_str_radix(&flags, 8).map_err(|_| Errno::BADF)?))
    }
}
