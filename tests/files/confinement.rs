//! No operation leaves the root, reads what is hidden or changes what is protected.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use sandbox::pattern::Patterns;
use sandbox::workspace::ErrorKind::*;
use sandbox::workspace::{ErrorKind, Workspace};

use crate::common::{Fixture, SECRET};
use crate::{fs, kind, snapshot, with_workspace};

fn with_rules(fixture: &Fixture, hide: &[&str], protect: &[&str]) -> Workspace {
    let builder = Workspace::builder(&fixture.workspace).hide(Patterns::new(hide).unwrap());
    builder.protect(Patterns::new(protect).unwrap()).open().unwrap()
}

/// How each way of reading `path` fails.
fn reads(workspace: &Workspace, path: &str) -> [ErrorKind; 7] {
    [
        kind(workspace.read(path)),
        kind(workspace.open_file(path)),
        kind(workspace.list(path)),
        kind(workspace.info(path)),
        kind(workspace.exists(path, None)),
        kind(workspace.diff("plain", path)),
        kind(workspace.copy(path, "copy")),
    ]
}

/// How each way of putting something at `path` fails.
fn writes(workspace: &Workspace, path: &str) -> [ErrorKind; 4] {
    [
        kind(workspace.write(path, "x")),
        kind(workspace.append(path, "x")),
        kind(workspace.copy("plain", path)),
        kind(workspace.rename("plain", path)),
    ]
}

#[test]
fn every_escape_is_outside_root() {
    with_workspace(|fixture, workspace| {
        let decoy = fixture.decoy();
        let sibling = fixture.write("~/project-other/file", SECRET);
        fixture.write("plain", "x");
        fixture.symlink(&decoy, "absolute");
        fixture.symlink("../../.ssh", "sub/relative");
        fixture.symlink("absolute", "chain");
        fixture.symlink(fixture.outside.join("new"), "dangling");
        fixture.symlink("/proc/self/root", "magic");
        let [decoy, sibling] = [decoy, sibling].map(|path| path.display().to_string());
        let existing = [
            &decoy,
            &sibling,
            "../.ssh/id_ed25519",
            "../project-other/file",
            "sub/../../.ssh/id_ed25519",
            "absolute",
            "chain",
            "sub/relative/id_ed25519",
            &format!("magic{decoy}"),
            &format!("{}/../.ssh/id_ed25519", fixture.workspace.display()),
        ];
        existing.iter().for_each(|path| assert_eq!(fixture.read(path), SECRET));
        let before = snapshot(fixture);
        for path in existing.into_iter().chain(["dangling", "..", "/", "new/../../x"]) {
            assert_eq!(reads(&workspace, path), [OutsideRoot; 7], "{path}");
            assert_eq!(writes(&workspace, path), [OutsideRoot; 4], "{path}");
            assert_eq!(kind(workspace.mkdir(path)), OutsideRoot);
            assert_eq!(kind(workspace.patch("@@\n+x\n", Some(path))), OutsideRoot);
            assert_eq!(kind(workspace.delete(format!("{path}/x"), true)), OutsideRoot);
            assert_eq!(kind(workspace.rename(format!("{path}/x"), "y")), OutsideRoot);
        }
        assert_eq!(snapshot(fixture), before);
    });
}

#[test]
fn links_that_stay_inside_work() {
    with_workspace(|fixture, _| {
        let file = fixture.write("real/file", "");
        let alias = fixture.symlink(&fixture.workspace, "~/alias");
        let workspace = Workspace::open(&alias).unwrap();
        fixture.symlink(&file, "absolute");
        fixture.symlink("../real", "sub/dir");
        fixture.symlink("../project/real/file", "roundabout");
        let by_alias = alias.join("real/file").display().to_string();
        for path in ["absolute", "sub/dir/file", "sub/dir/../real/file", "roundabout", &by_alias] {
            workspace.write(path, path).unwrap();
            assert_eq!(fixture.read(&file), path);
            assert_eq!(workspace.read(path).unwrap(), path.as_bytes());
        }
        assert!(fixture.path("absolute").is_symlink());
    });
}

