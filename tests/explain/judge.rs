//! For any tree and patterns, `why`, the file operations, whitelisted tools and a review allow what
//! the kernel allows a command, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;

use crate::common::{Fixture, Run, SECRET, is_basic, part_needs_full};

/// Few names, so that patterns match and links collide.
const NAMES: [&str; 3] = ["a", "b", "c.pem"];
const PATTERNS: [&str; 12] = [
    "/a", "/b/", "a", "b/", "*.pem", "/a/b", "/b/a/", "/a/*", "**/b/a", "/*/c.pem", "/b/**",
    "a/b/a",
];

/// Flags and trees that few seeds give.
const PICKED: [(&str, &str); 5] = [
    ("--protect=/a/b", "echo SECRET > a"),
    ("--protect=/a/b", "mkdir b; echo SECRET | tee b/a b/b; ln -s b a"),
    ("--hide=/a/b", "mkdir b; ln -s b a"),
    ("--hide=/a/b", "mkdir b; ln -s b a; ln -s ../c.pem b/b; echo SECRET > c.pem"),
    ("--hide=/a --protect=/a", "true"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operation {
    Read,
    Append,
    Create,
    Remove,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Route {
    Unconfined,
    Kernel,
    Why,
    FileOperations,
    Tool,
    Review,
}

struct World {
    /// The script that builds the tree.
    tree: String,
    flags: Vec<String>,
}

impl World {
    fn random(rng: &mut Rng) -> Self {
        let mut tree = String::new();
        let mut directories = vec![String::new()];
        while let Some(directory) = directories.pop() {
            let depth = directory.matches('/').count();
            for name in NAMES {
                let path = format!("{directory}{name}");
                match rng.usize(..8) + depth * 2 {
                    0..5 => {
                        tree += &format!("mkdir {path}\n");
                        directories.push(path + "/");
                    }
                    5 => {
                        let names: Vec<_> =
                            (0..rng.usize(1..3)).map(|_| pick(rng, &NAMES)).collect();
                        tree +=
                            &format!("ln -s {}{} {path}\n", "../".repeat(depth), names.join("/"));
                    }
                    6 | 8 | 9 => tree += &format!("echo {SECRET} > {path}\n"),
                    _ => {}
                }
            }
        }
        let mut flags = Vec::new();
        for flag in ["--hide", "--protect"] {
            for index in 0..rng.usize(..3) {
                let not = if index > 0 && rng.bool() { "!" } else { "" };
                flags.push(format!("{flag}={not}{}", pick(rng, &PATTERNS)));
            }
        }
        Self { tree, flags }
    }

    fn build(&self) -> Fixture {
        let fixture = Fixture::new();
        fixture.host(&self.tree).ok();
        fixture
    }

    /// The paths on which `operation` takes effect by this `route`, as seen from outside.
    fn allowed(&self, route: Route, operation: Operation, paths: &[String]) -> BTreeSet<String> {
        let fixture = self.build();
        let flags = self.flags.iter().map(|flag| format!("'{flag}' ")).collect::<String>();
        let mut script = String::new();
        for path in paths {
            script += &format!("{} 2> /dev/null\n", attempt(route, operation, path, &flags));
        }
        script += "true";
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        let output = match route {
            Route::Kernel => fixture.run(&flags, &script).ok(),
            Route::Review => {
                let output = fixture.run(&[&["--review"], &flags[..]].concat(), &script).ok();
                fixture.sandbox(&["review", "apply"]).outcome();
                output
            }
            _ => fixture.host(&script).ok(),
        };
        let has_line = |text: &str, path: &str| text.lines().any(|line| line == path);
        let took_effect = |path: &&String| match operation {
            _ if route == Route::Why => has_line(&output, path),
            Operation::Read => has_line(&output, path),
            Operation::Append | Operation::Create => {
                fs::read_to_string(fixture.path(path)).is_ok_and(|text| has_line(&text, path))
            }
            Operation::Remove => fixture.path(path).symlink_metadata().is_err(),
        };
        paths.iter().filter(took_effect).cloned().collect()
    }

    /// The paths on which `operation` makes sense, chosen so that no attempt disturbs another.
    fn candidates(&self, operation: Operation) -> Vec<String> {
        let fixture = self.build();
        let mut paths = Vec::from(NAMES.map(String::from));
        for index in 0..NAMES.len() + NAMES.len().pow(2) {
            paths.extend(NAMES.map(|name| format!("{}/{name}", paths[index])));
        }
        let mut by_place = BTreeMap::new();
        for path in paths {
            let full = fixture.path(&path);
            let Ok(parent) = full.parent().unwrap().canonicalize() else { continue };
            let (place, entry) = (parent.join(full.file_name().unwrap()), full.symlink_metadata());
            match operation {
                Operation::Read | Operation::Append if full.is_file() => {
                    by_place.insert(full, path)
                }
                Operation::Create if parent.is_dir() && entry.is_err() => {
                    by_place.insert(place, path)
                }
                Operation::Remove if place == full && entry.is_ok_and(|it| !it.is_dir()) => {
                    by_place.insert(place, path)
                }
                _ => None,
            };
        }
        by_place.into_values().collect()
    }

    /// Returns how many attempts were allowed, and how many denied.
    fn assert_agreement(&self, operation: Operation) -> (usize, usize) {
        let paths = self.candidates(operation);
        assert_eq!(self.allowed(Route::Unconfined, operation, &paths).len(), paths.len());
        let fixture = self.build();
        let ask_why = |operation: &str, path: &str| {
            let mut why = fixture.sandbox(&["why", operation, path]);
            why.args(&self.flags).outcome().stdout
        };

        let by_kernel = self.allowed(Route::Kernel, operation, &paths);
        for route in [Route::Why, Route::Tool, Route::FileOperations, Route::Review] {
            let is_refused = is_basic() && route == Route::Review;
            if is_refused || (route, operation) == (Route::Why, Operation::Remove) {
                continue;
            }
            let allowed = self.allowed(route, operation, &paths);
            let context =
                format!("{operation:?} by {route:?} with {:?} in\n{}", self.flags, self.tree);
            assert!(allowed.is_subset(&by_kernel), "{allowed:?} > {by_kernel:?}: {context}");
            for path in by_kernel.difference(&allowed) {
                // No mount can cover what does not exist, so only a command can create a hidden path.
                let is_new_and_hidden = operation == Operation::Create
                    && matches!(route, Route::FileOperations | Route::Review)
                    && ask_why("--op=write", path).contains("hidden from then on");
                // The file operations also refuse to write through a link in a protected directory.
                let is_link_denied = |flag| {
                    let directories = link_directories(&fixture, path);
                    directories.iter().any(|it| ask_why(flag, it).starts_with("denied"))
                };
                let is_by_guarded_link = route == Route::FileOperations
                    && match operation {
                        Operation::Append | Operation::Create => is_link_denied("--op=write"),
                        Operation::Read | Operation::Remove => false,
                    };
                // A link on the way to a protected path gets a cover only if that path exists.
                let is_link_on_the_way = operation == Operation::Remove
                    && matches!(route, Route::FileOperations | Route::Review)
                    && fixture.path(path).is_symlink()
                    && self.flags.iter().any(|flag| flag.starts_with("--protect"));
                let is_expected = is_new_and_hidden || is_by_guarded_link || is_link_on_the_way;
                assert!(is_expected, "{path} is denied: {context}");
            }
        }
        (by_kernel.len(), paths.len() - by_kernel.len())
    }
}

/// The directories that hold the links on the way to `path`.
fn link_directories(fixture: &Fixture, path: &str) -> Vec<String> {
    let links = sandbox_sys::resolve::resolve(&fixture.path(path)).unwrap().links;
    links.iter().map(|(link, _)| link.parent().unwrap().display().to_string()).collect()
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

/// A shell command. A read or an answer prints `path` on success, and a write puts it in the file.
fn attempt(route: Route, operation: Operation, path: &str, flags: &str) -> String {
    use Operation::{Append, Create, Read, Remove};
    let read = |reader: String| format!("{reader} {path} | grep -q {SECRET} && echo {path}");
    let (fs, tool) = (format!("sandbox fs -y {flags}"), format!("sandbox exec {flags}--"));
    match (route, operation) {
        (Route::Why, Read) => format!("sandbox why {flags}{path} > /dev/null && echo {path}"),
        (Route::Why, _) => {
            format!("sandbox why {flags}--op=write {path} > /dev/null && echo {path}")
        }
        (Route::FileOperations, Read) => read(format!("{fs}read")),
        (Route::FileOperations, Append) => format!("echo {path} | {fs}append {path}"),
        (Route::FileOperations, Create) => format!("echo {path} | {fs}write {path}"),
        (Route::FileOperations, Remove) => format!("{fs}delete {path}"),
        (Route::Tool, Read) => read(format!("{tool} cat")),
        (Route::Tool, Append | Create) => {
            format!("{tool} awk 'BEGIN {{ print \"{path}\" >> \"{path}\" }}'")
        }
        (Route::Tool, Remove) => format!("{tool} find {path} -maxdepth 0 -delete"),
        (_, Read) => read("cat".into()),
        (_, Append | Create) => format!("echo {path} | tee -a {path} > /dev/null"),
        (_, Remove) => format!("rm -f {path}"),
    }
}

fn assert_agreement_in_all_worlds(operation: Operation) {
    let _ = part_needs_full("the review, which needs an overlay");
    let mut worlds = Vec::new();
    for (flags, tree) in PICKED {
        let flags = flags.split(' ').map(String::from).collect();
        worlds.push(World { tree: tree.replace("SECRET", SECRET), flags });
    }
    let seeds = std::env::var("JUDGE_SEEDS").map_or(12, |count| count.parse().unwrap());
    worlds.extend((0..seeds).map(|seed| World::random(&mut Rng::with_seed(seed))));

    let (mut allowed, mut denied) = (0, 0);
    for world in worlds {
        let counts = world.assert_agreement(operation);
        (allowed, denied) = (allowed + counts.0, denied + counts.1);
    }
    assert!(allowed >= 5 && denied >= 5, "{allowed} allowed and {denied} denied");
}

#[test]
fn all_agree_on_reading() {
    assert_agreement_in_all_worlds(Operation::Read);
}

#[test]
fn all_agree_on_changing() {
    assert_agreement_in_all_worlds(Operation::Append);
}

#[test]
fn all_agree_on_creating() {
    assert_agreement_in_all_worlds(Operation::Create);
}

#[test]
fn all_agree_on_removing() {
    assert_agreement_in_all_worlds(Operation::Remove);
}
