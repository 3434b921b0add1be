//! The directory that stands in for the private /tmp, home and /dev/sandbox of `full` isolation.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::policy::Plan;
use crate::policy::plan::Backing;

/// Removed when it is dropped, which must be after the last process has ended.
pub struct Scratch {
    /// The command may read it. It holds our program and the RPC's socket.
    pub top: PathBuf,
    /// The command may write it. It is `$TMPDIR`.
    pub temporary: PathBuf,
    /// Variables that lead the command here.
    pub env: BTreeMap<OsString, OsString>,
}

impl Scratch {
    pub fn create(plan: &Plan) -> io::Result<Self> {
        let name = format!("sandbox-{:08x}", RandomState::new().hash_one(0) as u32);
        let top = (plan.temporary_directories().iter().map(|place| place.join(&name)))
            .find(|top| DirBuilder::new().mode(0o700).create(top).is_ok())
            .ok_or(io::Error::other("no temporary directory is writable; set TMPDIR"))?;
        let mut scratch = Self { temporary: top.join("tmp"), top, env: BTreeMap::new() };
        fs::create_dir(&scratch.temporary)?;
        scratch.env.insert("TMPDIR".into(), scratch.temporary.clone().into());
        if let Some(launcher) = &plan.launcher {
            symlink(launcher, scratch.top.join("sandbox"))?;
        }
        let home = (!plan.shows(&plan.home)).then(|| scratch.temporary.join(".home"));
        let in_home = |path: &Path| Some(home.as_ref()?.join(path.strip_prefix(&plan.home).ok()?));
        if let Some(home) = &home {
            fs::create_dir(home)?;
            scratch.env.insert("HOME".into(), home.into());
        }
        for (index, (path, contents)) in plan.files.iter().enumerate() {
            let file = in_home(path)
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
        let granted = plan
            .grants
            .iter()
            .filter(|(_, grant)| grant.backing == Backing::Host)
            .map(|(path, _)| path);
        for path in granted
            .chain(plan.links.keys())
            .filter(|path| !path.parent().is_some_and(|parent| plan.shows(parent)))
        {
            if let Some(link) = in_home(path).filter(|link| link.symlink_metadata().is_err()) {
                symlink(path, with_parents(&link)?)?;
            }
        }
        Ok(scratch)
    }
}

/// The rest of `path`, if it lies in the home directory of a [`Scratch`].
pub fn below_own_home(path: &Path) -> Option<&Path> {
    let is_top = |top: &Path| {
        top.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"sandbox-"))
    };
    let mut tops = path.ancestors().filter(|above| is_top(above));
    tops.find_map(|top| path.strip_prefix(top.join("tmp/.home")).ok())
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
