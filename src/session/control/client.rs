//! One client of the control socket. Nothing here waits for it.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::PollFlags;
use sandbox_confine::{Error, Program};

use crate::control::connection::{Connection, line};
use crate::control::protocol::Reply;

pub struct Client {
    pub connection: Connection,
    pub role: Role,
    output: VecDeque<(Vec<u8>, Option<OwnedFd>)>,
}

/// What its first request has made of it.
pub enum Role {
    New,
    /// Its command's pipes are made: the command's ends, and those that it is opening.
    Opening(Program, [OwnedFd; 3], [OwnedFd; 3]),
    Running {
        words: Vec<OsString>,
        /// Whether `sandbox lead` is the process that init knows.
        is_led: bool,
    },
    Reading {
        next: u64,
        follows: bool,
        has_caught_up: bool,
    },
    Answering {
        told: BTreeSet<u64>,
    },
    /// It waits for the sandbox's end, which closes the connection.
    Stopping,
    /// The connection ends once it has had its last reply.
    Served,
}

impl Client {
    pub fn new(connection: Connection) -> Self {
        Self { connection, role: Role::New, output: VecDeque::new() }
    }

    /// One that does not read is not heard either, so its replies cannot pile up.
    pub fn interest(&self) -> PollFlags {
        if self.has_unsent() { PollFlags::OUT } else { PollFlags::IN }
    }

    pub fn has_unsent(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn tell(&mut self, reply: &Reply) {
        self.tell_with(reply, None);
    }

    pub fn tell_with(&mut self, reply: &Reply, descriptor: Option<OwnedFd>) {
        // Every reply can be written as JSON.
        self.output.extend(line(reply).map(|line| (line, descriptor)));
    }

    /// Its last reply.
    pub fn finish(&mut self, result: Result<Reply, Error>) {
        self.tell(&result.unwrap_or_else(|error| refusal(&error)));
        self.role = Role::Served;
    }

    /// Sends as much as there is room for.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some((bytes, descriptor)) = self.output.front_mut() {
            match self.connection.write(bytes, descriptor.as_ref().map(AsFd::as_fd).as_slice()) {
                Ok(count) if count == bytes.len() => drop(self.output.pop_front()),
                Ok(count) => drop((bytes.drain(..count), descriptor.take())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub fn refusal(error: &Error) -> Reply {
    Reply::Error { message: error.to_string(), status: error.status }
}
