//! One end of a connection to a control socket.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Entry, MAX_LINE, Reply, Request};

const MAX_DESCRIPTORS: usize = 3;
const TOO_LARGE: &str = "the request is larger than the limit of 8 MiB";

/// Lines of JSON, with descriptors, over a socket that may or may not block.
pub struct Connection {
    socket: UnixStream,
    input: Vec<u8>,
    /// How much of `input` is known to hold no line's end.
    searched: usize,
    /// Those that have come and have not been taken.
    pub descriptors: Vec<OwnedFd>,
}

/// A refusal by the supervisor, or a command that could not start.
#[derive(Debug)]
pub struct Refusal {
    /// The cause, and the fix.
    pub message: String,
    /// What `sandbox enter` would exit with: 125, or 126 or 127 if the program could not be run.
    pub status: u8,
}

impl Entry {
    /// The kernel lets no sandboxed process open a descriptor of a process outside.
    pub fn socket(&self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.control)
    }
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, input: Vec::new(), searched: 0, descriptors: Vec::new() }
    }

    /// Connects to `socket`, and sends the first request.
    pub fn open(socket: &str, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<Self> {
        let connection = Self::new(UnixStream::connect(socket).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => "it has ended".into(),
                _ => format!("{error}; only its user and group can, from outside any sandbox"),
            };
            io::Error::new(error.kind(), format!("cannot reach the sandbox: {cause}"))
        })?);
        connection.send(request, descriptors)?;
        Ok(connection)
    }

    pub fn send(&self, request: &Request, mut descriptors: &[BorrowedFd]) -> io::Result<()> {
        let line = line(request)?;
        if line.len() > MAX_LINE {
            return Err(io::Error::other(TOO_LARGE));
        }
        let mut rest = &line[..];
        while !rest.is_empty() {
            rest = &rest[self.write(rest, std::mem::take(&mut descriptors))?..];
        }
        Ok(())
    }

    /// Waits for the next reply. An error that the supervisor sends is a [`Refusal`].
    pub fn reply(&mut self) -> io::Result<Reply> {
        loop {
            match self.take()? {
                Some(Reply::Error { message, status }) => {
                    return Err(io::Error::other(Refusal { message, status }));
                }
                Some(reply) => return Ok(reply),
                None if self.read()? => {}
                None => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the sandbox has ended"));
                }
            }
        }
    }

    /// Whether a whole message has been read and not taken.
    pub fn has_message(&self) -> bool {
        self.input[self.searched..].contains(&b'\n')
    }

    /// Takes the next message among what has been read.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(end) = self.input[self.searched..].iter().position(|&byte| byte == b'\n') else {
            self.searched = self.input.len();
            return Ok(None);
        };
        let line = Vec::from_iter(self.input.drain(..=std::mem::take(&mut self.searched) + end));
        Ok(Some(serde_json::from_slice(&line)?))
    }

    /// Reads once, and says whether the other end is still there.
    pub fn read(&mut self) -> io::Result<bool> {
        let mut bytes = [0; 16 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut bytes)];
            recvmsg(&self.socket, buffers, &mut extra, RecvFlags::CMSG_CLOEXEC)
        });
        let count = match received {
            Err(Errno::CONNRESET) => 0,
            other => other?.bytes,
        };
        for message in extra.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                self.descriptors.extend(rights);
            }
        }
        self.input.extend(&bytes[..count]);
        if self.searched > MAX_LINE || self.descriptors.len() > MAX_DESCRIPTORS {
            return Err(io::Error::new(ErrorKind::InvalidData, TOO_LARGE));
        }
        Ok(count > 0)
    }

    /// Writes once, and returns how much was taken.
    pub fn write(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !extra.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let send =
            || sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut extra, SendFlags::NOSIGNAL);
        Ok(retry_on_intr(send)?)
    }
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn out_of_turn() -> io::Error {
    io::Error::other("the sandbox spoke out of turn; it may be of another release")
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
