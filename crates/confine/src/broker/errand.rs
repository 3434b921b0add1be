//! Opens a granted file that the host has replaced. Landlock's rule stays with the old one, so this
//! is done by init's first thread, which has no rules.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use sandbox_sys::handle::{by_handle, open_resolved};

use super::view::type_of;

/// `None` ends them.
type Errand = Option<(PathBuf, OFlags, Sender<io::Result<OwnedFd>>)>;

#[derive(Clone)]
pub struct Errands(Sender<Errand>);

pub fn pair() -> (Errands, Receiver<Errand>) {
    let (sender, receiver) = channel();
    (Errands(sender), receiver)
}

pub fn run(errands: Receiver<Errand>) {
    while let Ok(Some((path, flags, reply))) = errands.recv() {
        let open = |file: OwnedFd| match type_of(&fs::fstat(&file)?).is_file() {
            true => Ok(fs::open(by_handle(&file), flags, Mode::empty())?),
            false => Err(Errno::ACCESS.into()),
        };
        // The one who asked waits for it.
        let _ = reply.send(open_resolved(&path).and_then(open));
    }
}

impl Errands {
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let (reply, answer) = channel();
        let flags = flags - OFlags::CREATE - OFlags::NOFOLLOW;
        self.0.send(Some((path.into(), flags, reply))).map_err(|_| Errno::ACCESS)?;
        answer.recv().map_err(|_| Errno::ACCESS)?
    }
}

/// Ends [`run`] when it is dropped.
pub struct Ending(pub Errands);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.0.0.send(None);
    }
}
