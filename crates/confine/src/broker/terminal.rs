//! `TIOCGPTPEER`: the other end of a terminal that the command has made.

use std::io;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::Answer;
use super::call::Call;

pub fn open_peer(call: &Call) -> io::Result<Answer> {
    // Only a master has this field, and whoever holds the master owns the terminal.
    let index = || {
        call.descriptor_field(call.int(0), "tty-index")?
            .and_then(|index| index.parse::<u32>().ok())
            .ok_or(io::Error::from(Errno::NOTTY))
    };
    let asked = OFlags::from_bits_retain(call.int(2) as u32);
    let flags = asked & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let number = index()?;
    let fd = fs::open(format!("/dev/pts/{number}"), flags, Mode::empty())?;
    // While we hold this end the number cannot pass to a new terminal, so the second look is final.
    if index()? != number {
        return Err(Errno::NOTTY.into());
    }
    Ok(Answer::Descriptor { fd, close_on_exec: asked.contains(OFlags::CLOEXEC) })
}
