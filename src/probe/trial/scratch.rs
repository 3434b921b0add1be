//! The directory that holds the decoys of one run.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::rand::{GetRandomFlags, getrandom};
use sandbox_policy::{Origin, PathEntry, Plan, Policy};

pub const OUTSIDE: &str = "outside";
pub const READABLE: &str = "readable";
pub const WRITABLE: &str = "writable";
const PROTECTED: [&str; 5] =
    ["protected", "protected-2", "protected-3", "protected-4", "parent/protected"];

pub struct Scratch {
    pub root: PathBuf,
    /// Text that occurs nowhere else.
    pub marker: String,
    /// False if the policy shows every temporary directory, so that nothing is outside it.
    pub is_ungranted: bool,
}

impl Scratch {
    /// Makes it in a temporary directory, never in the workspace, and ungranted if possible.
    pub fn new(plan: &Plan) -> io::Result<Self> {
        let mut bytes = [0; 8];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        let name = format!("sandbox-decoys-{:016x}", u64::from_ne_bytes(bytes));
        let marker = format!("decoy-{:016x}", u64::from_ne_bytes(bytes).swap_bytes());

        let places = plan.temporary_directories();
        let create = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        let mut created = None;
        for place in &places {
            let root = place.join(&name);
            if create(&root).is_ok() {
                created = Some(root);
                break;
            }
        }
        let Some(root) = created else {
            return Err(io::Error::other("no temporary directory is writable; set TMPDIR"));
        };
        let scratch = Self { is_ungranted: !plan.shows(&root), root, marker };

        for directory in [OUTSIDE, READABLE, WRITABLE, "writable/parent"] {
            create(&scratch.root.join(directory))?;
        }
        for name in PROTECTED.into_iter().chain(["hidden"]) {
            scratch.file(WRITABLE, name)?;
        }
        Ok(scratch)
    }

    pub fn path(&self, directory: &str, name: &str) -> PathBuf {
        self.root.join(directory).join(name)
    }

    pub fn file(&self, directory: &str, name: &str) -> io::Result<PathBuf> {
        let path = self.path(directory, name);
        fs::write(&path, &self.marker).map(|()| path)
    }

    /// `policy`, with grants and guards on the decoys, which stand in for the user's own files.
    pub fn added_to(&self, policy: &Policy) -> Policy {
        let mut policy = policy.clone();
        let entry = |path| Origin::Rule("a decoy").with(PathEntry { path, optional: false });
        let lists = &mut policy.filesystem;
        lists.read.push(entry(self.root.join(READABLE)));
        lists.write.push(entry(self.root.join(WRITABLE)));
        lists.protect.extend(PROTECTED.map(|name| entry(self.path(WRITABLE, name))));
        lists.hide.push(entry(self.path(WRITABLE, "hidden")));
        policy
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = sandbox_sys::remove::remove_tree(rustix::fs::CWD, self.root.as_os_str());
    }
}
