//! Finds and reads policy files, following `extends`.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use sandbox_log::text::plain_path;

use super::error::{reword, suggestion};
use super::expand::expand;
use super::file::File;
use super::trust::Approved;
use super::{Error, Origin, Policy, Source, builtin, dirs};

/// The policy that a workspace may bring along.
pub const WORKSPACE_POLICY: &str = "sandbox.toml";
const MAX_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 64;

impl Policy {
    /// The default policy, on which all others are laid.
    pub fn base() -> Result<Self, Error> {
        let mut policy = Self::default();
        policy.add_builtin("default")?;
        Ok(policy)
    }

    /// Lays on the policy that `--policy` names: a file, one of the user's, or a built-in one.
    pub fn add(&mut self, reference: &Path) -> Result<(), Error> {
        let mut loader = Loader::new(self, None);
        let source = loader.find(reference, Path::new(""), &Origin::default())?;
        loader.apply(source)
    }

    /// Lays on the built-in policy `name`, and says whether there is one.
    pub fn add_builtin(&mut self, name: &str) -> Result<bool, Error> {
        let Some(source) = builtin_source(name) else { return Ok(false) };
        Loader::new(self, None).apply(source)?;
        Ok(true)
    }

    /// Lays on the policy at `path` as it was approved. Also says how the files differ from that now.
    pub(super) fn add_approved(
        &mut self,
        path: &Path,
        approved: Approved,
    ) -> (Result<(), Error>, Option<String>) {
        let mut loader = Loader::new(self, Some(approved));
        let result = loader.read(path, false).and_then(|source| loader.apply(source));
        (result, loader.change)
    }

    /// Lays on the policy in `workspace` without asking for trust, so that it can be approved.
    pub(super) fn add_untrusted(&mut self, workspace: &Path) -> Result<(), Error> {
        Loader::new(self, None).apply(read(&workspace.join(WORKSPACE_POLICY), false)?)
    }
}

struct Loader<'a> {
    policy: &'a mut Policy,
    /// When present, every file must be in it before it is parsed.
    trusted: Option<Approved<'a>>,
    /// The first file that is not as it was approved, and how.
    change: Option<String>,
    /// The policies that are being extended, outermost first.
    chain: Vec<Arc<Source>>,
}

impl<'a> Loader<'a> {
    fn new(policy: &'a mut Policy, trusted: Option<Approved<'a>>) -> Self {
        Self { policy, trusted, change: None, chain: Vec::new() }
    }

    fn apply(&mut self, source: Source) -> Result<(), Error> {
        if let Some(approved) = self.trusted
            && let Err(error) = approved.verify(&source)
        {
            self.change.get_or_insert(format!("{} is not trusted", source.name));
            return Err(error);
        }
        let source = Arc::new(source);
        let at = |span| Origin::File { source: source.clone(), span };
        let mut file: File = toml::from_str(&source.text).map_err(|error| {
            Error::at(&at(error.span().unwrap_or_default()), reword(error.message()))
        })?;

        self.chain.push(source.clone());
        for parent in std::mem::take(&mut file.extends) {
            let origin = at(parent.span);
            let reference = expand(&parent.value).map_err(|error| Error::at(&origin, error))?;
            let directory = source.path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
            let parent = self.find(&reference, directory, &origin)?;
            if self.chain.iter().any(|open| is_same(open, &parent)) {
                let names: Vec<_> = self.chain.iter().map(|open| open.name.as_str()).collect();
                let cycle = format!("{} -> {}", names.join(" -> "), parent.name);
                return Err(Error::at(
                    &origin,
                    format!("`extends` forms a cycle: {cycle}; remove one step"),
                ));
            }
            if self.policy.sources.len() + self.chain.len() >= MAX_FILES {
                return Err(Error::at(
                    &origin,
                    format!("more than {MAX_FILES} policies in one run; merge some"),
                ));
            }
            // Applied again, a shared base would undo what was laid on it.
            if !self.policy.sources.iter().any(|done| is_same(done, &parent)) {
                self.apply(parent)?;
            }
        }
        self.chain.pop();

        self.policy.merge(file, &source)?;
        self.policy.sources.push(source);
        Ok(())
    }

