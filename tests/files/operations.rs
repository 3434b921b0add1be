//! What each operation of the library does.

use std::path::Path;

use sandbox::workspace::ErrorKind::*;
use sandbox::workspace::{EntryType, Error, Workspace};

use crate::{kind, mode, snapshot, with_workspace};

#[test]
fn bytes_are_written_appended_and_read_in_ranges() {
    with_workspace(|fixture, workspace| {
        workspace.write("a/b/c.bin", b"\xff\0\r\n").unwrap();
        workspace.append("a/b/c.bin", "tail").unwrap();
        assert_eq!(std::fs::read(fixture.path("a/b/c.bin")).unwrap(), b"\xff\0\r\ntail");
        assert_eq!(workspace.read(fixture.path("a/b/c.bin")).unwrap(), b"\xff\0\r\ntail");
        assert_eq!(workspace.read_range("a/b/c.bin", 3, Some(2)).unwrap(), b"\nt");
        assert_eq!(workspace.read_range("a/b/c.bin", 6, Some(u64::MAX)).unwrap(), b"il");
        assert_eq!(workspace.read_range("a/b/c.bin", u64::MAX, None).unwrap(), b"");
        workspace.append("a/b/c.bin", [b'x'; 100_000]).unwrap();
        assert_eq!(workspace.read_range("a/b/c.bin", 6, Some(4)).unwrap(), b"ilxx");
        assert_eq!(fixture.host("ls -A a/b").ok(), "c.bin\n");
    });
}

#[test]
fn a_huge_file_is_read_in_ranges_but_not_whole() {
    with_workspace(|fixture, workspace| {
        fixture.host("truncate -s 10G huge && printf end >> huge").ok();
        assert_eq!(workspace.read_range("huge", 10 << 30, None).unwrap(), b"end");
        assert_eq!(kind(workspace.read("huge")), TooLarge);
    });
}

#[test]
fn mistakes_have_their_own_errors_and_change_nothing() {
    with_workspace(|fixture, workspace| {
        fixture.write("dir/file", "x");
        fixture.host("ln -s loop loop; echo old > locked; chmod 444 locked").ok();
        let before = snapshot(fixture);
        assert_eq!(kind(workspace.read("none")), NotFound);
        assert_eq!(kind(workspace.append("new/none", "x")), NotFound);
        assert_eq!(kind(workspace.copy("none", "new/x")), NotFound);
        assert_eq!(kind(workspace.rename("none", "new/x")), NotFound);
        assert_eq!(kind(workspace.delete("none", true)), NotFound);
        assert_eq!(kind(workspace.mkdir("dir/file")), AlreadyExists);
        assert_eq!(kind(workspace.write("locked", "x")), PermissionDenied);
        assert!(matches!(workspace.read("dir"), Err(Error::IsDirectory { .. })));
        assert!(matches!(workspace.write("new/", "x"), Err(Error::IsDirectory { .. })));
        assert!(matches!(workspace.list("dir/file"), Err(Error::NotDirectory { .. })));
        assert!(matches!(workspace.write("dir/file/x", ""), Err(Error::NotDirectory { .. })));
        for path in ["loop", "a\0b", &"x".repeat(5000), &format!("new/{}", "x".repeat(300))] {
            assert_eq!(kind(workspace.write(path, "x")), Invalid, "{path}");
        }
        assert_eq!(kind(workspace.write("d/".repeat(300) + "x", "x")), TooLarge);
        assert_eq!(kind(workspace.delete("dir", false)), Invalid);
        for root in [".", "", "dir/..", "../project"] {
            assert_eq!(kind(workspace.delete(root, true)), Invalid);
            assert_eq!(kind(workspace.copy(root, "copy")), Invalid);
        }
        assert_eq!(kind(workspace.copy("dir", "dir/inner")), Invalid);
        assert_eq!(kind(workspace.rename("dir/file", "dir")), Invalid);
        assert_eq!(snapshot(fixture), before);
    });
}

