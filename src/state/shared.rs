//! A file that both sides use: a login, a log of prompts, or some keys of a JSON file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_policy::plan::MAX_COPY;
use sandbox_policy::share::Share;
use serde_json::Value;

use super::file::{Seen, Spot, persist};
use super::merge::{Format, merge, new_lines, only};
use super::store::Store;
use crate::review::Stamp;
use crate::text::plain_path;

pub struct SharedFile<'a> {
    /// As the user knows it.
    pub path: PathBuf,
    pub host: Spot,
    pub own: Spot,
    base: Spot,
    /// `None` if all of it is shared.
    pointers: Option<Vec<&'a [String]>>,
    pub quiet: Quiet<[Option<Stamp>; 2]>,
}

/// Tells when something has changed and then been left alone, so that no half-written file travels.
#[derive(Default)]
pub struct Quiet<T> {
    last: T,
    is_pending: bool,
}

impl<T: PartialEq> Quiet<T> {
    /// Stays true from one look to the next, until [`Self::settle`].
    pub fn is_due(&mut self, now: T) -> bool {
        let has_changed = std::mem::replace(&mut self.last, now) != self.last;
        self.is_pending |= has_changed;
        self.is_pending && !has_changed
    }

    pub fn settle(&mut self) {
        self.is_pending = false;
    }
}

impl<'a> SharedFile<'a> {
    /// `name` is the file's in `share`.
    pub fn new(name: &str, share: &'a [Share], path: PathBuf, spots: [Spot; 3]) -> Self {
        let mut pointers = Some(Vec::new());
        for entry in share {
            match (entry, &mut pointers) {
                (Share::Files(file), _) if file == name => pointers = None,
                (Share::Key { file, pointer }, Some(pointers)) if file == name => {
                    pointers.push(pointer.as_slice());
                }
                _ => {}
            }
        }
        let [host, own, base] = spots;
        Self { path, host, own, base, pointers, quiet: Quiet::default() }
    }

    /// Before a run, what cannot be read or merged makes way for the host's version.
    pub fn renew(&self, store: &Store, notices: &mut Vec<String>) {
        let mut result = self.carry();
        let is_usable = || self.host.read().is_ok();
        if result.as_ref().is_err_and(|it| it.kind() == ErrorKind::InvalidData) && is_usable() {
            result = store.set_aside(&self.own).and_then(|aside| {
                notices.push(replaced(&self.path, &aside));
                // It may be missing.
                let _ = self.base.tree.remove(&self.base.path);
                self.carry()
            });
        }
        if let Err(error) = result {
            notices.push(format!("cannot bring {} up to date: {error}", plain_path(&self.path)));
        }
    }

    pub fn save(&self, notices: &mut Vec<String>) {
        if let Err(error) = self.carry() {
            let path = plain_path(&self.path);
            notices.push(format!("cannot save {path}: {error}; the sandbox keeps its version"));
        }
    }

    /// Gives each side the other's changes. After a failure at any step, it can be done again.
    pub fn carry(&self) -> io::Result<()> {
        persist(|| {
            let (base, host, own) = (self.base.read()?, self.host.read()?, self.own.read()?);
            if self.pointers.is_none() && self.path.extension() == Some("jsonl".as_ref()) {
                return self.carry_lines(&base, &host, &own);
            }
            // As a mount point is left.
            let is_blank = base.contents.is_none() && own.contents.as_deref() == Some(b"");
            let (hosts, owns) =
                if is_blank || own.contents == base.contents || own.contents == host.contents {
                    (host.contents.clone(), host.contents.clone())
                } else if let Some(pointers) = &self.pointers {
                    with_keys(pointers, &base, &host, &own)?
                } else {
                    let both = whole(&self.path, &base, &host, &own)?;
                    (both.clone(), both)
                };
            self.host.write(hosts.as_deref(), &host)?;
            self.own.write(owns.as_deref(), &own)?;
            self.base.write(hosts.as_deref(), &base)
        })
    }

