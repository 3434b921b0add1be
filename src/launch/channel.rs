//! Typed messages, with descriptors, between the supervisor, init and the child.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, Outcome};

const MAX_DESCRIPTORS: usize = 4;
/// Room for the longest path, at four characters a byte.
const MAX_MESSAGE: usize = 20 << 10;

/// From the supervisor to init.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start,
    Signal(i32),
    /// Continue the command, in the foreground of its terminal if asked.
    Continue {
        foreground: bool,
    },
    /// Put back the guards that the host has knocked off.
    Recheck,
    /// Hide a path that has appeared.
    Hide(OsString),
}

/// From the child to init, and from init to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// From init it carries the terminal's master and the RPC's listener, where they exist.
    Ready,
    /// Carries the descriptor on which the filter asks the broker.
    Filtered,
    Failed(Error),
    /// `execve` failed with this error number.
    CannotExecute(i32),
    Stopped(i32),
    /// A guard was put on this path during the run.
    Guarded(OsString),
    Ended(Outcome),
}

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.transmit(message, descriptors, SendFlags::empty())
    }

    /// Like [`Self::send`], but fails if the other side has fallen behind.
    pub fn offer(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.transmit(message, descriptors, SendFlags::DONTWAIT)
    }

    fn transmit(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd],
        flags: SendFlags,
    ) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !extra.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        retry_on_intr(|| {
            sendmsg(self, &[IoSlice::new(&bytes)], &mut extra, flags | SendFlags::NOSIGNAL)
        })?;
        Ok(())
    }

    /// The next message, or `None` when the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        // Sized by a peek, since each fresh page of a large buffer costs a fault.
        let peek = || rustix::net::recv(self, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        let size = match retry_on_intr(peek) {
            // A peer that ends with our messages unread resets the channel, ahead of its last words.
            Err(Errno::CONNRESET) => retry_on_intr(peek),
            other => other,
        }?
        .1;
        if size == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; size.min(MAX_MESSAGE)];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        while let Err(error) =
            recvmsg(self, &mut [IoSliceMut::new(&mut bytes)], &mut extra, RecvFlags::CMSG_CLOEXEC)
        {
            if !matches!(error, Errno::INTR | Errno::CONNRESET) {
                return Err(error.into());
            }
        }
        let mut descriptors = Vec::new();
        for message in extra.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
