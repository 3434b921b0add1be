//! Stands in for bubblewrap when Codex confines a command, since namespaces are refused in here.
//!
//! Codex has no setting for "already confined" short of full access, which also ends its approval
//! prompts and its read-only mode. So Landlock keeps the command to the paths that Codex would have
//! mounted, and Codex's own seccomp filter closes the network. This only narrows our sandbox.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, Ruleset, RulesetAttr as _, RulesetCreatedAttr as _,
    RulesetStatus, path_beneath_rules,
};
use rustix::process::{Signal, set_parent_process_death_signal};
use sandbox_sys::search_path;

use crate::text::{plain_path, shell_word};

const ABI: ABI = ABI::V3;
/// Given to Codex's second stage, which installs its filter.
const SECOND_STAGE: &str = "--apply-seccomp-then-exec";
/// Those that we understand, each with the number of its values.
const OPTIONS: [(&str, usize); 21] = [
    ("--bind", 2),
    ("--bind-try", 2),
    ("--dev-bind", 2),
    ("--dev-bind-try", 2),
    ("--ro-bind", 2),
    ("--ro-bind-try", 2),
    ("--ro-bind-data", 2),
    ("--dev", 1),
    ("--proc", 1),
    ("--tmpfs", 1),
    ("--dir", 1),
    ("--perms", 1),
    ("--remount-ro", 1),
    ("--argv0", 1),
    ("--chdir", 1),
    ("--cap-drop", 1),
    ("--as-pid-1", 0),
    ("--new-session", 0),
    ("--die-with-parent", 0),
    ("--help", 0),
    ("--version", 0),
];

/// Becomes the command in `words`. Any caller but Codex gets the real program, if there is one.
pub fn run(script: &Path, words: &[OsString]) -> Result<(), String> {
    let is_probe = words.last().is_some_and(|last| Path::new(last).ends_with("bin/true"));
    if words == ["--help"] {
        // Codex looks here for the options that it needs.
        println!("{}", OPTIONS.map(|(name, _)| name).join("\n"));
    } else if words.iter().any(|word| word == SECOND_STAGE) {
        confine(words)?;
    } else if !is_probe {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut found = search_path::programs("bwrap".as_ref(), &path, &|_| false);
        let real = found.find(|it| script.canonicalize().is_ok_and(|us| us != it.resolved.path));
        let error = Command::new(real.ok_or("bwrap: command not found")?.path).args(words).exec();
        return Err(format!("cannot run bwrap: {error}"));
    }
    Ok(())
}

fn confine(mut words: &[OsString]) -> Result<Infallible, String> {
    let (all, read) = (AccessFs::from_all(ABI), AccessFs::from_read(ABI));
    let mut rules: Vec<(&OsStr, BitFlags<AccessFs>)> = Vec::new();
    let (mut name, mut directory, mut is_closed) = (None, None, false);
    while let Some((option, rest)) = words.split_first().filter(|(word, _)| *word != "--") {
        let option = option.to_string_lossy();
        let known = OPTIONS.iter().find(|(name, _)| *name == option).map(|(_, count)| *count);
        let count = known.or(option.starts_with("--unshare-").then_some(0));
        let values;
        (values, words) = count
            .and_then(|count| rest.split_at_checked(count))
            .ok_or_else(|| unavailable(&format!("uses bubblewrap's {}", shell_word(&*option))))?;
        match (&*option, values) {
            ("--bind" | "--bind-try" | "--dev-bind" | "--dev-bind-try", [path, _]) => {
                rules.push((path, all));
            }
            ("--ro-bind" | "--ro-bind-try", [path, _]) | ("--proc", [path]) => {
                rules.push((path, read));
            }
            ("--dev", [path]) => rules.push((path, all)),
            // Codex always closes its daemon's directory, but it runs no daemon in here.
            ("--tmpfs" | "--ro-bind-data", [.., path])
                if is_closed && !path.to_string_lossy().contains("/codex-daemon-") =>
            {
                let path = plain_path(path);
                return Err(unavailable(&format!("denies {path} (`--hide` does that here)")));
            }
            ("--argv0", [word]) => name = Some(word),
            ("--chdir", [path]) => directory = Some(path),
            _ => {}
        }
        is_closed = option == "--perms" && values == ["000"];
    }
    let [_, program, arguments @ ..] = words else { return Err("bwrap: name a command".into()) };

    let restrict = || {
        let mut ruleset = Ruleset::default().handle_access(all)?.create()?;
        for (path, rights) in rules {
            ruleset = ruleset.add_rules(path_beneath_rules([path], rights))?;
        }
        ruleset.restrict_self()
    };
    match restrict() {
        Ok(status) if status.ruleset != RulesetStatus::NotEnforced => {}
        Ok(_) => return Err(unavailable("needs Landlock")),
        Err(error) => return Err(unavailable(&format!("needs Landlock ({error})"))),
    }
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(|error| error.to_string())?;
    let mut command = Command::new(program);
    command.arg0(name.unwrap_or(program)).args(arguments);
    if let Some(directory) = directory {
        command.current_dir(directory);
    }
    Err(format!("cannot run {}: {}", shell_word(program), command.exec()))
}

fn unavailable(cause: &str) -> String {
    format!(
        "Codex's own sandbox {cause}, which cannot be done inside this one; \
         start it with `codex --sandbox danger-full-access`"
    )
}
