//! `sandbox enter`

mod streams;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::stdio::{stderr, stdin, stdout};
use sandbox_confine::{FAILED, Poll};
use sandbox_guard::os_text::OsText;
use sandbox_policy::units::parse_duration;

use self::streams::Streams;
use super::flags::variable;
use super::live::Named;
use crate::control::connection::{Connection, Refusal, out_of_turn};
use crate::control::protocol::{Entry, Reply, Request, Run};
use crate::session::signals::{Signals, yield_to};
use crate::session::terminal::{Console, is_interactive};
use crate::text::{plain_path, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sandbox: Named,
    /// End the command after this long, such as 30s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// The program to run, and its arguments [default: your shell]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

enum Source {
    Sandbox,
    Signal,
    Relay,
}

pub fn main(args: &Args) -> ExitCode {
    ExitCode::from(enter(args).unwrap_or_else(|error| {
        say(&error);
        error.downcast::<Refusal>().map_or(FAILED, |refusal| refusal.status)
    }))
}

fn enter(args: &Args) -> io::Result<u8> {
    let entry = args.sandbox.find()?;
    let ours = [stdin(), stdout(), stderr()];
    let (is_interactive, signals) =
        (is_interactive(&ours), Signals::block().map_err(io::Error::other)?);
    let (mut streams, theirs) = Streams::prepare(is_interactive)?;
    let request = Request::Run(Run { terminal: Some(is_interactive), ..describe(args, &entry) });
    let mut connection =
        Connection::open(&entry.socket(), &request, &theirs.each_ref().map(AsFd::as_fd))?;
    drop(theirs);

    let (mut console, mut _slave) = (Console::default(), None);
    let status = loop {
        let mut ready = vec![Source::Sandbox];
        if !connection.has_message() {
            let mut poll = Poll::default();
            poll.readable(Some(&connection), Source::Sandbox);
            poll.readable(Some(&signals.queue), Source::Signal);
            for (fd, flags) in console.sources().into_iter().chain(streams.sources()) {
                poll.add(Some(fd), flags, Source::Relay);
            }
            ready = poll.wait(console.deadline().into_iter().chain(streams.deadline()).min())?;
        }
        match ready.first() {
            Some(Source::Sandbox) => match connection.reply() {
                Ok(Reply::Started) => {
                    if let Some(master) = connection.descriptors.pop() {
                        _slave = keep_open(&master);
                        console = Console::relay(is_interactive, master, &ours)?;
                    }
                }
                Ok(Reply::Ended(ending)) => break Ok(ending.status),
                Ok(_) => break Err(out_of_turn()),
                Err(error) => break Err(error),
            },
            Some(Source::Signal) => match signals.next().map_err(io::Error::other)? {
                Some(libc::SIGWINCH) => console.resize(),
                Some(libc::SIGCONT) => drop(console.resume(false)),
                Some(libc::SIGTSTP) => suspend(&connection, &console),
                None => {}
                Some(number) => signal(&connection, number),
            },
            Some(Source::Relay) | None => {
                streams.pump();
                if !console.pump() {
                    signal(&connection, libc::SIGHUP);
                }
            }
        }
    };
    console.finish();
    drop((connection, signals));
    streams.finish()?;
    status
}

/// The command has a session of its own, where only SIGSTOP stops it.
fn suspend(connection: &Connection, console: &Console) {
    signal(connection, libc::SIGSTOP);
    console.suspend();
    let _ = raise(Signal::SIGTSTP);
    yield_to(Signal::SIGTSTP);
    console.resume(false);
    signal(connection, libc::SIGCONT);
}

/// The command starts where we are, if that is in the workspace.
fn describe(args: &Args, entry: &Entry) -> Run {
    let here = std::env::current_dir().ok();
    let here = here.filter(|here| PathBuf::from(plain_path(here)).starts_with(&entry.workspace));
    let mut run = Run {
        umask: Some(sandbox_sys::process::umask().bits()),
        command: args.command.iter().map(OsText::new).collect(),
        cwd: here.map(OsText::new),
        timeout: args.timeout.map(|timeout| timeout.as_secs_f64()),
        ..Run::default()
    };
    let terminals = ["TERM", "COLORTERM"].map(OsString::from);
    for (name, value) in terminals.iter().chain(&args.env).map(|word| variable(word)) {
        if let Some(value) = value.or_else(|| std::env::var_os(&name)) {
            run.env.insert(name, OsText::new(value));
        }
    }
    run
}

/// Without an open slave, the master would be ready at every turn.
fn keep_open(master: &OwnedFd) -> Option<OwnedFd> {
    ioctl_tiocgptpeer(master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).ok()
}

fn signal(connection: &Connection, number: i32) {
    // If the command has ended, the next reply says so.
    let _ = connection.send(&Request::Signal { number }, &[]);
}