    /// Lines are only ever added to the host's file.
    fn carry_lines(&self, base: &Seen, host: &Seen, own: &Seen) -> io::Result<()> {
        let [bases, hosts, owns] =
            [base, host, own].map(|side| side.contents.as_deref().unwrap_or_default());
        let (from_host, from_own) = (new_lines(hosts, bases), new_lines(owns, bases));
        if from_own.is_empty() && !new_lines(bases, hosts).is_empty() {
            // The user has cleared some of it.
            self.own.write(host.contents.as_deref(), own)?;
            return self.base.write(host.contents.as_deref(), base);
        }
        let (outwards, inwards) =
            (new_lines(&from_own, &from_host), new_lines(&from_host, &from_own));
        // The host's must stay small enough for every workspace to read it.
        if !outwards.is_empty() && (hosts.len() + outwards.len()) as u64 > MAX_COPY / 4 * 3 {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "it would be over 48 MiB; shorten it",
            ));
        }
        self.host.append(&outwards)?;
        self.own.append(&inwards)?;
        self.base.append(&[from_host, outwards].concat())
    }
}

/// Of two logins, the later one is the one that still works.
fn by_age<'a>(host: &'a Seen, own: &'a Seen) -> [&'a Seen; 2] {
    let time = |side: &Seen| side.node.map(|node| node.changed);
    if time(own) > time(host) { [own, host] } else { [host, own] }
}

fn whole(path: &Path, base: &Seen, host: &Seen, own: &Seen) -> io::Result<Option<Vec<u8>>> {
    let format = Format::of(path);
    // A full disk leaves a file empty.
    if let Some(contents) = &own.contents
        && (contents.is_empty() || format.is_some_and(|format| format.parse(contents).is_none()))
    {
        return Err(damaged());
    }
    if host.contents == base.contents {
        return Ok(own.contents.clone());
    }
    let [newer, older] = by_age(host, own).map(|side| side.contents.as_deref());
    match (format, newer, older) {
        (Some(format), Some(newer), Some(older)) => {
            format.merge(base.contents.as_deref(), newer, older).map(Some).ok_or_else(damaged)
        }
        _ => Ok(newer.map(Vec::from)),
    }
}

type Both = (Option<Vec<u8>>, Option<Vec<u8>>);

fn with_keys(pointers: &[&[String]], base: &Seen, host: &Seen, own: &Seen) -> io::Result<Both> {
    let parse = |side: &Seen| Format::Json.parse(side.contents.as_deref()?);
    let is_unread = |side: &Seen| side.contents.is_some() && parse(side).is_none();
    if own.contents.is_none() || is_unread(own) || is_unread(host) {
        // Nothing is shared from a file with comments, which would lose them.
        return match own.contents {
            _ if host.contents == base.contents => {
                Ok((host.contents.clone(), own.contents.clone()))
            }
            None => Ok((host.contents.clone(), host.contents.clone())),
            Some(_) => Err(damaged()),
        };
    }
    let (bases, hosts, owns) = (parse(base), parse(host), parse(own));
    // A file that the user has removed has lost its keys.
    let hosts_or_none = hosts.clone().unwrap_or(Value::Object(Default::default()));
    let [hosts_win, owns_win] =
        [[Some(&hosts_or_none), owns.as_ref()], [owns.as_ref(), Some(&hosts_or_none)]]
            .map(|[winner, other]| merge(bases.as_ref(), winner, other));
    let newer_wins = if std::ptr::eq(by_age(host, own)[0], own) { &owns_win } else { &hosts_win };
    let bytes = |beside: &Option<Value>, now: &Option<Value>, side: &Seen| match only(
        pointers,
        beside.as_ref(),
        newer_wins.as_ref(),
    ) {
        value if value == *now => Ok(side.contents.clone()),
        value => value.and_then(|it| Format::Json.write(&it)).map(Some).ok_or_else(damaged),
    };
    Ok((bytes(&hosts, &hosts, host)?, bytes(&hosts_win, &owns, own)?))
}

fn damaged() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "a version of it does not parse, or is empty or too large",
    )
}

pub fn replaced(path: &Path, aside: &Path) -> String {
    let (path, aside) = (plain_path(path), plain_path(aside));
    format!("the sandbox's version of {path} made way for yours, and is now {aside}")
}
