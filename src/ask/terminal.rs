//! The question on a terminal.

use std::fs::File;
use std::io::{self, IsTerminal as _, Read as _, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd};

use anstyle::{AnsiColor, Style};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, SpecialCodeIndex, tcflush,
    tcgetattr, tcsetattr,
};

use super::{excerpt, shorten, wait};
use crate::workspace::{Answer, Request};

const INTERRUPT: u8 = 3;

/// This process's terminal, if it has one.
pub fn open() -> Option<File> {
    let tty = match File::options().read(true).write(true).open("/dev/tty") {
        Ok(tty) => tty,
        Err(_) => File::from(io::stdin().as_fd().try_clone_to_owned().ok()?),
    };
    if tty.is_terminal() { Some(tty) } else { None }
}

/// Shows `request` and reads one line. Anything but a plain yes is a no.
pub fn ask(tty: &File, request: &Request, withdrawn: Option<BorrowedFd>) -> Answer {
    let Ok(saved) = tcgetattr(tty) else { return Answer::Nobody };
    let mut modes = saved.clone();
    modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE;
    modes.local_modes |= LocalModes::ECHOCTL;
    modes.input_modes |= InputModes::ICRNL;
    modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
    // Ctrl-C ends the line, and so says no.
    modes.local_modes -= LocalModes::ISIG;
    modes.special_codes[SpecialCodeIndex::VEOL] = INTERRUPT;
    let answer = match tcsetattr(tty, OptionalActions::Now, &modes) {
        Ok(()) => converse(tty, request, withdrawn),
        Err(error) => Err(error.into()),
    };
    if answer.is_err() {
        let _ = show(tty, "\n");
    }
    let _ = tcsetattr(tty, OptionalActions::Now, &saved);
    answer.unwrap_or(Answer::Nobody)
}

fn converse(
    mut tty: &File,
    request: &Request,
    withdrawn: Option<BorrowedFd>,
) -> io::Result<Answer> {
    // A padded name must not push the start of the question off the screen.
    let (summary, fits) = shorten(&request.summary, 300);
    let (mut diff, has_all) = excerpt(&request.diff, 200, 400);
    let mut is_whole = fits && has_all;
    loop {
        show(tty, &diff.lines().map(colour).collect::<String>())?;
        // What was typed before the question was visible is not an answer to it.
        tcflush(tty, QueueSelector::IFlush)?;
        let question = paint(Style::new().bold(), &format!("sandbox: {summary}?"));
        let more = if is_whole { "" } else { "This is cut short; v shows all of it.\n" };
        let operation = request.operation;
        show(tty, &format!("{more}{question}\n[y]es, [N]o, [a]lways {operation} in this run: "))?;
        wait(tty.as_fd(), withdrawn)?;
        let mut line = [0; 4096];
        let length = tty.read(&mut line)?;
        let Some(line) = line[..length].strip_suffix(b"\n") else {
            show(tty, "\n")?;
            return Ok(Answer::No);
        };
        match without_reports(line).trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Answer::Yes),
            "a" | "always" => return Ok(Answer::Always),
            "v" if !is_whole => {
                diff = format!("{}{}\n", request.diff, request.summary);
                is_whole = true;
            }
            _ => return Ok(Answer::No),
        }
    }
}

/// Drops the control sequences by which a terminal reports focus, the mouse or its own state.
fn without_reports(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let mut parts = line.split("\x1b[");
    let mut typed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        // A sequence ends with its first character in this range.
        if let Some((_, rest)) = part.split_once(|c| ('@'..='~').contains(&c)) {
            typed += rest;
        }
    }
    typed
}

/// Writes all of `text`. It polls, since the relay may have made the terminal non-blocking.
fn show(mut tty: &File, text: &str) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(tty, PollFlags::OUT)], None))?;
        match tty.write(rest) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => rest = &rest[written?..],
        }
    }
    Ok(())
}

/// One line of a diff, whose control characters are escaped already, in its colour.
pub fn colour(line: &str) -> String {
    let style = match line.as_bytes().first() {
        Some(b'+') => AnsiColor::Green.on_default(),
        Some(b'-') => AnsiColor::Red.on_default(),
        Some(b'@') => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    };
    paint(style, line) + "\n"
}

fn paint(style: Style, text: &str) -> String {
    let is_plain = std::env::var_os("TERM").is_some_and(|name| name == "dumb")
        || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_plain { text.into() } else { format!("{style}{text}{style:#}") }
}