#[test]
fn special_files_are_refused_unopened() {
    with_workspace(|fixture, workspace| {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        fixture.host("mkdir dir; mkfifo dir/pipe; echo x > file").ok();
        let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&watcher, fixture.path("dir/pipe"), WatchFlags::OPEN).unwrap();
        assert_eq!(kind(workspace.read("dir/pipe")), Invalid);
        assert_eq!(kind(workspace.write("dir/pipe", "x")), Invalid);
        assert_eq!(kind(workspace.append("dir/pipe", "x")), Invalid);
        assert_eq!(kind(workspace.patch("@@\n+x\n", Some("dir/pipe"))), Invalid);
        assert_eq!(kind(workspace.copy("file", "dir/pipe")), Invalid);
        assert_eq!(kind(workspace.copy("dir", "copy")), Invalid);
        assert!(rustix::io::read(&watcher, &mut [0; 256]).is_err());
        assert_eq!(workspace.info("dir/pipe").unwrap().kind, EntryType::Other);
        assert_eq!(fixture.host("ls -A; : <> dir/pipe").ok(), "dir\nfile\n");
        assert!(rustix::io::read(&watcher, &mut [0; 256]).is_ok());
    });
}

#[test]
fn edits_keep_the_mode_but_never_setuid() {
    with_workspace(|fixture, workspace| {
        for (before, after) in [(0o755, 0o755), (0o600, 0o600), (0o666, 0o666), (0o6755, 0o755)] {
            let edits: [&dyn Fn(); 4] = [
                &|| workspace.write("file", "b\n").unwrap(),
                &|| workspace.append("file", "b\n").unwrap(),
                &|| drop(workspace.patch("@@\n-a\n+b\n", Some("file")).unwrap()),
                &|| {
                    workspace.copy("file", "copy").unwrap();
                    workspace.rename("copy", "file").unwrap();
                },
            ];
            for edit in edits {
                fixture.host(&format!("echo a > file; chmod {before:o} file")).ok();
                edit();
                assert_eq!(mode(fixture, "file"), after);
            }
        }
    });
}

#[test]
fn an_edit_never_reaches_another_name_of_a_hard_link() {
    with_workspace(|fixture, workspace| {
        let other = fixture.write(fixture.outside.join("store"), "old");
        for name in ["written", "appended"] {
            std::fs::hard_link(&other, fixture.path(name)).unwrap();
        }
        workspace.write("written", "new").unwrap();
        workspace.append("appended", "er").unwrap();
        assert_eq!([fixture.read("written"), fixture.read("appended")], ["new", "older"]);
        assert_eq!(fixture.read(other), "old");
    });
}

#[test]
fn trees_are_copied_moved_and_deleted() {
    with_workspace(|fixture, workspace| {
        let decoy = fixture.decoy();
        fixture.write("tree/sub/file", "x");
        fixture.symlink(decoy.parent().unwrap(), "tree/link");
        fixture.host("touch -d 2001-02-03 tree/sub/file").ok();
        workspace.copy("tree", "new/copy").unwrap();
        assert!(fixture.path("new/copy/link").is_symlink());
        let modified = |path| workspace.info(path).unwrap().modified;
        assert_eq!(modified("new/copy/sub/file"), modified("tree/sub/file"));

        workspace.mkdir("box").unwrap();
        workspace.mkdir("box").unwrap();
        workspace.rename("new/copy", "box").unwrap();
        workspace.copy("box/copy/sub/file", "made/").unwrap();
        assert_eq!(fixture.read("made/file"), "x");

        workspace.delete("tree/link", false).unwrap();
        workspace.delete("new", false).unwrap();
        workspace.delete("box", true).unwrap();
        assert_eq!(fixture.host("ls -A . tree").ok(), ".:\nmade\ntree\n\ntree:\nsub\n");
        assert!(decoy.exists());
    });
}

