//! Finds and reads policy files, following `extends`.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path};
use std::sync::Arc;

use sandbox_log::text::plain_path;

use super::error::{reword, suggestion};
use super::expand::expand;
use super::file::File;
use super::trust::Record;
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

    /// Lays on the policy in `workspace`, if it has one. The user must have trusted it.
    pub fn add_trusted(&mut self, workspace: &Path) -> Result<(), Error> {
        let path = workspace.join(WORKSPACE_POLICY);
        if is_missing(&path) {
            return Record::refuse_removal(workspace);
        }
        let record = Record::find(workspace)?;
        Loader::new(self, Some(&record)).apply(read(&path, false)?)
    }

    /// Lays on the policy in `workspace` without asking for trust, so that it can be approved.
    pub(super) fn add_untrusted(&mut self, workspace: &Path) -> Result<(), Error> {
        Loader::new(self, None).apply(read(&workspace.join(WORKSPACE_POLICY), false)?)
    }
}

struct Loader<'a> {
    policy: &'a mut Policy,
    /// When present, every file must be in it before it is parsed.
    trusted: Option<&'a Record>,
    /// The policies that are being extended, outermost first.
    chain: Vec<Arc<Source>>,
}

impl<'a> Loader<'a> {
    fn new(policy: &'a mut Policy, trusted: Option<&'a Record>) -> Self {
        Self { policy, trusted, chain: Vec::new() }
    }

    fn apply(&mut self, source: Source) -> Result<(), Error> {
        if let Some(record) = self.trusted {
            record.verify(&source)?;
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

    fn find(&self, reference: &Path, directory: &Path, origin: &Origin) -> Result<Source, Error> {
        let from_user = self.chain.is_empty();
        let located = |error: Error| if from_user { error } else { Error::at(origin, error) };
        let name = reference.to_string_lossy();
        if name.contains(['/', '.']) {
            return read(&directory.join(reference), from_user).map_err(located);
        }
        let own = dirs::policies().map(|directory| directory.join(format!("{name}.toml")));
        // A user's policy that extends its own name means the built-in one of that name.
        // A built-in policy extends only built-in ones.
        let may_be_own = |own: &Path| {
            self.chain
                .last()
                .is_none_or(|open| open.path.as_deref().is_some_and(|path| path != own))
        };
        match own {
            Ok(own) if may_be_own(&own) && own.exists() => read(&own, false).map_err(located),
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

/// Only a file that the user names may be a pipe; one planted in a workspace must not stall us.
fn read(path: &Path, may_be_pipe: bool) -> Result<Source, Error> {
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
