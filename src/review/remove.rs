//! Removes a directory tree, however deep or closed a command left it.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::tree::Tree;

/// Deeper directories are moved to the top first, to bound the open descriptors.
const MAX_DEPTH: usize = 32;
/// Enough for the directories of an empty review.
const MAX_DEFERRED: usize = 24;

impl Tree {
    /// Removes the directory `name`, if it exists.
    pub fn remove_all(&self, name: &OsStr) -> io::Result<()> {
        let top = match self.subtree(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            top => top?,
        };
        let mut removed = Vec::new();
        while !empty(&top, &top, 0, &mut removed)? {}
        fs::unlinkat(self, name, AtFlags::REMOVEDIR)?;
        removed.push(top.into());
        let _ = close_later(removed);
        Ok(())
    }
}

/// Returns false if directories were moved up into `top`.
fn empty(
    directory: &Tree,
    top: &Tree,
    depth: usize,
    removed: &mut Vec<OwnedFd>,
) -> io::Result<bool> {
    let mut is_done = true;
    for name in directory.names()? {
        match fs::unlinkat(directory, &name, AtFlags::empty()) {
            Ok(()) => continue,
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error.into()),
        }
        let below = directory.subtree(&name).or_else(|_| {
            fs::chmodat(directory, &name, Mode::RWXU, AtFlags::empty())?;
            directory.subtree(&name)
        })?;
        let stat = fs::fstat(&below)?;
        if !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
            fs::fchmod(&below, Mode::RWXU)?;
        }
        if depth < MAX_DEPTH {
            is_done &= empty(&below, top, depth + 1, removed)?;
            fs::unlinkat(directory, &name, AtFlags::REMOVEDIR)?;
            removed.extend((removed.len() < MAX_DEFERRED).then(|| below.into()));
        } else {
            fs::renameat(directory, &name, top, format!("deep-{}", stat.st_ino))?;
            is_done = false;
        }
    }
    Ok(is_done)
}

/// Leaves the last close of `removed` directories to the kernel.
///
/// That close frees their blocks, which on a disk mounted with `discard` can take longer than a whole
/// run. Descriptors queued in a socket that holds itself are closed by the kernel's garbage collector.
fn close_later(removed: Vec<OwnedFd>) -> io::Result<()> {
    let (sender, receiver) = UnixStream::pair()?;
    let descriptors: Vec<_> = removed.iter().map(AsFd::as_fd).chain([receiver.as_fd()]).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DEFERRED + 2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    // Ours must be closed before the socket is.
    drop(removed);
    Ok(())
}
