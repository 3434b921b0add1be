//! The patch engine, through its public interface.

#![allow(clippy::unwrap_used)]

mod anchors;
#[path = "../common/mod.rs"]
mod common;
mod damage;
mod files;
mod forms;
mod generated;
mod hunks;
mod peers;

use std::collections::BTreeMap;
use std::convert::Infallible;

use sandbox::workspace::patch::{self, Change, Failure};

type Tree = BTreeMap<String, String>;

fn tree(files: &[(&str, &str)]) -> Tree {
    files.iter().map(|&(path, contents)| (path.into(), contents.into())).collect()
}

fn plan(
    before: &Tree,
    text: &str,
    only_path: Option<&str>,
) -> Result<Vec<Change>, Failure<Infallible>> {
    patch::plan(text, only_path, |path| {
        Ok(before.get(path).map(|contents| contents.clone().into_bytes()))
    })
}

/// The tree after the patch, or the message.
fn apply(before: &Tree, text: &str, only_path: Option<&str>) -> Result<Tree, String> {
    let mut after = before.clone();
    for change in plan(before, text, only_path).map_err(|failure| failure.to_string())? {
        match change {
            Change::Write { path, contents, creates, .. } => {
                assert_eq!(
                    after.insert(path, String::from_utf8(contents).unwrap()).is_none(),
                    creates
                );
            }
            Change::Delete { path } => assert!(after.remove(&path).is_some()),
        }
    }
    Ok(after)
}

#[track_caller]
fn patched(before: &str, text: &str) -> String {
    apply(&tree(&[("f", before)]), text, Some("f")).unwrap().remove("f").unwrap()
}

#[track_caller]
fn refused(before: &str, text: &str, reason: &str) {
    let message = apply(&tree(&[("f", before)]), text, Some("f")).unwrap_err();
    assert!(message.contains(reason), "{text}\n=> {message}");
}