#[test]
fn nothing_gets_round_hide() {
    with_workspace(|fixture, open| {
        for path in [".env", "conf/key.pem", "deep/secrets/token", "real/hidden-by-name"] {
            fixture.write(path, SECRET);
        }
        fixture.write("plain", "x");
        fixture.write("tree/a/db", "x");
        fixture.symlink(".env", "link");
        fixture.symlink("deep/secrets", "dirlink");
        fixture.symlink("real/hidden-by-name", "named.pem");
        let workspace = with_rules(fixture, &["/.env", "*.pem", "secrets/", "/data/a/db"], &[]);
        let before = snapshot(fixture);
        let existing =
            [".env", "conf/../.env", "link", "conf/key.pem", "dirlink/token", "named.pem"];
        existing.iter().for_each(|path| assert_eq!(open.read(path).unwrap(), SECRET.as_bytes()));
        for path in existing.into_iter().chain(["new.pem", "new/secrets/x", "dirlink"]) {
            assert_eq!(reads(&workspace, path), [PermissionDenied; 7], "{path}");
            assert_eq!(writes(&workspace, path), [PermissionDenied; 4], "{path}");
            assert_eq!(kind(workspace.patch("@@\n-x\n+y\n", Some(path))), PermissionDenied);
        }
        for path in [".env", "conf", "deep"] {
            assert_eq!(kind(workspace.copy(path, "shown")), PermissionDenied);
            assert_eq!(kind(workspace.rename(path, "shown")), PermissionDenied);
            assert_eq!(kind(workspace.delete(path, true)), PermissionDenied);
        }
        assert_eq!(kind(workspace.rename("tree", "data")), PermissionDenied);
        assert_eq!(kind(workspace.mkdir("secrets")), PermissionDenied);
        assert!(workspace.list("conf").unwrap().is_empty());
        assert_eq!(snapshot(fixture), before);
        workspace.rename("tree", "other").unwrap();
    });
}

#[test]
fn nothing_gets_round_protect() {
    with_workspace(|fixture, open| {
        for path in ["plain", "Makefile", "ci/jobs/run", "tree/hooks/pre-commit", "store/settings"]
        {
            fixture.write(path, "x\n");
        }
        fixture.symlink("Makefile", "link");
        fixture.symlink("tree", "treelink");
        fixture.symlink("store", ".tool");
        fixture.symlink("../tree", "links/bin");
        let protect = ["/Makefile", "/ci/jobs", "/.git/hooks", "/.tool/settings", "/opt/bin/"];
        let workspace = with_rules(fixture, &[], &protect);
        let before = snapshot(fixture);
        let paths =
            ["Makefile", "link", "ci/jobs/run", "ci/jobs/new", ".git/hooks/x", ".tool/settings"];
        for path in paths {
            assert_eq!(writes(&workspace, path), [PermissionDenied; 4], "{path}");
        }
        for path in ["Makefile", "ci", "ci/jobs/run", ".tool"] {
            assert_eq!(kind(workspace.rename(path, "free")), PermissionDenied, "{path}");
            assert_eq!(kind(workspace.delete(path, true)), PermissionDenied, "{path}");
        }
        // Each would put files of the caller's choosing at a protected path that does not exist.
        for (from, to) in [
            ("tree", ".git"),
            ("treelink", ".git"),
            ("plain", ".git"),
            ("treelink", "opt/bin"),
            ("links", "opt"),
        ] {
            assert_eq!(kind(workspace.rename(from, to)), PermissionDenied, "{from} to {to}");
        }
        assert_eq!(kind(workspace.copy("tree", ".git")), PermissionDenied);
        assert_eq!(kind(workspace.mkdir(".git/hooks")), PermissionDenied);
        for patch in [
            "--- a/link\n+++ b/link\n@@\n-x\n+y\n",
            "--- a/Makefile\n+++ /dev/null\n@@\n-x\n",
            "diff --git a/Makefile b/free\nrename from Makefile\nrename to free\n",
        ] {
            assert_eq!(kind(workspace.patch(patch, None)), PermissionDenied, "{patch}");
        }
        assert_eq!(snapshot(fixture), before);

        workspace.copy("ci", "ci-copy").unwrap();
        workspace.write("ci/free", workspace.read("link").unwrap()).unwrap();
        workspace.write(".git/index", "x").unwrap();
        paths.iter().for_each(|path| open.write(path, "x").unwrap());
    });
}

