//! The directory that stands in for the private /tmp, home and /dev/sandbox of `full` isolation.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{CWD, Mode};
use sandbox_sys::remove::remove_tree;

use crate::mounts::make;
use crate::spec::Basic;

/// Removed when it is dropped, which must be after the last process has ended.
pub struct Scratch<'a>(&'a Path);

impl<'a> Scratch<'a> {
    pub fn create(basic: &'a Basic) -> io::Result<Self> {
        rustix::fs::mkdir(&basic.scratch, Mode::RWXU)?;
        let scratch = Self(&basic.scratch);
        for node in &basic.nodes {
            make(CWD.as_fd(), node, |path| path)?;
        }
        Ok(scratch)
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // What stays is the user's alone, and the run's result must still be reported.
        let _ = remove_tree(CWD, self.0.as_os_str());
    }
}
