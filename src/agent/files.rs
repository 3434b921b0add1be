//! The files that an agent is given. One that cannot be written is reported, and the agent starts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use sandbox_policy::agent::{Briefing, PROFILE, SPARE_DIRECTORY};
use sandbox_policy::expand::expand;
use sandbox_policy::plan::read_text;
use sandbox_sys::replace::replace;
use sandbox_sys::resolve::resolve;
use serde_json::Value;

use super::{NOTE, filled, settings};
use crate::text::{plain, plain_path, say, shell_word};

pub const MAX_FILE: u64 = 1 << 20;
/// Starts a file that holds nothing but other files' instructions and the note.
const DERIVED: &str = "<!-- Made anew at each start. Change the file that it stands for. -->\n";
const HEADING: &str = "\n\n## This session's sandbox\n\n";

pub struct Files<'a> {
    /// Any other path is the host's own, and is left alone.
    pub writable: &'a BTreeSet<String>,
    pub workspace: &'a Path,
}

impl Files<'_> {
    pub fn give(&self, agent: &Briefing) {
        for (name, text) in &agent.files {
            self.write(name, |_| Ok(filled(text)));
        }
        if let Some((name, replaced)) = agent.instructions.split_first() {
            self.write(name, |path| with_note(path, replaced));
        }
    }

    pub fn give_profile(&self, search_path: &OsStr) {
        self.write(PROFILE, |_| Ok(format!("PATH={}:$PATH\n", shell_word(search_path))));
    }

    /// Returns the directory, for the `PATH`. A link would not do, since Codex resolves it.
    pub fn give_bubblewrap(&self, agent: &Briefing) -> Option<PathBuf> {
        let directory = agent.bubblewrap.as_ref().filter(|it| self.writable.contains(*it))?;
        let script = |_: &Path| Ok("#!/bin/sh\nexec sandbox bubblewrap -- \"$0\" \"$@\"\n".into());
        let give = |directory: &str| {
            save(&format!("{directory}/bwrap"), Mode::RWXU, script)?.canonicalize().ok()
        };
        // Codex passes over a program whose path goes through a directory that its commands can write.
        let mut path = give(directory)?;
        if path.starts_with("/tmp") && self.writable.contains(SPARE_DIRECTORY) {
            path = give(SPARE_DIRECTORY)?;
        }
        Some(path.parent()?.into())
    }

    /// Changes the files that have other values than the agent's `overrule`, or else names them.
    /// With an option that beats them, it only says whether there are any.
    pub fn overrule(&self, agent: &Briefing, has_option: bool) -> bool {
        let here = std::env::current_dir().unwrap_or_default();
        let mut is_needed = false;
        for (name, ours) in &agent.overrule {
            let Ok(path) = expand(name) else { continue };
            // A project's file may be in any directory above.
            for path in BTreeSet::from_iter(here.ancestors().map(|above| above.join(&path))) {
                let Some(changed) = overruled(&path, ours) else { continue };
                if has_option {
                    is_needed = true;
                } else if self.writable.contains(name) {
                    self.write(name, |_| Ok(format!("{changed:#}\n")));
                } else {
                    let (path, ours) = (plain_path(path), plain(ours.to_string()));
                    say(format_args!(
                        "{path} has a setting that cannot work in here; change it to {ours}"
                    ));
                }
            }
        }
        is_needed
    }

    fn write(&self, name: &str, text: impl Fn(&Path) -> io::Result<String>) {
        // The user's link may lead there, as when it holds their dot files.
        let directory = expand(name).ok().and_then(|path| resolve(path.parent()?).ok());
        let is_projects = directory.is_some_and(|it| {
            it.links.iter().any(|(link, _)| !link.starts_with(self.workspace))
                && it.path.starts_with(self.workspace)
        });
        if is_projects {
            say(format_args!("cannot give the agent {}: it leads into the workspace", plain(name)));
        } else if self.writable.contains(name) {
            save(name, Mode::RUSR | Mode::WUSR, text);
        }
    }
}

fn overruled(path: &Path, ours: &Value) -> Option<Value> {
    let text = read(path).ok()?;
    let uncommented = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut theirs = serde_json::from_str(&uncommented.collect::<String>()).ok()?;
    settings::overrule(&mut theirs, ours).then_some(theirs)
}

fn with_note(path: &Path, replaced: &[String]) -> io::Result<String> {
    let mut text = read(path)?;
    if !replaced.is_empty() && (text.trim().is_empty() || text.starts_with(DERIVED)) {
        text = DERIVED.into();
        for path in replaced {
            text += &read(&expand(path).map_err(io::Error::other)?)?;
        }
    }
    // An earlier start's note is one line, and the agent may have written below it since.
    if let Some((before, rest)) = text.split_once(HEADING) {
        text = format!("{before}{}", rest.split_once('\n').map_or("", |(_, after)| after));
    }
    Ok(format!("{text}{HEADING}{NOTE}\n"))
}

/// A missing file is empty.
fn read(path: &Path) -> io::Result<String> {
    match read_text(path, MAX_FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        result => result,
    }
}

fn save(name: &str, mode: Mode, text: impl Fn(&Path) -> io::Result<String>) -> Option<PathBuf> {
    let saved = || {
        let path = expand(name).map_err(io::Error::other)?;
        let (text, directory) = (text(&path)?, path.with_file_name(""));
        if !read(&path).is_ok_and(|old| old == text) {
            fs::create_dir_all(&directory)?;
            // In one step, since another run in this workspace may be reading it.
            let name = path.file_name().unwrap_or_default();
            replace(&File::open(directory)?, name, text.as_bytes(), Some(mode))?;
        }
        io::Result::Ok(path)
    };
    saved()
        .inspect_err(|error| say(format_args!("cannot give the agent {}: {error}", plain(name))))
        .ok()
}