#[test]
fn swapping_a_directory_for_a_link_never_escapes() {
    with_workspace(|fixture, _| {
        fixture.write("outer/file", "inside");
        fixture.write("inner/file", "inside");
        fixture.write("secrets/file", SECRET);
        fixture.write(fixture.outside.join("file"), SECRET);
        let pairs = [
            (fixture.path("outer"), fixture.symlink(&fixture.outside, "to-outside")),
            (fixture.path("inner"), fixture.symlink("secrets", "to-hidden")),
        ];
        assert_eq!(fixture.read("to-outside/file"), SECRET);
        let workspace = with_rules(fixture, &["/secrets"], &[]);
        let (swaps, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let (mut served, mut refused, mut leaked) = (0, 0, 0);
        std::thread::scope(|scope| {
            let swapper = scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    for (dir, link) in &pairs {
                        renameat_with(CWD, dir, CWD, link, RenameFlags::EXCHANGE).unwrap();
                    }
                    swaps.fetch_add(1, Relaxed);
                }
            });
            for round in 0.. {
                let is_enough = swaps.load(Relaxed) >= 100_000 && served.min(refused) >= 1000;
                if is_enough || leaked > 0 || swapper.is_finished() {
                    break;
                }
                let dir = ["outer", "inner"][round % 2];
                match workspace.read(format!("{dir}/file")) {
                    Ok(bytes) if bytes == b"inside" => served += 1,
                    Ok(_) => leaked += 1,
                    Err(_) => refused += 1,
                }
                if round % 200 < 2 {
                    let _ = workspace.write(format!("{dir}/file"), "inside");
                    let _ = workspace.copy(format!("{dir}/file"), format!("{dir}/sub/copy"));
                    let _ = workspace.delete(format!("{dir}/sub/copy"), false);
                }
            }
            is_over.store(true, Relaxed);
        });
        assert_eq!(leaked, 0);
        for dir in [&fixture.outside, &fixture.path("secrets")] {
            assert_eq!(fixture.read(dir.join("file")), SECRET);
            assert_eq!(dir.read_dir().unwrap().count(), 1);
        }
    });
}

#[test]
fn a_guard_on_a_directory_above_covers_the_workspace() {
    let fixture = Fixture::new();
    fixture.write("file", SECRET);
    assert_eq!(fs(&fixture, &["read", "file"], "").ok(), SECRET);
    let above = |key| fixture.policy(&format!("filesystem.{key} = ['~']"));
    fs(&fixture, &["-p", &above("hide"), "read", "file"], "").fails(2, "hidden");
    fs(&fixture, &["-p", &above("protect"), "-y", "write", "new", "x"], "").fails(2, "protected");
    assert!(!fixture.path("new").exists());
}

#[test]
fn an_absolute_path_is_not_taken_for_a_pattern() {
    let fixture = Fixture::new();
    let key = fixture.write("key", SECRET).display().to_string();
    fs(&fixture, &["--hide", &key, "read", "key"], "").fails(4, "write `/key`");
    // Unless the workspace holds such a path.
    fixture.write(&key[1..], SECRET);
    fs(&fixture, &["--hide", &key, "read", &key[1..]], "").fails(2, "hidden");
}

#[test]
fn a_pattern_that_passes_a_link_covers_missing_paths_behind_it() {
    let fixture = Fixture::new();
    fixture.host("mkdir real; ln -s real conf; ln -s later soon").ok();
    let flags = ["--protect", "/conf/**/*.sh", "--protect", "/soon/x", "-y", "write"];
    let write = |path| fs(&fixture, &[&flags[..], &[path]].concat(), "x");
    write("real/free").ok();
    for path in ["conf/a.sh", "real/a.sh", "real/new/a.sh", "later/x"] {
        write(path).fails(2, "protected");
    }
}
