//! Leaves a slow last close to the kernel.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// When dropped, these go into the queue of a socket that holds itself. The kernel's garbage
/// collector then closes them, in a thread of its own.
pub struct ClosedLater(pub Vec<OwnedFd>);

impl ClosedLater {
    /// Enough for the directories of a run that left nothing.
    pub const MAX: usize = 25;

    fn queue(&mut self) -> io::Result<()> {
        let (sender, receiver) = UnixStream::pair()?;
        let descriptors: Vec<_> =
            self.0.iter().map(AsFd::as_fd).chain([receiver.as_fd()]).collect();
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(ClosedLater::MAX + 1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        // Ours must be closed before the socket is.
        self.0.clear();
        Ok(())
    }
}

impl Drop for ClosedLater {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // If this fails they are closed at once, which is only slower.
            let _ = self.queue();
        }
    }
}
