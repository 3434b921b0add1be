//! Executing the command, and explaining why that failed.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::execve;
use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_sys::resolve::resolve;

use super::error::Error;
use crate::text::{plain_path, shell_word};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Becomes `command`, searching the `PATH` of `env` as a shell would. Returns only on failure.
pub fn execute(command: &[OsString], env: &BTreeMap<OsString, OsString>) -> Errno {
    let c_string = |bytes: &[u8]| CString::new(bytes).map_err(|_| Errno::EINVAL);
    let attempt = || {
        let mut words =
            command.iter().map(|word| c_string(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let variables = env
            .iter()
            .map(|(name, value)| c_string(&[name.as_bytes(), b"=", value.as_bytes()].concat()));
        let variables = variables.collect::<Result<Vec<_>, _>>()?;
        let mut failure = Errno::ENOENT;
        for path in candidates(command.first().ok_or(Errno::ENOENT)?, env) {
            let path = c_string(path.as_os_str().as_bytes())?;
            let Err(errno) = execve(&path, &words, &variables);
            match errno {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::EACCES => failure = errno,
                // A script without a `#!` line.
                Errno::ENOEXEC
                    if !first_bytes(Path::new(OsStr::from_bytes(path.as_bytes()))).contains(&0) =>
                {
                    words.splice(..1, [c"sh".into(), path]);
                    return execve(c"/bin/sh", &words, &variables);
                }
                _ => return Err(errno),
            }
        }
        Err(failure)
    };
    let Err(errno) = attempt();
    errno
}

fn candidates(program: &OsStr, env: &BTreeMap<OsString, OsString>) -> Vec<PathBuf> {
    match env.get(OsStr::new("PATH")) {
        Some(path) if !program.is_empty() && !program.as_bytes().contains(&b'/') => {
            std::env::split_paths(path).map(|directory| directory.join(program)).collect()
        }
        _ => vec![program.into()],
    }
}

/// Looks from the host at a `program` that failed with `errno` inside.
pub fn explain(plan: &Plan, program: &OsStr, errno: Errno) -> Error {
    let name = shell_word(program);
    let failure = |status, problem: String| Error { status, ..Error::new(problem) };
    let is_bare = !program.as_bytes().contains(&b'/');
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| {
            !is_bare || (file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
    };
    let Some(path) = candidates(program, &plan.env)
        .iter()
        .map(|path| plan.directory.join(path))
        .find(is_program)
    else {
        return failure(NOT_FOUND, format!("{name}: command not found"));
    };
    let interpreter = interpreter(&path);
    for (file, role) in [(Some(&path), "it is"), (interpreter.as_ref(), "its interpreter is")] {
        let Some(file) = file else { continue };
        let Ok(resolved) = resolve(file) else { continue };
        let shown = plain_path(file);
        if resolved.metadata.is_none() {
            return failure(
                NOT_FOUND,
                format!("cannot run {name}: {role} {shown}, which does not exist"),
            );
        }
        if let Some((_, guard)) =
            plan.guard_over(&resolved.path).filter(|(_, guard)| guard.kind == GuardKind::Hide)
        {
            return failure(
                NOT_EXECUTABLE,
                format!("cannot run {name}: {role} {shown}, which is hidden ({})", guard.origin),
            );
        }
        let has_stray_link = resolved
            .links
            .iter()
            .any(|(link, _)| !plan.shows(link) && !plan.links.contains_key(link));
        if has_stray_link || !plan.shows(&resolved.path) {
            let link = has_stray_link.then(|| file.clone());
            let home = (!plan.shows(&resolved.path)).then(|| installation(plan, &resolved.path));
            let flags: Vec<_> = link
                .into_iter()
                .chain(home)
                .map(|path| format!("--read {}", shell_word(path)))
                .collect();
            let problem =
                format!("cannot run {name}: {role} {shown}, outside what the sandbox may read");
            return failure(NOT_FOUND, problem)
                .with_remedy(format!("Allow it with `{}`", flags.join(" ")));
        }
    }
    match errno {
        Errno::ENOENT => failure(
            NOT_FOUND,
            format!("cannot run {name}: its loader or interpreter is not in the sandbox"),
        )
        .with_remedy("`ldd` shows what it needs; allow that with `--read`"),
        _ => failure(NOT_EXECUTABLE, format!("cannot run {name}: {}", errno.desc())),
    }
}

/// The directory that `program` was installed with, as far as that is safe to suggest.
fn installation(plan: &Plan, program: &Path) -> PathBuf {
    let directory = program.parent().unwrap_or(program);
    let prefix = directory
        .parent()
        .filter(|prefix| directory.ends_with("bin") && prefix.join("lib").is_dir());
    let is_narrow =
        |path: &&Path| !plan.home.join(".local").starts_with(path) && path.components().count() > 2;
    [prefix, Some(directory)].into_iter().flatten().find(is_narrow).unwrap_or(program).into()
}

/// The program on a script's `#!` line.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = first_bytes(script);
    let mut words = start.strip_prefix(b"#!")?.split(|byte| b" \t\n".contains(byte));
    words.find(|word| word.starts_with(b"/")).map(|word| OsStr::from_bytes(word).into())
}

fn first_bytes(path: &Path) -> Vec<u8> {
    use rustix::fs::{Mode, OFlags, open};
    let mut bytes = Vec::new();
    if path.is_file() {
        let file = open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let _ = file.map(|file| File::from(file).take(256).read_to_end(&mut bytes));
    }
    bytes
}
