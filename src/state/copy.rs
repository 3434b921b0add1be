//! A single file of which each run has a copy in its private home, where it can rename another over it.
//!
//! The copy never changes under the command, so its differences from where it began are the
//! command's changes, and only those are laid on the file that it came from.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{MemfdFlags, memfd_create};
use sandbox_policy::Plan;
use sandbox_policy::plan::Backing;
use sandbox_policy::plan::state::{HeldState, OWN};
use sandbox_sys::handle::open_resolved;
use sandbox_sys::replace::replace;
use serde_json::Value;

use super::file::{Seen, Spot, persist};
use super::merge::{Format, all_but, merge};
use super::shared::{Quiet, SharedFile};
use super::store::{Store, Turn};
use crate::review::{Stamp, Tree};
use crate::text::{plain, plain_path};

pub struct FileCopy<'a> {
    path: &'a Path,
    /// Where the command has it.
    inside: PathBuf,
    /// Opened while it can still be reached.
    host: io::Result<Spot>,
    /// What the copy began as.
    first: Option<Vec<u8>>,
    protect_keys: &'a [String],
    held: Option<Held<'a>>,
}

/// The copy is saved to the store, and shared from there.
struct Held<'a> {
    _store: Store,
    file: SharedFile<'a>,
    /// The copy as it was last saved, in memory that the supervisor and init share.
    saved: File,
    quiet: Quiet<Option<Stamp>>,
}

impl<'a> FileCopy<'a> {
    /// Those of `filesystem.copy`.
    pub fn plain(plan: &'a Plan) -> Vec<Self> {
        let mut copies = Vec::new();
        for (path, grant) in plan.grants() {
            if let Backing::Copy { source, protect_keys } = &grant.backing {
                let (host, first) = (Spot::of_host(source), plan.files().get(path).cloned());
                copies.push(Self {
                    path,
                    inside: path.clone(),
                    host,
                    first,
                    protect_keys,
                    held: None,
                });
            }
        }
        copies
    }

