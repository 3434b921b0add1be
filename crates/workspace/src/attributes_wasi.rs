//! `attributes.rs` for WASI, which has no modes, owners or extended attributes.

use std::fs::File;
use std::io;

#[derive(Clone)]
pub struct Attributes {
    pub mode: u32,
}

impl Attributes {
    pub fn of(_file: &File) -> io::Result<Self> {
        Ok(Self { mode: 0o666 })
    }

    pub fn for_copy(self, _replaced: Option<Self>) -> Self {
        self
    }

    pub fn give_to(self, file: &File) -> io::Result<()> {
        if file.metadata()?.is_dir() { Ok(()) } else { super::dir::check_mode(self.mode) }
    }
}

pub fn drop_privilege(_file: &File, _mode: u32) -> io::Result<()> {
    Ok(())
}