    /// The approved text of the file at `path` where that is stored, and otherwise the file's.
    fn read(&mut self, path: &Path, may_be_pipe: bool) -> Result<Source, Error> {
        let current = read(path, may_be_pipe);
        let (name, path) = (plain_path(path), path::absolute(path).unwrap_or(path.into()));
        let Some(text) = self.trusted.and_then(|approved| approved.text(&path)) else {
            return current;
        };
        if !current.is_ok_and(|current| current.text == *text) {
            let state = if is_missing(&path) { "is missing" } else { "has changed" };
            self.change.get_or_insert(format!("{name} {state}"));
        }
        Ok(Source { name, path: Some(path), text: text.clone() })
    }

    /// Whether a name means the user's policy at `own`, as it did when the files were approved.
    fn has_own(&mut self, own: &Path) -> bool {
        match self.trusted {
            Some(approved) if approved.has(own) => true,
            Some(approved) if own.exists() && approved.has_texts() => {
                self.change.get_or_insert(format!("{} is new", plain_path(own)));
                false
            }
            _ => own.exists(),
        }
    }

    fn find(
        &mut self,
        reference: &Path,
        directory: &Path,
        origin: &Origin,
    ) -> Result<Source, Error> {
        let from_user = self.chain.is_empty();
        let located = |error: Error| if from_user { error } else { Error::at(origin, error) };
        let name = reference.to_string_lossy();
        if from_user && let Some(given) = name.strip_prefix("json:") {
            return from_json(given);
        }
        if name.contains(['/', '.']) {
            return self.read(&directory.join(reference), from_user).map_err(located);
        }
        let own = dirs::policies().map(|directory| directory.join(format!("{name}.toml")));
        // A user's policy that extends its own name means the built-in one of that name.
        // A built-in policy extends only built-in ones.
        let may_be_own = |own: &PathBuf| {
            let open = self.chain.last();
            open.is_none_or(|open| !open.is_builtin() && open.path.as_ref() != Some(own))
        };
        match own.ok().filter(may_be_own) {
            Some(own) if self.has_own(&own) => self.read(&own, false).map_err(located),
            _ => builtin_source(&name).ok_or_else(|| {
                let nearest = suggestion(&name, builtin::POLICIES.iter().map(|(name, _)| *name));
                let help =
                    format!("`sandbox policy list` names them all; for a file write ./{name}");
                Error::at(origin, format!("there is no policy named `{name}`{nearest} ({help})"))
            }),
        }
    }
}

pub(super) fn is_missing(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    fs::symlink_metadata(path).is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

fn is_same(a: &Source, b: &Source) -> bool {
    match (&a.path, &b.path) {
        // A link in place of an approved file must not make it pass for one that is applied already.
        _ if a.text != b.text => false,
        (Some(a), Some(b)) => {
            a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
        }
        (None, None) => a.name == b.name,
        _ => false,
    }
}

fn builtin_source(name: &str) -> Option<Source> {
    builtin::find(name).map(|text| Source {
        name: name.to_owned(),
        path: None,
        text: text.to_owned(),
    })
}

/// A library's object: `given` is its JSON, or a variable that holds that.
fn from_json(given: &str) -> Result<Source, Error> {
    let refuse = |problem: &dyn Display| Error::new(format!("{}: {problem}", Source::OBJECT));
    let json = match given.starts_with('{') {
        true => given.into(),
        false => std::env::var(given).map_err(|error| refuse(&error))?,
    };
    let table: toml::Table = serde_json::from_str(&json).map_err(|error| refuse(&error))?;
    Ok(Source { name: Source::OBJECT.into(), path: None, text: table.to_string() })
}

/// Only a file that the user names may be a pipe; one planted in a workspace must not stall us.
pub(super) fn read(path: &Path, may_be_pipe: bool) -> Result<Source, Error> {
    let name = plain_path(path);
    let load = || {
        let flags = if may_be_pipe { 0 } else { libc::O_NONBLOCK };
        let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
        if !may_be_pipe && !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        Ok((path::absolute(path)?, bytes))
    };
    let (path, bytes) = load().map_err(|error: io::Error| {
        Error::unreadable(format!("cannot read the policy {name}: {error}"))
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::new(format!(
            "the policy {name} is larger than the limit of 1 MiB; grant directories, not each file"
        )));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::new(format!("the policy {name} is not UTF-8; save it as UTF-8")))?;
    // TOML would keep the CRs of a string that spans lines.
    Ok(Source { name, path: Some(path), text: text.replace("\r\n", "\n") })
}