    pub fn held(
        plan: &'a Plan,
        held: &'a HeldState,
        notices: &mut Vec<String>,
    ) -> io::Result<Self> {
        let (store, host) = (Store::open(plan, held)?, Spot::of_host(&held.source)?);
        let spots = [host.clone(), store.spot(OWN), store.base(OWN.as_ref())];
        let file = SharedFile::new("", &held.share, held.path.clone(), spots);
        let _turn = Turn::take(&host.tree);
        file.renew(&store, notices);
        // The store may be on a full disk.
        let first = file.own.read()?.contents.or_else(|| host.read().ok()?.contents);
        let saved = memfd_create("saved", MemfdFlags::CLOEXEC)?.into();
        let held_copy = Held { _store: store, file, saved, quiet: Quiet::default() };
        let (path, inside) = (held.path.as_path(), held.path.clone());
        Ok(Self { path, inside, host: Ok(host), first, protect_keys: &[], held: Some(held_copy) })
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn held_contents(&self) -> Option<(PathBuf, Vec<u8>)> {
        Some((self.path.into(), self.first.clone().filter(|_| self.is_held())?))
    }

    /// Says whether the command has the copy at all.
    pub fn locate(&mut self, places: &[(PathBuf, PathBuf)]) -> bool {
        let place = places.iter().find(|(path, _)| path == self.path);
        place.inspect(|(_, inside)| self.inside.clone_from(inside)).is_some()
    }

    /// So that a run whose processes are all killed at once loses little.
    pub fn look(&mut self, root: &Rc<Tree>) {
        let path = self.inside.strip_prefix("/").unwrap_or(&self.inside);
        let copy = Spot { tree: root.clone(), path: path.into() };
        if let Some(held) = &mut self.held
            && held.quiet.is_due(copy.stamp())
            && let Some(_turn) = Turn::try_take(&held.file.host.tree)
        {
            held.quiet.settle();
            if let Ok(Seen { contents: Some(contents), .. }) = copy.read() {
                let _ = held.absorb(self.first.as_deref(), &contents).map(|()| held.file.carry());
            }
        }
    }

    /// `home` is the command's.
    pub fn save(&self, home: &Path, notices: &mut Vec<String>) {
        let path = plain_path(self.path);
        let contents = match Spot::of_host(&self.inside).and_then(|copy| copy.read()) {
            Ok(Seen { contents: Some(contents), .. }) => contents,
            Ok(_) => return,
            Err(error) => return notices.push(format!("cannot save {path}: {error}")),
        };
        if let Err(error) = self.try_save(&contents, notices) {
            // What is left in the home under a name without a dot is kept.
            let name = self.path.file_name().unwrap_or_default().to_string_lossy();
            let aside = format!("unsaved-{}", name.trim_start_matches('.'));
            let put = |home| replace(&home, aside.as_ref(), &contents, None);
            notices.push(
                match home.canonicalize().and_then(|it| open_resolved(&it)).and_then(put) {
                    Ok(()) => format!(
                        "{path} is not saved: {error}; the command's version is {}",
                        plain(aside)
                    ),
                    Err(_) => format!("cannot save {path}: {error}"),
                },
            );
        }
    }

    fn try_save(&self, contents: &[u8], notices: &mut Vec<String>) -> io::Result<()> {
        if self.held.is_none() && self.first.as_deref() == Some(contents) {
            return Ok(());
        }
        let host = self.host.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        let _turn = Turn::take(&host.tree);
        if let Some(held) = &self.held {
            held.absorb(self.first.as_deref(), contents)?;
            held.file.save(notices);
            return Ok(());
        }
        let mut refused = lay_on(host, self.first.as_deref(), contents, self.protect_keys)?;
        if !refused.is_empty() {
            refused.sort_unstable();
            refused.dedup();
            let (path, keys) = (plain_path(self.path), plain(refused.join(", ")));
            notices.push(format!(
                "{path} is saved without the changes to {keys}; make those outside the sandbox"
            ));
        }
        Ok(())
    }
}

impl Held<'_> {
    fn absorb(&self, first: Option<&[u8]>, contents: &[u8]) -> io::Result<()> {
        let mut saved = vec![0; self.saved.metadata()?.len() as usize];
        self.saved.read_exact_at(&mut saved, 0)?;
        let before = if saved.is_empty() { first } else { Some(&saved[..]) };
        if before == Some(contents) {
            return Ok(());
        }
        let is_json = Format::of(&self.file.path) == Some(Format::Json);
        if is_json && Format::Json.parse(contents).is_none() {
            return Err(io::Error::other("it is not a JSON object"));
        }
        lay_on(&self.file.own, before, contents, &[])?;
        self.saved.write_all_at(contents, 0)?;
        self.saved.set_len(contents.len() as u64)
    }
}

/// Makes in `target` the changes that lead from `before` to `after`. Returns the keys left out.
fn lay_on<'a>(
    target: &Spot,
    before: Option<&[u8]>,
    after: &[u8],
    protect_keys: &'a [String],
) -> io::Result<Vec<&'a str>> {
    let parse = |bytes: &[u8]| Format::Json.parse(bytes).filter(Value::is_object);
    persist(|| {
        let (seen, mut refused) = (target.read()?, Vec::new());
        let now = seen.contents.as_deref();
        let is_as_it_was = now == before || now.is_none();
        // Without a brace there is no key, however lenient the reader.
        let is_free = protect_keys.is_empty() || !after.contains(&b'{');
        if now == Some(after) || (is_as_it_was && is_free) {
            return target.write(Some(after), &seen).map(|()| refused);
        }
        let (base, now) = (before.and_then(parse), now.and_then(parse));
        let new = match parse(after) {
            Some(new) if is_as_it_was || now.is_some() => new,
            _ if is_as_it_was => return Err(io::Error::other("it is not a JSON object")),
            _ => return Err(io::Error::other("it was also changed from outside")),
        };
        let merged = merge(base.as_ref(), Some(&new), now.as_ref().or(base.as_ref()));
        let contents = match all_but(protect_keys, now.as_ref(), merged.as_ref(), &mut refused) {
            Some(merged) if merged != new => {
                Format::Json.write(&merged).ok_or(ErrorKind::InvalidData)?
            }
            _ => after.into(),
        };
        target.write(Some(&contents), &seen).map(|()| refused)
    })
}
