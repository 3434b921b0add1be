//! `sandbox lead`, which runs inside: the session leader of a further command on a terminal.
//!
//! When a leader ends, the kernel hangs up its terminal's foreground group. Were that the command's,
//! the server in `sh -c 'server &'` would end with it.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode};

use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgid, getpgrp, setpgid, tcsetpgrp};
use rustix::process::{WaitOptions, wait as wait_for_child};
use rustix::stdio::{stderr, stdin, stdout};
use sandbox_sys::process::{OnlyThread, exit_after, kill};
use sandbox_sys::trace::release_child;

use super::cannot_run;

#[derive(clap::Args)]
pub struct Args {
    program: OsString,
    arguments: Vec<OsString>,
}

pub fn main(Args { program, arguments }: Args) -> ExitCode {
    let started = Command::new(&program).args(arguments).spawn();
    match started.and_then(|command| wait(Pid::from_raw(command.id() as i32))) {
        Ok(status) => {
            // The command has ended well all the same.
            let _ = give_terminal_away();
            status.into()
        }
        Err(error) => cannot_run(&program, &error),
    }
}

fn wait(command: Pid) -> io::Result<u8> {
    SigSet::all().thread_block()?;
    let queue = SignalFd::new(&SigSet::all())?;
    loop {
        if let Some((_, status)) = wait_for_child(WaitOptions::NOHANG)? {
            match (status.exit_status(), status.terminating_signal(), status.stopping_signal()) {
                (Some(code), ..) => return Ok(code as u8),
                (_, Some(number), _) => return Ok(128 + number as u8),
                // It has asked its parent to trace it.
                (.., number) => release_child(command.as_raw(), number.unwrap_or(0))?,
            }
        }
        // Signals are sent to our whole group, which a shell leaves.
        if let Some(signal) = queue.read_signal()?.map(|it| it.ssi_signo as i32)
            && signal != libc::SIGCHLD
            && getpgid(Some(command)) != Ok(getpgrp())
        {
            // It may have ended just now.
            let _ = kill(command.as_raw(), signal);
        }
    }
}

/// To a group whose only process has ended.
fn give_terminal_away() -> io::Result<()> {
    let Some(heir) = OnlyThread::check()?.fork(CloneFlags::empty())? else { exit_after(|| 0) };
    setpgid(heir, heir)?;
    let terminal = [stdin(), stdout(), stderr()].into_iter().find(|it| rustix::termios::isatty(it));
    Ok(tcsetpgrp(terminal.ok_or(ErrorKind::NotFound)?, heir)?)
}
