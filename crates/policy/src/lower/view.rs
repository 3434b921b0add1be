//! Turns the steps that build the root of `full` isolation into the view of `basic`: a table for the
//! broker, and a scratch directory for all that is not the host's.
//!
//! The top of that directory holds our program and the RPC's socket.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_confine::spec::{Mount, Node, Passage, Place, Step};
use sandbox_guard::PathMap;

use super::{Host, OWN_DIRECTORY, cache_part};

/// The part of the scratch directory that has each private directory and file under its path.
pub const ROOT: &str = "root";
/// The part that is `$TMPDIR`. It is at its own path, which spares most programs a detour.
pub const TEMPORARY: &str = "tmp";

pub struct View<'a> {
    scratch: &'a Path,
    pub places: PathMap<Place>,
    pub nodes: Vec<Node>,
    /// The real directories whose programs may run.
    pub executable: Vec<PathBuf>,
    /// The real directories that the command may write, and that outlast the run.
    pub lasting: Vec<PathBuf>,
    /// Those that exist once the nodes so far are made.
    directories: BTreeSet<PathBuf>,
}

impl<'a> View<'a> {
    pub fn of(steps: Vec<Step>, passages: &[Passage], host: &'a Host) -> Self {
        let mut view = Self {
            scratch: &host.scratch,
            places: PathMap::default(),
            nodes: Vec::new(),
            executable: Vec::new(),
            lasting: Vec::new(),
            directories: host.caches.iter().chain([&host.scratch]).cloned().collect(),
        };
        view.add_private(Path::new(OWN_DIRECTORY), false);
        let mut nodes = Vec::new();
        for step in steps {
            match step {
                Step::Make(node) => nodes.push(node),
                Step::Mount { path, mount } => view.add_mount(path, mount, host),
            }
        }
        nodes.retain(|node| !node.path().starts_with(Path::new(OWN_DIRECTORY).join("bin")));
        nodes.push(Node::Directory { path: host.scratch.clone() });
        for node in nodes {
            view.add_node(node);
        }
        view.add_place(host.scratch.clone(), None, false);
        view.add_place(host.scratch.join(TEMPORARY), None, true);
        view.make_directory(&host.scratch.join(TEMPORARY));
        for Passage { path, source } in passages {
            let (source, writable) = match view.places.over(source) {
                Some((_, place)) if path == source => {
                    (None, place.writable && place.source.is_none())
                }
                _ => (Some(view.real(source)), true),
            };
            if writable {
                view.places.insert(path.clone(), Place { source, writable, is_passage: true });
            }
        }
        view
    }

    /// Where the command's `path` really is.
    pub fn real(&self, path: &Path) -> PathBuf {
        match self.places.over(path) {
            Some((top, Place { source: Some(source), .. })) => source
                .components()
                .chain(path.strip_prefix(top).unwrap_or(path).components())
                .collect(),
            _ => path.into(),
        }
    }

    pub fn add_place(&mut self, path: PathBuf, source: Option<PathBuf>, writable: bool) {
        self.places.insert(path, Place { source, writable, is_passage: false });
    }

    fn add_mount(&mut self, path: PathBuf, mount: Mount, host: &Host) {
        match (mount, &host.caches) {
            (Mount::Bind { source, flags, .. }, _) if source == path => {
                self.add_place(path, None, flags.writable);
            }
            (Mount::Bind { source, flags, .. }, _) if flags.writable => {
                self.add_lasting(path, source)
            }
            (Mount::Private { writable, executable, .. }, _) => {
                self.add_private(&path, writable);
                self.executable.extend(executable.then(|| self.in_root(&path)));
            }
            // With no overlay, the host's contents do not show through.
            (Mount::Cache { .. }, Some(caches)) => {
                let cache = cache_part(caches, "plain", &path);
                self.make_directory(&cache);
                self.add_lasting(path, cache);
            }
            (Mount::File { contents }, _) => {
                let file = self.scratch.join(format!("file{}", self.nodes.len()));
                self.nodes.push(Node::File { path: file.clone(), contents });
                self.add_place(path, Some(file), false);
            }
            // Our program and the terminals are found at their real paths.
            _ => {}
        }
    }

    fn add_lasting(&mut self, path: PathBuf, source: PathBuf) {
        self.lasting.push(source.clone());
        self.add_place(path, Some(source), true);
    }

    fn add_private(&mut self, path: &Path, writable: bool) {
        let real = self.in_root(path);
        self.make_directory(&real);
        self.add_place(path.into(), Some(real), writable);
    }

    /// Outside the private directories the host has the directories, links and mount points already.
    fn add_node(&mut self, mut node: Node) {
        let (path, real) = (node.path().clone(), self.in_root(node.path()));
        let parent = path.parent().unwrap_or(&path);
        if self.real(parent) != self.in_root(parent) {
            let is_file = matches!(node, Node::File { .. } | Node::Copy { .. });
            if !is_file || self.places.contains_key(&path) {
                return;
            }
            self.add_place(path, Some(real.clone()), false);
        }
        if matches!(node, Node::Directory { .. }) {
            return self.make_directory(&real);
        }
        self.make_directory(&real.with_file_name(""));
        *node.path_mut() = real;
        self.nodes.push(node);
    }

    fn in_root(&self, path: &Path) -> PathBuf {
        self.scratch.join(ROOT).components().chain(path.components().skip(1)).collect()
    }

    fn make_directory(&mut self, path: &Path) {
        if self.directories.insert(path.into()) {
            self.make_directory(path.parent().unwrap_or(path));
            self.nodes.push(Node::Directory { path: path.components().collect() });
        }
    }
}

/// The path by which a command knows the private directory at `real`. Any other stays as it is.
pub fn out_of_scratch(real: PathBuf) -> PathBuf {
    let is_root = |above: &&Path| above.ends_with(ROOT) && above.join(&OWN_DIRECTORY[1..]).exists();
    match real.ancestors().find(is_root).and_then(|root| real.strip_prefix(root).ok()) {
        Some(rest) => Path::new("/").join(rest),
        None => real,
    }
}
