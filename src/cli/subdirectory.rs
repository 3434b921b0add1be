//! Whether a run that starts in a subdirectory of a repository gets all of it.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use sandbox_policy::plan::work_tree;
use sandbox_policy::{WORKSPACE_POLICY, answers};

use crate::text::{plain_path, say};

/// Asks about the work tree at `top`, if the user is there to answer.
pub fn ask(top: &Path) -> Option<bool> {
    let is_foreground =
        tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
    if !is_foreground || !io::stderr().is_terminal() {
        return None;
    }
    say(format_args!(
        "this directory is part of the repository {}, and git works only with all of it",
        plain_path(top)
    ));
    let whole = loop {
        // What was typed before the question was visible is not an answer to it.
        tcflush(io::stdin(), QueueSelector::IFlush).ok()?;
        write!(io::stderr(), "sandbox: let commands use the whole repository? [y/N] ").ok()?;
        let Some(line) = read_line() else {
            let _ = writeln!(io::stderr());
            return None;
        };
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => break true,
            "" | "n" | "no" => break false,
            _ => {}
        }
    };
    let other = if whole { "no" } else { "yes" };
    match answers::record(top, Some(whole)) {
        Ok(()) => say(format_args!("remembered; `sandbox policy repo {other}` changes that")),
        Err(error) => say(error),
    }
    Some(whole)
}

/// Without a buffer, since what follows the line is the command's.
pub fn read_line() -> Option<String> {
    let mut line = Vec::new();
    loop {
        let mut byte = [0];
        if rustix::io::read(io::stdin(), &mut byte).ok()? == 0 {
            return None;
        }
        if matches!(byte[0], b'\n' | b'\r') {
            return Some(String::from_utf8_lossy(&line).into());
        }
        line.push(byte[0]);
    }
}

/// A command that had a whole repository can plant a `.git` in it, and so put a later run out of
/// reach of that repository's policy. That looks just like a submodule, so we can only tell.
pub fn warn_of_outer_policy(workspace: &Path, has_flag: bool) {
    let mut inner = work_tree::top(workspace);
    while let Some(outer) = inner.as_deref().and_then(Path::parent).and_then(work_tree::top) {
        if (has_flag || answers::find(&outer) == Some(true))
            && outer.join(WORKSPACE_POLICY).exists()
        {
            return say(format_args!(
                "{} has a .git of its own, so {} does not apply",
                plain_path(inner.unwrap_or_default()),
                plain_path(outer.join(WORKSPACE_POLICY)),
            ));
        }
        inner = Some(outer);
    }
}
