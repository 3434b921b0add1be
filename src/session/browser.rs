//! Starts the user's browser, from a process that is forked before the supervisor changes itself.
//!
//! So the browser has the caller's namespaces and limits, a session of its own, no terminal, and
//! outlives the run. It is unconfined: nothing about it but the address may come from the command.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use sandbox_confine::{Channel, Context, Error};
use sandbox_policy::Plan;
use sandbox_policy::network::login::LoginPage;
use sandbox_sys::locked;
use sandbox_sys::process::{OnlyThread, close_others_on_exec, exit_after, with_signals_unblocked};
use sandbox_sys::search_path::{Distrust, programs, trusted};

use crate::text::plain_path;

/// An opener that still runs after this long is taken to be the browser itself.
const TIME_TO_FAIL: Duration = Duration::from_secs(1);

static SET_ASIDE: Mutex<Option<Opener>> = Mutex::new(None);

/// The paths that have become writable since the opener was forked with its plan.
static WRITABLE: Mutex<Vec<OsString>> = Mutex::new(Vec::new());

/// An address, and [`WRITABLE`].
type Wish = (String, Vec<OsString>);

/// Call it before the command can write `path`.
pub fn distrust(path: &Path) {
    locked(&WRITABLE).push(path.into());
}

pub struct Opener {
    channel: Channel<Wish, Result<(), String>>,
    process: Pid,
}

/// Call it before entering a namespace that the browser of the next session must stay out of.
pub fn set_aside(plan: &Plan) -> Result<(), Error> {
    if !plan.network().logins.is_empty() {
        let opener = Opener::take(plan)?;
        *locked(&SET_ASIDE) = Some(opener);
    }
    Ok(())
}

impl Opener {
    /// The one that was set aside, or a new one. The process must have one thread.
    pub fn take(plan: &Plan) -> Result<Self, Error> {
        let set_aside = locked(&SET_ASIDE).take();
        set_aside.map_or_else(|| Self::start(plan).step("prepare to open a browser"), Ok)
    }

    fn start(plan: &Plan) -> io::Result<Self> {
        let (channel, supervisor) = Channel::pair()?;
        let Some(process) = OnlyThread::check()?.fork(CloneFlags::empty())? else {
            drop(channel);
            exit_after(|| i32::from(serve(plan, &supervisor).is_err()))
        };
        Ok(Self { channel, process })
    }
}

impl sandbox_net::Browser for Opener {
    fn open(&self, page: &LoginPage) -> Result<(), String> {
        let wish = (page.to_string(), locked(&WRITABLE).clone());
        match self.channel.send(&wish, &[]).and_then(|()| self.channel.receive()) {
            Ok(Some((result, _))) => result,
            _ => Err("the process that starts the browser is gone".into()),
        }
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        let _ = kill(self.process, Signal::SIGKILL);
        let _ = waitpid(self.process, None);
    }
}

fn serve(plan: &Plan, supervisor: &Channel<Result<(), String>, Wish>) -> io::Result<()> {
    rustix::process::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    close_others_on_exec()?;
    std::env::set_current_dir("/")?;
    while let Some(((address, writable), _)) = supervisor.receive()? {
        let distrusts =
            |path: &Path| plan.distrusts(path) || writable.iter().any(|it| path.starts_with(it));
        supervisor.send(&open(&address, &distrusts), &[])?;
    }
    Ok(())
}

/// Tries each entry of `$BROWSER`, and then `xdg-open`.
fn open(address: &str, distrusts: Distrust) -> Result<(), String> {
    let variables = variables(distrusts);
    let search_path = variables.iter().find(|(name, _)| name == "PATH").map(|(_, it)| it.clone());
    let search_path = search_path.unwrap_or_default();
    let listed = std::env::var("BROWSER").unwrap_or_default();
    let mut problem = "no browser was found outside the writable paths; set BROWSER".to_owned();
    for entry in listed.split(':').chain(["xdg-open"]) {
        let mut words: Vec<_> = entry.split_whitespace().collect();
        // An address inside another word may be about to meet a shell.
        let is_unsafe = |word: &&str| {
            (word.contains("%s") && *word != "%s")
                || word.split('=').any(|part| is_commands(part.as_ref(), distrusts))
        };
        if words.is_empty() || words.iter().any(is_unsafe) {
            continue;
        }
        let Some(program) = programs(words.remove(0).as_ref(), &search_path, distrusts).next()
        else {
            continue;
        };
        if !words.contains(&"%s") {
            words.push("%s");
        }
        let mut command = Command::new(&program.path);
        command.args(words.into_iter().map(|word| if word == "%s" { address } else { word }));
        command.env_clear().envs(variables.clone()).env("PWD", "/");
        match with_signals_unblocked(&mut command).spawn().and_then(watch) {
            Ok(()) => return Ok(()),
            Err(error) => problem = format!("{} failed ({error})", plain_path(&program.path)),
        }
    }
    Err(problem)
}

/// The caller's, less every path in them at which the command could have put a program, a library
/// or a desktop entry. `xdg-open` would try what we have passed over in `$BROWSER`.
fn variables(distrusts: Distrust) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::new();
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != "BROWSER") {
        let mut parts: Vec<PathBuf> = std::env::split_paths(&value).collect();
        // Also as one of several words, as in `--require FILE`.
        let has_commands = |part: &PathBuf| {
            let text = part.to_string_lossy();
            let mut words = text.split(|c: char| c.is_whitespace() || "=,;\"'".contains(c));
            is_commands(part.as_os_str(), distrusts)
                || words.any(|it| is_commands(it.as_ref(), distrusts))
        };
        parts.retain(|part| !has_commands(part));
        if !parts.is_empty() {
            variables.extend(std::env::join_paths(parts).map(|value| (name, value)));
        }
    }
    variables
}

fn is_commands(word: &OsStr, distrusts: Distrust) -> bool {
    let path = Path::new(word);
    // What cannot be resolved for another reason is no path, or nobody's.
    path.is_absolute()
        && (distrusts(path)
            || (trusted(path, distrusts).is_none() && trusted(path, &|_| false).is_some()))
}

fn watch(mut opener: Child) -> io::Result<()> {
    let deadline = Instant::now() + TIME_TO_FAIL;
    while Instant::now() < deadline {
        match opener.try_wait()? {
            Some(status) if status.success() => break,
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    Ok(())
}
