//! The cover of a masked file, which races the file's readers after each save on the host.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, FileType, Mode, OFlags};
use sandbox_sys::handle::locate;

use super::{Covers, is, is_gone, times_of};
use crate::mounts::masks;
use crate::mounts::tree::{self, READ_ONLY, relative};

const SAVE_TAKES: Duration = Duration::from_millis(10);

impl Covers<'_> {
    pub(super) fn mask(&mut self, path: &Path, mut target: OwnedFd) -> io::Result<()> {
        let mut is_outdated = self.masks.contains_key(path);
        if !is_outdated {
            let name = self.new_name();
            let mode =
                Mode::from_raw_mode(fs::fstat(&target)?.st_mode & 0o777) | Mode::RUSR | Mode::WUSR;
            fs::mknodat(&self.backstage, &name, FileType::RegularFile, mode, 0)?;
            self.masks.insert(path.into(), name);
            self.fill_mask(path, &target);
        }
        let cover = tree::copy(locate(&self.backstage, &self.masks[path])?, READ_ONLY)?;
        // We wake while the host's rename is still under way, and wait here for its end. The cover
        // is then on the new file before its watchers have heard of it, as a rule.
        while let Err(error) = tree::attach(&cover, &target) {
            let next = locate(&self.root, relative(path))?;
            if !is_gone(&error) || !is(&next, FileType::RegularFile)? {
                return Err(error);
            }
            (target, is_outdated) = (next, true);
        }
        if is_outdated {
            self.fill_mask(path, &target);
        }
        Ok(())
    }

    /// If the real file cannot be read, the copy stays as it was, which gives nothing away.
    pub(super) fn fill_mask(&self, path: &Path, real: &OwnedFd) {
        let fill = |name: &PathBuf| -> io::Result<()> {
            let template = masks::template(self.root.as_fd(), path, &self.spec.guards);
            let text = masks::masked(path, &masks::read_small(real.as_fd())?, &template);
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let copy = File::from(fs::openat(&self.backstage, name, flags, Mode::empty())?);
            copy.write_all_at(&text, 0)?;
            copy.set_len(text.len() as u64)?;
            Ok(fs::futimens(copy, &times_of(&fs::fstat(real)?))?)
        };
        let _ = self.masks.get(path).map(fill);
    }

    /// An editor may move a file away and write a new one. Looking again and again beats being woken.
    pub(super) fn await_return(&mut self, path: &Path) {
        let deadline = Instant::now() + SAVE_TAKES;
        while locate(&self.root, relative(path)).is_err() {
            if self.gone.contains(path) || Instant::now() > deadline {
                self.gone.insert(path.into());
                return;
            }
            std::thread::sleep(Duration::from_micros(1));
        }
        self.gone.remove(path);
    }
}
