//! The tools that give names: `list_directory`, `glob` and `directory_tree`.

use serde::Serialize;

use super::project::{Project, globs};
use super::{Caller, read};
use crate::text::plain_path;
use crate::workspace::{EntryType, Error, Result};

/// More names than this are of no use to a model.
const MOST_NAMES: usize = 5000;

pub fn directory(caller: &Caller, path: &str) -> Result<String> {
    let entries = caller.workspace.list(path)?;
    let lines = entries.iter().map(|entry| match (plain_path(&entry.name), entry.size) {
        (name, _) if entry.kind == EntryType::Directory => format!("{name}/"),
        (name, Some(size)) => format!("{name} ({size} bytes)"),
        (name, None) => format!("{name} ({})", entry.kind),
    });
    Ok(read::join(lines, caller.limit()))
}

pub fn glob(caller: &Caller, pattern: &str, path: &str) -> Result<String> {
    let root = format!("{}/", caller.workspace.root().to_string_lossy());
    let (pattern, path) = match pattern.strip_prefix(&root) {
        Some(_) => (&pattern[root.len() - 1..], "."),
        None => (pattern, path),
    };
    let globs = globs(&[pattern])?;
    let mut project = Project::new(caller, "glob", path)?;
    let mut text = String::new();
    let mut count = 0;
    while let Some(found) = project.next_file()? {
        if !globs.is_match(project.below(&found)) {
            continue;
        }
        let line = plain_path(&found.path) + "\n";
        if count == MOST_NAMES || text.len() + line.len() > caller.limit() {
            return Ok(text + "[truncated: there are more files; narrow the pattern or path]");
        }
        text += &line;
        count += 1;
    }
    if text.is_empty() {
        text = format!("no files match\n{}", project.ignored_hint());
    }
    Ok(text + &project.gaps().unwrap_or_default())
}

#[derive(Serialize)]
struct Node {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<Vec<Node>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ignored: bool,
}

pub fn tree(caller: &Caller, path: &str, excluded: &[String]) -> Result<String> {
    let excluded = globs(excluded)?;
    let mut project = Project::new(caller, "tree", path)?;
    if project.is_one_file() {
        return Err(Error::NotDirectory { path: path.into() });
    }
    let mut top = Vec::new();
    let mut size = 0;
    let mut count = 0;
    let mut note = None;
    while let Some(found) = project.next_entry()? {
        if excluded.is_match(project.below(&found)) {
            continue;
        }
        let name = plain_path(found.name());
        // At most: the name with every character escaped, seven indented lines, and their keys.
        size += 2 * name.len() + 7 * 4 * found.depth + 80;
        count += 1;
        if count > MOST_NAMES || size > caller.limit() {
            note = Some("[truncated: there is more; give a path below, or excludePatterns]".into());
            break;
        }
        let is_dir = found.kind == EntryType::Directory;
        let ignored = is_dir && project.is_ignored(&found);
        if is_dir && !ignored {
            project.enter(&found);
        }
        let (kind, children) =
            if is_dir { ("directory", Some(Vec::new())) } else { ("file", None) };
        insert(&mut top, found.depth, Node { name, kind, children, ignored });
    }
    for name in note.into_iter().chain(project.gaps()) {
        top.push(Node { name, kind: "note", children: None, ignored: false });
    }
    serde_json::to_string_pretty(&top).map_err(|error| Error::from_io(path, error.into()))
}

/// The walk is depth first, so a node's parent is the last one at the depth above it.
fn insert(siblings: &mut Vec<Node>, depth: usize, node: Node) {
    match siblings.last_mut().and_then(|last| last.children.as_mut()) {
        Some(children) if depth > 1 => insert(children, depth - 1, node),
        _ => siblings.push(node),
    }
}
