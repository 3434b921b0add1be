//! The directory that stands in for the private /tmp, home and /dev/sandbox of `full` isolation.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_policy::Plan;
use sandbox_policy::plan::{Backing, Grant};

use crate::launch::caches::Caches;

/// The name of the home directory, and of the link to it among the caches.
const HOME: &str = ".sandbox-home";

/// Removed when it is dropped, which must be after the last process has ended.
pub struct Scratch {
    /// The command may read it. It holds our program and the RPC's socket.
    pub top: PathBuf,
    /// The command may write it. It is `$TMPDIR`.
    pub temporary: PathBuf,
    /// Variables that lead the command here.
    pub env: BTreeMap<OsString, OsString>,
    /// The command may write these too. They outlast the run.
    pub caches: Vec<PathBuf>,
    /// The host's directories that have a stand-in here: the home, and those that hold a cache.
    homes: Vec<PathBuf>,
}

impl Scratch {
    pub fn create(plan: &Plan, caches: Option<&Caches>) -> io::Result<Self> {
        let name = format!("sandbox-{:08x}", RandomState::new().hash_one(0) as u32);
        let top = (plan.temporary_directories().iter().map(|place| place.join(&name)))
            .find(|top| DirBuilder::new().mode(0o700).create(top).is_ok())
            .ok_or(io::Error::other("no temporary directory is writable; set TMPDIR"))?;
        let mut scratch = Self {
            temporary: top.join("tmp"),
            top,
            env: BTreeMap::new(),
            caches: Vec::new(),
            homes: Vec::new(),
        };
        fs::create_dir(&scratch.temporary)?;
        scratch.env.insert("TMPDIR".into(), scratch.temporary.clone().into());
        if let Some(launcher) = &plan.launcher {
            symlink(launcher, scratch.top.join("sandbox"))?;
        }
        if !plan.shows(&plan.home) {
            scratch.make_home(plan, caches)?;
        }
        for (index, (path, contents)) in plan.files.iter().enumerate() {
            let file = (scratch.place(plan, path))
                .filter(|_| !plan.shows(path))
                .unwrap_or(scratch.top.join(format!("file{index}")));
            let names: Vec<_> =
                plan.env.iter().filter(|(_, value)| *value == path).map(|(name, _)| name).collect();
            if !names.is_empty() || file.starts_with(&scratch.temporary) {
                fs::write(with_parents(&file)?, contents)?;
                scratch
                    .env
                    .extend(names.into_iter().map(|name| (name.clone(), file.clone().into())));
            }
        }
        // What is granted in the real home is found under the same name in this one.
        let granted = plan.grants.iter().map(|(path, grant)| (path, &grant.backing));
        for (path, backing) in granted.chain(plan.links.keys().map(|link| (link, &Backing::Host))) {
            let Some(link) = scratch.place(plan, path).filter(|link| {
                !path.parent().is_some_and(|parent| plan.shows(parent))
                    && link.symlink_metadata().is_err()
            }) else {
                continue;
            };
            match (backing, caches) {
                (Backing::Host, _) => symlink(path, with_parents(&link)?)?,
                (Backing::Cache { .. }, Some(caches)) => {
                    let cache = caches.part("plain", path)?;
                    symlink(&cache, with_parents(&link)?)?;
                    scratch.caches.push(cache);
                }
                (Backing::Copy { .. }, _) => drop(with_parents(&link)?),
                _ => {}
            }
        }
        Ok(scratch)
    }

    fn make_home(&mut self, plan: &Plan, caches: Option<&Caches>) -> io::Result<()> {
        let mut home = self.temporary.join(HOME);
        fs::create_dir(&home)?;
        self.homes.push(plan.home.clone());
        // Build tools start afresh when the path of a cached file changes.
        if let Some(steady) = caches.map(|caches| caches.directory.join(HOME)) {
            let _ = fs::remove_file(&steady);
            symlink(&home, &steady)?;
            home = steady;
        }
        // A variable such as CARGO_HOME must lead to the cache too.
        let is_cache = |grant: &Grant| matches!(grant.backing, Backing::Cache { .. });
        for (name, value) in plan.env.iter().filter(|_| caches.is_some()) {
            let value = Path::new(value);
            if value.is_absolute()
                && !plan.home.starts_with(value)
                && !plan.shows(value)
                && plan
                    .grants
                    .iter()
                    .any(|(path, grant)| is_cache(grant) && path.starts_with(value))
            {
                self.homes.push(value.into());
                self.env.insert(name.clone(), home.join(from_home(plan, value)).into());
            }
        }
        self.env.insert("HOME".into(), home.into());
        Ok(())
    }

    /// Where the command finds, through its variables, what the plan has at `path`.
    pub fn place(&self, plan: &Plan, path: &Path) -> Option<PathBuf> {
        let is_moved = self.homes.iter().any(|home| path.starts_with(home));
        is_moved.then(|| self.temporary.join(HOME).join(from_home(plan, path)))
    }

    pub fn lets_write(&self, path: &Path) -> bool {
        self.caches.iter().chain([&self.temporary]).any(|ours| path.starts_with(ours))
    }
}

/// The rest of `path`, if it lies in the home directory of a scratch directory.
pub fn below_own_home(path: &Path) -> Option<&Path> {
    let home = path.ancestors().filter(|above| above.ends_with(HOME)).last()?;
    path.strip_prefix(home).ok()
}

fn from_home(plan: &Plan, path: &Path) -> PathBuf {
    let elsewhere = || Path::new(".elsewhere").join(path.strip_prefix("/").unwrap_or(path));
    path.strip_prefix(&plan.home).map_or_else(|_| elsewhere(), PathBuf::from)
}

fn with_parents(path: &Path) -> io::Result<&Path> {
    path.parent()
        .filter(|parent| !parent.exists())
        .map_or(Ok(()), fs::create_dir_all)
        .map(|()| path)
}

impl Drop for Scratch {
    /// The command may have left closed directories of any depth, so each is first moved to the top.
    fn drop(&mut self) {
        let (mut pending, mut moved) = (vec![(self.top.clone(), 0)], 0);
        let mut emptied = Vec::new();
        while let Some((directory, depth)) = pending.pop() {
            if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                continue;
            }
            for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let _ = fs::remove_file(path);
                    continue;
                }
                let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
                moved += 1;
                let shallow = self.top.join(format!("moved{moved}"));
                pending.push(if depth > 8 && fs::rename(&path, &shallow).is_ok() {
                    (shallow, 1)
                } else {
                    (path, depth + 1)
                });
            }
            emptied.push(directory);
        }
        emptied.iter().rev().for_each(|directory| _ = fs::remove_dir(directory));
    }
}
