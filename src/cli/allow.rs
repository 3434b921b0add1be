//! `sandbox allow`

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use rustix::termios::{QueueSelector, tcflush};
use sandbox_confine::Poll;
use sandbox_guard::os_text::OsText;
use sandbox_policy::from_shell;
use sandbox_policy::network::publish::Publish;
use sandbox_policy::network::rules::HostRule;

use super::live::Named;
use super::subdirectory::read_line;
use crate::control::connection::{Connection, out_of_turn};
use crate::control::protocol::{Answer, Grants, Reply, Request};
use crate::text::{plain, say};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("grants").multiple(true))]
pub struct Args {
    #[command(flatten)]
    sandbox: Named,
    /// Allow connections to HOST (ports 80 and 443 unless one is given)
    #[arg(long, group = "grants", value_name = "HOST[:PORT]")]
    host: Vec<HostRule>,
    /// Allow reading and executing PATH
    #[arg(long, group = "grants", value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Allow changing PATH
    #[arg(long, group = "grants", value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Offer the sandbox's PORT on the host's loopback; HOST_PORT 0 is any free one
    #[arg(long, group = "grants", value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Publish>,
    /// Also add it to the policy, for later runs
    #[arg(long, requires = "grants")]
    save: bool,
    /// With no grant: after the waiting questions, stay for new ones
    #[arg(short, long, conflicts_with = "grants")]
    follow: bool,
    /// The control socket, for a popup that has another environment.
    #[arg(long, hide = true, conflicts_with = "grants")]
    popup: Option<String>,
}

pub fn main(args: &Args) -> io::Result<()> {
    let (socket, name) = match (&args.popup, &args.sandbox.name) {
        (Some(socket), Some(name)) => (socket.clone(), name.clone()),
        _ => args.sandbox.find().map(|entry| (entry.socket(), entry.name))?,
    };
    if args.host.len() + args.read.len() + args.write.len() + args.publish.len() == 0 {
        return answer(args, Connection::open(&socket, &Request::Questions, &[])?, &name);
    }
    let paths =
        |paths: &[PathBuf]| paths.iter().map(|path| OsText::new(from_shell(path))).collect();
    let grants = Grants {
        hosts: args.host.iter().map(HostRule::to_string).collect(),
        read: paths(&args.read),
        write: paths(&args.write),
        publish: args.publish.iter().map(Publish::to_string).collect(),
        save: args.save,
    };
    let reply = Connection::open(&socket, &Request::Allow(grants), &[])?.reply()?;
    let Reply::Granted { published, saved, warnings } = reply else { return Err(out_of_turn()) };
    warnings.iter().for_each(say);
    saved.iter().for_each(|file| say(format_args!("saved in {file}")));
    for it in published {
        writeln!(io::stdout(), "port {} is at localhost:{}", it.port, it.host_port)?;
    }
    Ok(())
}

/// Asks the waiting questions. If there are none, a user on a terminal waits for one.
fn answer(args: &Args, mut connection: Connection, name: &str) -> io::Result<()> {
    let mut waiting = VecDeque::new();
    while hear(&mut connection, &mut waiting)? {}
    let mut stays =
        args.follow || (waiting.is_empty() && args.popup.is_none() && io::stdin().is_terminal());
    if waiting.is_empty() {
        say(if stays { "no question yet; waiting for one" } else { "no question is waiting" });
    }
    let mut shown = None;
    while stays || !waiting.is_empty() {
        if let Some((id, host)) = waiting.front().filter(|(id, _)| shown != Some(*id)) {
            // What was typed before the question was visible is no answer to it.
            let _ = tcflush(io::stdin(), QueueSelector::IFlush);
            let host = plain(host);
            write!(
                io::stderr(),
                "Allow {name} to connect to {host}?\n[o]nce, for this [r]un, [a]lways, or [n]o: "
            )?;
            (shown, stays) = (Some(*id), args.follow);
        }
        let mut ready = vec![Source::Sandbox];
        if !connection.has_message() {
            let (mut poll, keyboard) = (Poll::default(), io::stdin());
            poll.readable(Some(&connection), Source::Sandbox);
            poll.readable(shown.map(|_| &keyboard), Source::Keyboard);
            ready = poll.wait(None)?;
        }
        match (ready.first(), shown) {
            (Some(Source::Keyboard), Some(id)) => {
                let Some(line) = read_line() else { return writeln!(io::stderr()) };
                shown = None;
                if let Some(answer) = parse(&line) {
                    connection.send(&Request::Answer { id, answer }, &[])?;
                    await_settling(&mut connection, &mut waiting, id, args.popup.is_some())?;
                }
            }
            _ => match hear(&mut connection, &mut waiting) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return writeln!(io::stderr(), "\n{error}");
                }
                Err(error) => return Err(error),
                Ok(_) if shown.take_if(|id| waiting.iter().all(|it| it.0 != *id)).is_some() => {
                    writeln!(io::stderr(), "(answered elsewhere)")?;
                }
                Ok(_) => {}
            },
        }
    }
    Ok(())
}

enum Source {
    Sandbox,
    Keyboard,
}

/// Takes in one reply, and says whether it was about a question.
fn hear(connection: &mut Connection, waiting: &mut VecDeque<(u64, String)>) -> io::Result<bool> {
    match connection.reply()? {
        Reply::Question { id, host } => waiting.push_back((id, host)),
        Reply::Settled { id } => waiting.retain(|(other, _)| *other != id),
        _ => return Ok(false),
    }
    Ok(true)
}

fn await_settling(
    connection: &mut Connection,
    waiting: &mut VecDeque<(u64, String)>,
    id: u64,
    is_popup: bool,
) -> io::Result<()> {
    while waiting.iter().any(|(other, _)| *other == id) {
        match hear(connection, waiting) {
            // The answer may have let the command finish.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => waiting.clear(),
            Err(error) if is_popup => {
                say(format_args!("{error}\nPress Enter"));
                read_line();
                waiting.clear();
            }
            other => drop(other?),
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<Answer> {
    match line.trim().to_lowercase().as_str() {
        "o" | "once" => Some(Answer::Once),
        "r" | "run" => Some(Answer::Run),
        "a" | "always" => Some(Answer::Always),
        "n" | "no" => Some(Answer::No),
        _ => None,
    }
}