#[test]
fn listings_are_sorted_and_survive_odd_entries() {
    with_workspace(|fixture, workspace| {
        fixture
            .host("mkdir b; printf 123 > a; ln -s a c; ln -s none d; ln -s ../../outside e")
            .ok();
        fixture.host("touch -d 1960-01-01 a").ok();
        let entries = workspace.list(".").unwrap();
        let seen =
            entries.iter().map(|it| format!("{} {} {:?}", it.path.display(), it.kind, it.size));
        assert_eq!(
            seen.collect::<Vec<_>>().join(", "),
            "a file Some(3), b directory None, c file Some(3), d symlink None, e symlink None"
        );
        assert!(serde_json::to_string(&entries).is_ok());
        assert_eq!(workspace.info("b/../c").unwrap().path, Path::new("a"));
        assert!(workspace.exists("b", Some(EntryType::Directory)).unwrap());
        for (path, kind) in [("b", Some(EntryType::File)), ("d", None), ("a/x", None)] {
            assert!(!workspace.exists(path, kind).unwrap());
        }
    });
}

#[test]
fn a_diff_applies_as_a_patch() {
    with_workspace(|fixture, workspace| {
        fixture.write("old", "a\nb\nc\n");
        fixture.write("new", "a\nB\nc");
        workspace.patch(&workspace.diff("old", "new").unwrap(), Some("old")).unwrap();
        assert_eq!(fixture.read("old"), "a\nB\nc");
        assert_eq!(workspace.diff("old", "new").unwrap(), "");
    });
}

#[test]
fn read_only_is_checked_before_the_path() {
    with_workspace(|fixture, _| {
        fixture.write("file", "x");
        let workspace = Workspace::builder(&fixture.workspace).read_only(true).open().unwrap();
        for path in ["file", "none", "../outside"] {
            assert_eq!(kind(workspace.write(path, "")), ReadOnly);
            assert_eq!(kind(workspace.append(path, "")), ReadOnly);
            assert_eq!(kind(workspace.patch("", Some(path))), ReadOnly);
            assert_eq!(kind(workspace.mkdir(path)), ReadOnly);
            assert_eq!(kind(workspace.copy(path, "b")), ReadOnly);
            assert_eq!(kind(workspace.rename(path, "b")), ReadOnly);
            assert_eq!(kind(workspace.delete(path, true)), ReadOnly);
        }
        assert_eq!(workspace.read("file").unwrap(), b"x");
    });
}

#[test]
fn history_is_bounded_and_holds_refusals() {
    with_workspace(|fixture, workspace| {
        (0..150).for_each(|index| drop(workspace.read(format!("../{index}"))));
        let history = workspace.history();
        assert_eq!((history.len(), history[0].path.as_deref()), (100, Some("../50")));
        assert!(history.iter().all(|record| !record.success && record.error.is_some()));
        let forgetful = Workspace::builder(&fixture.workspace).history(0).open().unwrap();
        forgetful.mkdir("x").unwrap();
        assert!(forgetful.history().is_empty());
    });
}

#[test]
fn concurrent_edits_lose_no_update() {
    with_workspace(|fixture, _| {
        let lines = |word: &'static str| (0..48).map(move |index| format!("{word} {index}\n"));
        fixture.write("file", lines("old").collect::<String>());
        std::thread::scope(|scope| {
            for writer in 0..4 {
                // Opened apart, as other processes would.
                let workspace = Workspace::open(&fixture.workspace).unwrap();
                scope.spawn(move || {
                    for index in (writer..48).step_by(4) {
                        let patch = format!("@@\n-old {index}\n+new {index}\n");
                        workspace.patch(&patch, Some("file")).unwrap();
                        workspace.append("file", "more\n").unwrap();
                    }
                });
            }
        });
        assert_eq!(fixture.read("file"), lines("new").collect::<String>() + &"more\n".repeat(48));
    });
}

#[test]
fn a_move_onto_another_name_of_the_same_file_keeps_the_file() {
    with_workspace(|fixture, workspace| {
        fixture.host("echo data >file; ln -s file link; ln -s link far; ln file twin").ok();
        for (source, destination) in [("link", "file"), ("far", "file"), ("far", "link")] {
            assert_eq!(kind(workspace.rename(source, destination)), Invalid);
        }
        workspace.rename("twin", "file").unwrap();
        assert_eq!(fixture.host("ls; cat far").ok(), "far\nfile\nlink\ndata\n");
    });
}
