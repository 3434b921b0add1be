//! `sandbox setup`

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use rustix::termios::{QueueSelector, tcflush};
use sandbox_confine::{Context, Error};
use sandbox_policy::Isolation;
use sandbox_sys::search_path::{candidates, is_executable};

use crate::obstacle::Obstacle;
use crate::probe::doctor::try_level;
use crate::setup::{Changes, RECORD, Step};
use crate::text::{plain_path, say};

#[derive(clap::Args)]
pub struct Args {
    /// Take back what `setup` has done, and nothing else
    #[arg(long)]
    undo: bool,
    /// Do not ask
    #[arg(long, short = 'y', conflicts_with = "dry_run")]
    yes: bool,
    /// Show the changes, and make none
    #[arg(long, short = 'n')]
    dry_run: bool,
}

pub fn main(args: &Args) -> ExitCode {
    match if args.undo { undo(args) } else { set_up(args) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(error);
            ExitCode::FAILURE
        }
    }
}

fn set_up(args: &Args) -> Result<(), Error> {
    let (obstacle, is_root) = (Obstacle::find(), rustix::process::geteuid().is_root());
    let (apparmor, switches) = match (try_level(Isolation::Full), &obstacle) {
        (Err(error), _) if !error.needs_namespaces => return Err(error),
        // What stops the users may not stop root.
        (tried, Obstacle::Settings { apparmor, switches }) if tried.is_err() || is_root => {
            (*apparmor, switches)
        }
        (Ok(_), _) => {
            tell("This program has `full` isolation here already.");
            if matches!(obstacle, Obstacle::Settings { apparmor: true, .. }) {
                report_other_copy(&std::env::current_exe().map_err(Error::new)?);
            }
            return Ok(());
        }
        (Err(error), _) => {
            let problem =
                format!("nothing done here can give `full` isolation ({})", error.problem);
            return Err(Error::new(problem).with_remedy(obstacle.remedy()));
        }
    };
    let plan = || Changes::to_set_up(apparmor, switches);
    let Some(changes) = carry_out(args, "To give this machine `full` isolation", &plan)? else {
        return Ok(());
    };
    check(changes.program.as_deref().unwrap_or(Path::new("/proc/self/exe")))?;
    if is_root {
        tell("Done. Root is not restricted, so check it with `sandbox doctor` as another user.");
    } else {
        tell("Done: a `full` sandbox starts. `sandbox setup --undo` takes this back.");
    }
    if let Some(program) = &changes.program {
        report_other_copy(program);
    }
    Ok(())
}

fn undo(args: &Args) -> Result<(), Error> {
    if Changes::to_undo()?.steps.is_empty() {
        tell(&format!("Nothing to undo: there is no {RECORD}."));
    } else if carry_out(args, "To undo the setup", &Changes::to_undo)?.is_some() {
        tell("Done.");
    }
    Ok(())
}

/// Shows the changes, asks, and makes them. Returns nothing for a dry run.
fn carry_out(
    args: &Args,
    purpose: &str,
    plan: &dyn Fn() -> Result<Changes, Error>,
) -> Result<Option<Changes>, Error> {
    let changes = plan()?;
    tell(&format!("{purpose}, as root:"));
    changes.steps.iter().for_each(|step| tell(&format!("  {step}")));
    changes.remarks.iter().for_each(|remark| tell(remark));
    if args.dry_run {
        return Ok(None);
    }
    let commands: Vec<_> = changes.steps.iter().map(Step::command).collect::<Result<_, _>>()?;
    if !args.yes {
        ask()?;
        if plan()? != changes {
            return Err(Error::new("the machine changed while you were asked; nothing was done"));
        }
    }
    for (step, mut command) in changes.steps.iter().zip(commands) {
        if command.status().step(step)?.success() {
            continue;
        }
        // So it is with a profile that never loaded, whose file must still go.
        if let Step::UnloadProfile(_) = step {
            say(format_args!("cannot {step}; if it is loaded, it stays so until the next boot"));
            continue;
        }
        let error = Error::new(format!("cannot {step}"));
        let is_begun = Path::new(RECORD).exists();
        return Err(if is_begun { error.with_remedy(UNDO) } else { error });
    }
    Ok(Some(changes))
}

const UNDO: &str = "`sandbox setup --undo` takes back what is done";

fn ask() -> Result<(), Error> {
    let refusal = Error::new("nothing was done");
    if !io::stdin().is_terminal() {
        return Err(refusal.with_remedy("There is no terminal to ask on; `--yes` agrees"));
    }
    // What was typed before the question was visible is not an answer to it.
    tcflush(io::stdin(), QueueSelector::IFlush).map_err(Error::new)?;
    write!(io::stderr(), "sandbox: go ahead? [y/N] ").map_err(Error::new)?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::new)?;
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") { Ok(()) } else { Err(refusal) }
}

/// In a new process, since a profile attaches only when a program starts.
fn check(program: &Path) -> Result<(), Error> {
    let mut doctor = Command::new(program);
    doctor.args(["doctor", "--isolation", "full"]).stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = doctor.output().step(format!("start {}", plain_path(program)))?;
    if output.status.success() {
        return Ok(());
    }
    let _ = io::stdout().write_all(&output.stdout);
    Err(Error::new("the changes are made, but `full` isolation still does not start")
        .with_remedy(UNDO))
}

fn report_other_copy(program: &Path) {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let first =
        candidates("sandbox".as_ref(), &search_path).into_iter().find(|it| is_executable(it));
    let (ours, directory) = (plain_path(program), plain_path(program.parent().unwrap_or(program)));
    match first {
        Some(first) if first.canonicalize().is_ok_and(|it| it == program) => {}
        Some(first) => say(format_args!(
            "the `sandbox` on your PATH is still {}, and the profile is for {ours}. Remove that copy, or put {directory} before it; for Python and Node, set SANDBOX_BIN={ours}",
            plain_path(first)
        )),
        None => say(format_args!("there is no `sandbox` on your PATH; add {directory}")),
    }
}

/// A closed output must not stop the changes halfway.
fn tell(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
