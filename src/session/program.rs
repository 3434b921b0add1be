//! The command's program: what starts it, and why it could not be executed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use sandbox_confine::{Error, Level};
use sandbox_policy::Plan;
use sandbox_policy::lower::OWN_DIRECTORY;
use sandbox_policy::plan::GuardKind;
use sandbox_sys::resolve::resolve;
use sandbox_sys::search_path::{candidates, first_bytes, is_executable};

use crate::text::{plain_path, shell_word};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Under an agent's policy, our own program starts first, to tell the agent about the sandbox.
pub fn briefed(plan: &Plan, command: &[OsString]) -> Option<Vec<OsString>> {
    let json = serde_json::to_string(&plan.briefings()?).ok()?;
    own_program()?;
    let ours = ["sandbox", "brief", "--", &json].map(OsString::from);
    is_in_view(plan, plan.directory(), command.first()?).then(|| [&ours, command].concat())
}

/// On a terminal, our own program leads the session of a further `command`, which starts in `directory`.
pub fn led(
    plan: &Plan,
    level: Level,
    directory: &Path,
    command: &[OsString],
) -> Option<Vec<OsString>> {
    let (mut leader, program) = (own_program()?, command.first()?);
    if level == Level::Full {
        leader = Path::new(OWN_DIRECTORY).join("bin/sandbox");
    }
    let may_be_private = program.as_bytes().contains(&b'/') && !directory.join(program).exists();
    let ours = [leader.into(), "lead".into(), "--".into()];
    (may_be_private || is_in_view(plan, directory, program)).then(|| [&ours, command].concat())
}

/// Unless it has been replaced since it started.
fn own_program() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|path| path.exists())
}

/// Only out here can it be said why a program is missing inside, so such a one is started directly.
fn is_in_view(plan: &Plan, directory: &Path, program: &OsStr) -> bool {
    let search_path = plan.env().get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let mut places = candidates(program, &search_path).into_iter().map(|it| directory.join(it));
    places.any(|path| is_executable(&path) && obstacle(plan, path.as_os_str()).is_none())
}

/// Looks from the host at a `program` that failed with `errno` inside.
pub fn explain(plan: &Plan, program: &OsStr, errno: Errno) -> Error {
    let name = shell_word(program);
    obstacle(plan, program).unwrap_or_else(|| match errno {
        Errno::ENOENT => failure(
            NOT_FOUND,
            format!("cannot run {name}: its loader or interpreter is not in the sandbox"),
        )
        .with_remedy("`ldd` shows what it needs; allow that with `--read`"),
        _ => failure(NOT_EXECUTABLE, format!("cannot run {name}: {}", errno.desc())),
    })
}

fn failure(status: u8, problem: String) -> Error {
    Error { status, ..Error::new(problem) }
}

/// What keeps `program` or its interpreter out of the command's reach.
fn obstacle(plan: &Plan, program: &OsStr) -> Option<Error> {
    let name = shell_word(program);
    let is_bare = !program.as_bytes().contains(&b'/');
    let is_program = |path: &PathBuf| if is_bare { is_executable(path) } else { path.exists() };
    let search_path = plan.env().get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let places = candidates(program, &search_path);
    let Some(path) = places.iter().map(|path| plan.directory().join(path)).find(is_program) else {
        return Some(failure(NOT_FOUND, format!("{name}: command not found")));
    };
    let interpreter = interpreter(&path);
    for (file, role) in [(Some(&path), "it is"), (interpreter.as_ref(), "its interpreter is")] {
        let Some(file) = file else { continue };
        let Ok(resolved) = resolve(file) else { continue };
        let shown = plain_path(file);
        if resolved.metadata.is_none() {
            return Some(failure(
                NOT_FOUND,
                format!("cannot run {name}: {role} {shown}, which does not exist"),
            ));
        }
        if let Some(guard) = plan.cover_over(&resolved.path)
            && guard.kind == GuardKind::Hide
        {
            return Some(failure(
                NOT_EXECUTABLE,
                format!("cannot run {name}: {role} {shown}, which is hidden ({})", guard.origin),
            ));
        }
        let has_stray_link = resolved
            .links
            .iter()
            .any(|(link, _)| !plan.shows(link) && !plan.links().contains_key(link));
        if has_stray_link || !plan.shows(&resolved.path) {
            let mut flags = Vec::new();
            if has_stray_link {
                flags.push(format!("--read {}", shell_word(file)));
            }
            if !plan.shows(&resolved.path) {
                flags.push(format!("--read {}", shell_word(installation(plan, &resolved.path))));
            }
            let problem =
                format!("cannot run {name}: {role} {shown}, outside what the sandbox may read");
            return Some(
                failure(NOT_FOUND, problem)
                    .with_remedy(format!("Allow it with `{}`", flags.join(" "))),
            );
        }
    }
    None
}

/// The directory that `program` was installed with, as far as that is safe to suggest.
fn installation(plan: &Plan, program: &Path) -> PathBuf {
    let directory = program.parent().unwrap_or(program);
    let prefix = directory
        .parent()
        .filter(|prefix| directory.ends_with("bin") && prefix.join("lib").is_dir());
    let is_narrow = |path: &&Path| {
        !plan.home().join(".local").starts_with(path) && path.components().count() > 2
    };
    [prefix, Some(directory)].into_iter().flatten().find(is_narrow).unwrap_or(program).into()
}

/// The program on a script's `#!` line.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = first_bytes(script);
    let mut words = start.strip_prefix(b"#!")?.split(|byte| b" \t\n".contains(byte));
    words.find(|word| word.starts_with(b"/")).map(|word| OsStr::from_bytes(word).into())
}
