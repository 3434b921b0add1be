//! Changes for a caller that handles only text. They refuse files that text would corrupt.

use std::io::{BufRead as _, BufReader, Read as _};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::change::Change;
use super::confirm::Operation;
use super::error::{At as _, Error, Result};
use super::patch::{self, replace};
use super::resolve::Place;
use super::write::Write;
use super::{Shared, Workspace, encoding, locked, read};

impl Workspace {
    /// Like [`Self::write`], but refuses to replace a file that cannot have been read as text.
    #[doc(hidden)]
    pub fn write_text(&self, path: &Path, text: &str) -> Result<()> {
        let plan = || {
            self.shared.check_size(path, text.len() as u64)?;
            let place = self.writable(path)?;
            if place.stat.is_some() {
                check_is_utf8(&place)?;
            }
            Ok(Write { shared: &self.shared, place, contents: text.as_bytes() })
        };
        self.change(Operation::Write, &[path], plan).map(drop)
    }

    /// Replaces each old text, which must be in the file once, by its new text. Returns the diff.
    #[doc(hidden)]
    pub fn edit(&self, path: &Path, edits: &[(&str, &str)]) -> Result<String> {
        let diff = Mutex::default();
        self.change(Operation::Patch, &[path], || {
            let place = self.writable(path)?;
            let (contents, shown) = edited(&place, edits)?;
            self.shared.check_size(path, contents.len() as u64)?;
            *locked(&diff) = shown;
            Ok(Edit { shared: &self.shared, place, contents })
        })?;
        Ok(std::mem::take(&mut locked(&diff)))
    }

    /// The diff that [`Self::edit`] would return, or its refusal.
    #[doc(hidden)]
    pub fn try_edit(&self, path: &Path, edits: &[(&str, &str)]) -> Result<String> {
        let tried = self.look("read", path, |place| {
            place.check_writable(&self.shared.guards)?;
            // A failure quotes the file, so it stays out of the log.
            Ok(edited(place, edits))
        });
        Ok(tried??.1)
    }
}

fn edited(place: &Place, edits: &[(&str, &str)]) -> Result<(Vec<u8>, String)> {
    let before = read::contents(place, 0, None)?;
    let failed = |reason| Error::PatchFailed { reason };
    let after = replace::apply(before.clone(), edits).map_err(failed)?;
    if after == before {
        return Err(failed("the edits change nothing".into()));
    }
    let name = place.path.to_string_lossy();
    let diff = match before.len().max(after.len()) as u64 {
        ..=read::DIFF_LIMIT => patch::diff(&name, &name, &before, &after),
        _ => "[the file is too large for a diff]\n".into(),
    };
    Ok((after, diff))
}

fn check_is_utf8(place: &Place) -> Result<()> {
    let mut file = BufReader::new(place.open()?.0);
    let kind = encoding::declared(file.fill_buf().at(&place.path)?).map(|it| it.name());
    let mut piece = Vec::new();
    while kind.is_none() {
        let count = file.by_ref().take(1 << 20).read_to_end(&mut piece).at(&place.path)?;
        match str::from_utf8(&piece) {
            Ok(_) if patch::is_binary(&piece) => break,
            Ok(_) if count == 0 => return Ok(()),
            Ok(_) => piece.clear(),
            // The piece ends inside a character.
            Err(error) if error.error_len().is_none() && count > 0 => {
                piece.drain(..error.valid_up_to());
            }
            Err(_) => break,
        }
    }
    let kind = kind.unwrap_or("not UTF-8 text");
    let problem = format!(
        "is {kind}, and text written over it would lose its bytes; \
                           edit it, or delete it first if it is to be replaced"
    );
    Err(Error::invalid(&place.path, &problem))
}

struct Edit<'a> {
    shared: &'a Shared,
    place: Place,
    contents: Vec<u8>,
}

impl Edit<'_> {
    fn as_write(&self) -> Write<'_> {
        Write { shared: self.shared, place: self.place.clone(), contents: &self.contents }
    }
}

impl Change for Edit<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        self.as_write().paths()
    }

    fn describe(&self) -> Result<(String, String)> {
        let summary = format!("edit '{}'", sandbox_log::text::plain_path(&self.place.path));
        Ok((summary, self.as_write().describe()?.1))
    }

    fn apply(self) -> Result<()> {
        self.as_write().apply()
    }
}
