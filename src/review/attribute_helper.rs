//! Gives applied files their group, mode and extended attributes from outside the user namespace.
//!
//! Inside it every other user and group is unmapped, so an ACL or a shared group can be neither
//! read nor set. The helper opens nothing: it works on the descriptors that it is sent.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use sandbox_confine::Channel;
use sandbox_sys::process::{OnlyThread, exit_after};

use crate::workspace::attributes::Attributes;

pub struct AttributeHelper {
    /// Takes a mode with the files, and answers with the outcome.
    channel: Channel<u32, Result<(), String>>,
    process: Pid,
}

/// What decides the attributes of one entry.
pub(super) struct Sources<'a> {
    pub mode: u32,
    pub in_overlay: &'a File,
    /// The nearest real directory above it.
    pub parent: File,
    pub replaced: Option<File>,
}

impl AttributeHelper {
    /// Call before a namespace is entered or a review is locked. The process must have one thread.
    pub fn start() -> io::Result<Self> {
        let (channel, helper_end) = Channel::pair()?;
        let Some(process) = OnlyThread::check()?.fork(CloneFlags::empty())? else {
            drop(channel);
            exit_after(|| i32::from(serve(&helper_end).is_err()))
        };
        Ok(Self { channel, process })
    }

    pub(super) fn give(&self, sources: &Sources, staged: &File) -> io::Result<()> {
        let mut files = vec![staged.as_fd(), sources.in_overlay.as_fd(), sources.parent.as_fd()];
        files.extend(sources.replaced.as_ref().map(File::as_fd));
        self.channel.send(&sources.mode, &files)?;
        match self.channel.receive()? {
            Some((outcome, _)) => outcome.map_err(io::Error::other),
            None => Err(io::Error::other("the process that sets its attributes has ended")),
        }
    }
}

impl Drop for AttributeHelper {
    fn drop(&mut self) {
        let _ = kill(self.process, Signal::SIGKILL);
        let _ = waitpid(self.process, None);
    }
}

fn serve(channel: &Channel<Result<(), String>, u32>) -> io::Result<()> {
    // A Ctrl-C that is meant for the reviewed command must not end this.
    rustix::process::setpgid(None, None)?;
    while let Some((mode, descriptors)) = channel.receive()? {
        channel.send(&give(mode, descriptors).map_err(|error| error.to_string()), &[])?;
    }
    Ok(())
}

fn give(mode: u32, descriptors: Vec<OwnedFd>) -> io::Result<()> {
    let files: Vec<_> = descriptors.into_iter().map(File::from).collect();
    let [staged, in_overlay, parent, replaced @ ..] = &files[..] else {
        return Err(io::Error::other("too many files are open"));
    };
    let mut attributes = Attributes::for_review(in_overlay, parent, replaced.first())?;
    attributes.mode = mode;
    attributes.give_to(staged)
}
