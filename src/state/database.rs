//! SQLite databases, which are several files that only make sense together.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::file::{Spot, persist};

const EXTENSIONS: [&str; 3] = ["db", "sqlite", "sqlite3"];

pub fn is_part(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    EXTENSIONS.contains(&extension.split('-').next().unwrap_or_default())
}

/// Copies the database whose main file is `source`, unless the command has one: a part from each
/// side would make a damaged database.
pub fn copy_once(source: &Spot, own: &Spot) -> io::Result<()> {
    let is_main = own.path.extension().is_some_and(|it| EXTENSIONS.map(OsStr::new).contains(&it));
    if !is_main || own.node()?.is_some() {
        return Ok(());
    }
    persist(|| {
        let Some(node) = source.node()? else { return Ok(()) };
        // The logs come first, so that nothing opens the database without them.
        for suffix in ["-wal", "-journal"] {
            let [from, to] = [source, own].map(|spot| {
                let mut path = spot.path.clone().into_os_string();
                path.push(suffix);
                Spot { tree: spot.tree.clone(), path: path.into() }
            });
            let _ = to.tree.remove(&to.path);
            if let Some(node) = from.node()? {
                from.copy_to(node, &to)?;
            }
        }
        source.copy_to(node, own)?;
        if source.stamp() == Some(node.stamp()) {
            return Ok(());
        }
        own.tree.remove(&own.path).and(Err(ErrorKind::Interrupted.into()))
    })
}
