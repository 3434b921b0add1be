//! `append`. It writes to the file itself, so that a log's other writers go on unharmed.

use std::fs::File;
use std::io::{self, Seek as _, Write as _};
use std::path::{Path, PathBuf};

use sandbox_log::text::plain_path;

use super::attributes::drop_privilege;
use super::change::Change;
use super::confirm::Operation;
use super::error::{At as _, Error, Result};
use super::resolve::{Place, check_regular};
use super::transaction::Transaction;
use super::write::{make_file, preview};
use super::{Shared, Workspace, encoding, read, sparse};

/// A kill can cut a longer write short, so that is entered in the journal first.
const PAGE: usize = 4096;

impl Workspace {
    /// Adds these very bytes to the end of a file, which must exist.
    pub fn append(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        self.change(Operation::Append, &[path], || self.plan_append(path, contents)).map(drop)
    }

    /// Like [`Self::append`], but refuses a file whose encoding the text would corrupt.
    pub fn append_text(&self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = path.as_ref();
        let plan = || {
            let append = self.plan_append(path, text.as_bytes())?;
            match check_encoding(&append.place, text) {
                // The encoding of a write-only log cannot be checked.
                Ok(()) | Err(Error::PermissionDenied { .. }) => Ok(append),
                Err(error) => Err(error),
            }
        };
        self.change(Operation::Append, &[path], plan).map(drop)
    }

    fn plan_append<'a>(&'a self, path: &Path, contents: &'a [u8]) -> Result<Append<'a>> {
        let place = self.writable(path)?;
        self.shared.check_size(path, place.existing()?.size + contents.len() as u64)?;
        Ok(Append { shared: &self.shared, place, contents })
    }
}

/// Reads only the file's start and end, so that appending to a long log stays cheap.
fn check_encoding(place: &Place, text: &str) -> Result<()> {
    // Text with NUL bytes is itself in another encoding, or no text.
    if text.contains('\0') || text.is_empty() {
        return Ok(());
    }
    let offset = place.existing()?.size.saturating_sub(if text.is_ascii() { 2 } else { 1 << 20 });
    let start = read::contents(place, 0, Some(4))?;
    let end = read::contents(place, offset, None)?;
    let is_inside_character = |byte: &&u8| offset > 0 && **byte & 0xc0 == 0x80;
    let end = &end[end.iter().take(3).take_while(is_inside_character).count()..];
    // A log that was truncated under its writer has NUL bytes at its start, and is text after them.
    let end =
        &end[end.iter().take_while(|&&byte| byte == 0).count().min(end.len().saturating_sub(2))..];
    encoding::check_start(&start)
        .and_then(|()| encoding::check_part(end, text.is_ascii()))
        .map_err(|problem| Error::invalid(&place.path, &problem))
}

struct Append<'a> {
    shared: &'a Shared,
    place: Place,
    contents: &'a [u8],
}

impl Change for Append<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let (path, size) = (plain_path(&self.place.path), self.contents.len());
        let diff = preview(None, &self.place.path, self.contents)?;
        Ok((format!("append {size} bytes to '{path}'"), diff))
    }

    fn apply(self) -> Result<()> {
        let Self { shared, place, contents } = self;
        let (file, stat) = place.dir.open_to_append(&place.name).at(&place.path)?;
        check_regular(&stat, &place.path)?;
        let mut transaction = Transaction::new(shared);
        // Replace the file if writing in place would also change another name of it, which may be
        // protected or outside, or would keep a setuid bit.
        if stat.has_other_names || (stat.mode > 0o777 && drop_privilege(&file, stat.mode).is_err())
        {
            drop(file);
            let (old, _) = place.open()?;
            let attributes = place.attributes()?;
            #[cfg(target_os = "linux")]
            if sandbox_sys::lease::has_writers(&old).unwrap_or(false) {
                let problem = "has other hard links, so an append replaces it, and would cut off \
                               the program that is writing it; remove those links, or wait";
                return Err(Error::invalid(&place.path, problem));
            }
            let fill = |file: &mut File| {
                sparse::copy(&old, file, &|| shared.check_open().map_err(io::Error::other))?;
                file.seek(io::SeekFrom::End(0))?;
                file.write_all(contents)
            };
            let step = transaction.put(&place);
            transaction.stage(step, |dir, name| {
                make_file(dir, name, Some(attributes), None, fill).at(&place.path)
            })?;
            return transaction.commit();
        }
        if contents.len() > PAGE {
            transaction.announce_append(&place, stat.size, contents)?;
        }
        write_once(file, contents).at(&place.path)
    }
}

/// One write, so that no other writer's bytes come between ours.
fn write_once(mut file: File, contents: &[u8]) -> io::Result<()> {
    let written = file.write(contents)?;
    if written < contents.len() {
        let end = file.stream_position()?;
        if file.metadata()?.len() == end {
            file.set_len(end - written as u64)?;
        }
        return Err(io::ErrorKind::StorageFull.into());
    }
    file.sync_data()
}
