//! Typed messages, with descriptors, between two of our processes.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_DESCRIPTORS: usize = 7;
/// The kernel bounds a packet. A longer message is [`IN_FILE`]: in memory, by the last descriptor.
const MAX_PACKET: usize = 64 << 10;
const IN_FILE: &[u8] = b"+";

/// One end, which sends `S` and receives `R`.
pub struct Channel<S, R>(OwnedFd, PhantomData<fn(S) -> R>);

impl<S: Serialize, R: DeserializeOwned> Channel<S, R> {
    pub fn pair() -> io::Result<(Self, Channel<R, S>)> {
        let (a, b) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a, PhantomData), Channel(b, PhantomData)))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.try_clone()?, PhantomData))
    }

    pub fn send(&self, message: &S, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.transmit(message, descriptors, SendFlags::empty())
    }

    /// Like [`Self::send`], but fails if the other side has fallen behind.
    pub fn try_send(&self, message: &S, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.transmit(message, descriptors, SendFlags::DONTWAIT)
    }

    fn transmit(
        &self,
        message: &S,
        descriptors: &[BorrowedFd],
        flags: SendFlags,
    ) -> io::Result<()> {
        let file;
        let (mut bytes, mut descriptors) = (serde_json::to_vec(message)?, descriptors.to_vec());
        if bytes.len() > MAX_PACKET {
            file = File::from(memfd_create("message", MemfdFlags::CLOEXEC)?);
            file.write_all_at(&std::mem::replace(&mut bytes, IN_FILE.into()), 0)?;
            descriptors.push(file.as_fd());
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !extra.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        // With `EOR` the filter never asks the broker, which may be waiting for this very message.
        let flags = flags | SendFlags::NOSIGNAL | SendFlags::EOR;
        retry_on_intr(|| sendmsg(self, &[IoSlice::new(&bytes)], &mut extra, flags))?;
        Ok(())
    }

    /// The next message, or `None` when the other side is gone.
    pub fn receive(&self) -> io::Result<Option<(R, Vec<OwnedFd>)>> {
        // Sized by a peek, since each fresh page of a large buffer costs a fault.
        let peek = || rustix::net::recv(self, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        let (_, size) = match retry_on_intr(peek) {
            // A peer that ends with our messages unread resets the channel, ahead of its last words.
            Err(Errno::CONNRESET) => retry_on_intr(peek),
            other => other,
        }?;
        if size == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; size];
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
        if bytes == IN_FILE {
            bytes.clear();
            File::from(descriptors.pop().ok_or(Errno::MFILE)?).read_to_end(&mut bytes)?;
        }
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }
}

impl<S, R> AsFd for Channel<S, R> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
