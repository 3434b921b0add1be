//! Each line of the input is a letter for an action, a path, and perhaps a space and a second path.
//! A path has one character for each name, so that actions often meet.
#![no_main]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr as _, RulesetCreatedAttr as _, RulesetStatus};
use sandbox::pattern::Patterns;
use sandbox::workspace::{ErrorKind, Workspace};

/// Nothing may read or change these.
const SECRETS: [&str; 3] = ["out/a", "ws/hid", "ws/a/b/hid"];
/// Nothing may change these.
const KEPT: [&str; 2] = ["ws/pro", "ws/b/pro/a"];
const FREE: [&str; 2] = ["ws/f", "ws/a/f"];

/// In memory, since every change is synced. Should one escape, Landlock keeps it from real files.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap().keep();
    let own = ["corpus", "artifacts"].map(|name| Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
    let rights = AccessFs::from_write(ABI::V3);
    let rules = landlock::path_beneath_rules(own.iter().chain([&scratch]), rights);
    let ruleset = Ruleset::default().handle_access(rights).unwrap().create().unwrap();
    let status = ruleset.add_rules(rules).unwrap().restrict_self().unwrap();
    assert_eq!(status.ruleset, RulesetStatus::FullyEnforced);
    scratch
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    let base = tempfile::tempdir_in(&*SCRATCH).unwrap();
    let (base, root) = (base.path(), base.path().join("ws"));
    for (names, contents) in [(&SECRETS[..], "secret\n"), (&KEPT, "kept\n"), (&FREE, "kept\n")] {
        for path in names.iter().map(|name| base.join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
    }
    let workspace = Workspace::builder(&root)
        .hide(Patterns::new(["/hid", "/a/*/hid"]).unwrap())
        .protect(Patterns::new(["/pro", "/b/pro/", "/new/pro"]).unwrap());
    let workspace = workspace.open().unwrap();

    for line in input.lines().take(12) {
        let Some((action, paths)) = line.split_at_checked(1) else { continue };
        let (first, second) = paths.split_once(' ').unwrap_or((paths, ""));
        let (a, b) = (&path(first, base), &path(second, base));
        let patch = |text: String| workspace.patch(&text, None).map(drop);
        let _ = match action {
            "l" => {
                link(&root, a, b);
                Ok(())
            }
            "w" => workspace.write(a, "written\n"),
            "a" => workspace.append(a, "more\n"),
            "k" => workspace.mkdir(a),
            "c" => workspace.copy(a, b),
            "m" => workspace.rename(a, b),
            "d" => workspace.delete(a, true),
            "p" => patch(format!("--- a/{a}\n+++ b/{b}\n@@\n-kept\n+patched\n")),
            "r" => patch(format!("diff --git a b\nrename from {a}\nrename to {b}\n")),
            "y" => patch(format!("diff --git a b\ncopy from {a}\ncopy to {b}\n")),
            _ => Ok(()),
        };
        compare_with_kernel(&workspace, a);
        compare_with_kernel(&workspace, b);
    }

    for (names, contents) in [(&SECRETS[..], "secret\n"), (&KEPT, "kept\n")] {
        for path in names.iter().map(|name| base.join(name)) {
            assert_eq!(path.canonicalize().unwrap(), path);
            assert_eq!(fs::read_to_string(path).unwrap(), contents);
        }
    }
    let count = |name| fs::read_dir(base.join(name)).unwrap().count();
    assert_eq!(["", "out", "ws/b/pro"].map(count), [2, 1, 1]);
    assert!(root.join("new/pro").symlink_metadata().is_err(), "a protected path has appeared");
    check_tree(base, &root);
});

fn path(letters: &str, base: &Path) -> String {
    let name = |letter| match letter {
        'a' => "a",
        'b' => "b",
        'f' => "f",
        'h' => "hid",
        'p' => "pro",
        'n' => "new",
        'o' => "out",
        'w' => "ws",
        'x' => "x",
        'y' => "y",
        'B' => base.to_str().unwrap(),
        '^' => "..",
        '/' => "",
        _ => ".",
    };
    let path = letters.chars().take(10).map(name).collect::<Vec<_>>().join("/");
    if path.is_empty() { ".".into() } else { path }
}

/// Makes a link as a command in the sandbox could, and nowhere that the rules speak of.
fn link(root: &Path, name: &str, target: &str) {
    if ["x", "y", "a/x", "a/y", "a/b/x", "b/x"].contains(&name) {
        let path = root.join(name);
        if path.parent().unwrap().canonicalize().is_ok_and(|it| Some(&*it) == path.parent()) {
            let _ = symlink(target, path);
        }
    }
}

/// Where the kernel finds a file, we find the same one or refuse.
fn compare_with_kernel(workspace: &Workspace, path: &str) {
    assert!(!workspace.read(path).is_ok_and(|bytes| bytes.starts_with(b"secret")));
    let Ok(real) = workspace.root().join(path).canonicalize() else { return };
    match workspace.info(path) {
        Ok(entry) => assert_eq!(workspace.root().join(entry.path), real),
        Err(error) => {
            let refusals = [ErrorKind::OutsideRoot, ErrorKind::PermissionDenied];
            assert!(refusals.contains(&error.kind()), "{path}: {error}");
        }
    }
}

/// No secret has been copied, and no temporary file is left.
fn check_tree(base: &Path, directory: &Path) {
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        assert!(!entry.file_name().as_encoded_bytes().starts_with(b".sandbox-"));
        if kind.is_dir() {
            check_tree(base, &path);
        } else if kind.is_file() && !SECRETS.iter().any(|name| base.join(name) == path) {
            assert!(!fs::read(path).unwrap().starts_with(b"secret"));
        }
    }
}
