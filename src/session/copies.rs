//! Saves the files of which the command had a copy, once it has ended.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use sandbox_policy::Plan;
use sandbox_policy::plan::{Backing, MAX_COPY};
use sandbox_sys::handle::open_resolved;
use sandbox_sys::replace::replace;
use serde_json::{Map, Value};

use crate::text::{plain, plain_path, say};

pub struct FileCopy<'a> {
    /// Where the command has it.
    inside: PathBuf,
    source: &'a Path,
    /// The host's directory, opened while it can still be reached.
    directory: io::Result<OwnedFd>,
    original: Option<&'a [u8]>,
    protect_keys: &'a [String],
}

impl<'a> FileCopy<'a> {
    /// `places` has each copy's path in the plan, and where the command has it.
    pub fn all(plan: &'a Plan, places: Vec<(PathBuf, PathBuf)>) -> Vec<Self> {
        let mut copies = Vec::new();
        for (path, inside) in places {
            if let Backing::Copy { source, protect_keys } = &plan.grants()[&path].backing {
                let directory = open_resolved(source.parent().unwrap_or(source));
                let original = plan.files().get(&path).map(Vec::as_slice);
                copies.push(Self { inside, source, directory, original, protect_keys });
            }
        }
        copies
    }

    /// `home` is the command's.
    pub fn save(&self, home: &Path) {
        if let Err(error) = self.try_save(home) {
            say(format_args!("cannot save {}: {error}", plain_path(self.source)));
        }
    }

    fn try_save(&self, home: &Path) -> io::Result<()> {
        let Some(theirs) = read(CWD, &self.inside)? else { return Ok(()) };
        if self.original == Some(&theirs) {
            return Ok(());
        }
        let directory = self.directory.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        let name = Path::new(self.source.file_name().unwrap_or_default());
        let ours = read(directory, name)?;
        if ours.as_ref() == Some(&theirs) {
            return Ok(());
        }
        let (source, mut refused) = (plain_path(self.source), Vec::new());
        match self.combine(&theirs, ours.as_deref(), &mut refused) {
            Ok(contents) => write(directory, name, &contents)?,
            Err(reason) => {
                // What is left in the home under a name without a dot is kept.
                let aside = name.as_os_str().to_string_lossy();
                let aside = format!("unsaved-{}", aside.trim_start_matches('.'));
                replace(&open_resolved(home)?, aside.as_ref(), &theirs, None)?;
                say(format_args!("{source} {reason}; the command's version is {}", plain(aside)));
            }
        }
        if !refused.is_empty() {
            refused.sort_unstable();
            refused.dedup();
            let keys = plain(refused.join(", "));
            say(format_args!(
                "{source} is saved without the changes to {keys}; make those outside the sandbox"
            ));
        }
        Ok(())
    }

    /// The command's changes on top of the host's file as it is now.
    fn combine(
        &self,
        theirs: &[u8],
        ours: Option<&[u8]>,
        refused: &mut Vec<&'a str>,
    ) -> Result<Vec<u8>, &'static str> {
        let is_as_it_was = ours == self.original;
        // Without a brace there is no key, however lenient the reader.
        if is_as_it_was && (self.protect_keys.is_empty() || !theirs.contains(&b'{')) {
            return Ok(theirs.into());
        }
        let parse = |bytes: &[u8]| {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            serde_json::from_slice::<Map<_, _>>(bytes).ok().map(Value::Object)
        };
        let (original, now) = (self.original.and_then(parse), ours.and_then(parse));
        let new = match parse(theirs) {
            Some(new) if is_as_it_was || now.is_some() => new,
            _ if is_as_it_was => return Err("is not saved, as it is not a JSON object"),
            _ => return Err("was also changed from outside"),
        };
        match self.merge(original.as_ref(), Some(&new), now.as_ref(), refused) {
            Some(merged) if merged != new => Ok(format!("{merged:#}\n").into()),
            _ => Ok(theirs.into()),
        }
    }

    fn merge(
        &self,
        original: Option<&Value>,
        theirs: Option<&Value>,
        ours: Option<&Value>,
        refused: &mut Vec<&'a str>,
    ) -> Option<Value> {
        if theirs == original {
            return ours.cloned();
        }
        let Some(Value::Object(new)) = theirs else { return theirs.cloned() };
        let present = ours.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        let keys = new.keys().chain(present.filter(|key| !new.contains_key(*key)));
        let entries = keys.filter_map(|key| {
            let [original, theirs, ours] = [original, theirs, ours].map(|side| side?.get(key));
            let value = match self.protect_keys.iter().find(|protected| *protected == key) {
                Some(_) if ours.is_none() && theirs.is_some_and(is_empty) => theirs.cloned(),
                Some(protected) => {
                    let is_news = theirs != original && !theirs.or(original).is_some_and(is_empty);
                    if is_news {
                        refused.push(protected);
                    }
                    ours.cloned()
                }
                None => self.merge(original, theirs, ours, refused),
            };
            Some((key.clone(), value?))
        });
        Some(Value::Object(entries.collect()))
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// The command may have left a link, a pipe or a huge file.
fn read(directory: impl AsFd, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match fs::openat2(directory, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        other => File::from(other?),
    };
    if !file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_COPY) {
        return Err(io::Error::other("it is not a regular file of at most 64 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_COPY).read_to_end(&mut bytes).map(|_| Some(bytes))
}

/// Replaces `name` in one step, and keeps its mode.
fn write(directory: &OwnedFd, name: &Path, contents: &[u8]) -> io::Result<()> {
    let model = fs::statat(directory, name, fs::AtFlags::empty()).ok();
    let mode = model.map(|model| Mode::from_raw_mode(model.st_mode & 0o777));
    replace(directory, name.as_os_str(), contents, mode)
}
