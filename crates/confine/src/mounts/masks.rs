//! The contents of a masked file's cover. The plan asks too, to learn whether a file needs one.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, FileType};
use sandbox_guard::{Guards, mask};
use sandbox_sys::handle::{by_handle, locate};

/// What these say is public, also where the file beside them repeats it.
pub const TEMPLATES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];

/// The contents of what `handle` refers to, if that is a regular file small enough to mask.
pub fn read_small(handle: BorrowedFd) -> io::Result<Vec<u8>> {
    let (status, mut bytes) = (fs::fstat(handle)?, Vec::new());
    let is_file = FileType::from_raw_mode(status.st_mode) == FileType::RegularFile;
    if !is_file || status.st_size as u64 > mask::MAX_BYTES {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // A lease on it must not hold us up.
    let flags = fs::OFlags::RDONLY | fs::OFlags::NONBLOCK | fs::OFlags::CLOEXEC;
    File::from(fs::open(by_handle(handle), flags, fs::Mode::empty())?)
        .take(mask::MAX_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of the template beside the absolute `path` in the tree `root`, unless it is guarded.
pub fn template<O: Clone>(root: BorrowedFd, path: &Path, covers: &Guards<O>) -> Vec<u8> {
    for name in TEMPLATES.map(|name| path.with_file_name(name)) {
        let found = locate(root, super::tree::relative(&name));
        if covers.paths().get(&name).is_none_or(|guard| !guard.kind.conceals())
            && let Ok(text) = found.and_then(|file| read_small(file.as_fd()))
        {
            return text;
        }
    }
    Vec::new()
}

/// What the command reads at `path`, in place of `real`.
pub fn masked(path: &Path, real: &[u8], template: &[u8]) -> Vec<u8> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    if is_git_config(path) { mask::mask_git_config(real) } else { mask::mask(name, real, template) }
}

pub fn is_git_config(path: &Path) -> bool {
    let mut above = path.ancestors().skip(1);
    (path.ends_with("config") || path.ends_with("config.worktree"))
        && above.any(|it| it.as_os_str().as_encoded_bytes().ends_with(b".git"))
}
