//! Patches on real files. What a patch's text means is tested with the engine.

use sandbox::workspace::ErrorKind::*;

use crate::{kind, mode, snapshot, with_workspace};

fn edit(path: &str, old: &str, new: &str) -> String {
    format!("--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n")
}

fn create(path: &str) -> String {
    format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+new\n")
}

fn rename(from: &str, to: &str) -> String {
    format!("diff --git a/{from} b/{to}\nrename from {from}\nrename to {to}\n")
}

#[test]
fn one_patch_changes_creates_renames_and_deletes() {
    with_workspace(|fixture, workspace| {
        fixture.write("dos", "\u{feff}a\r\nb");
        fixture.host("echo x > script; chmod 750 script; echo x > kept; ln -s kept gone").ok();
        let patch = [
            edit("dos", "a", "A"),
            "diff --git a/new/tool b/new/tool\nnew file mode 100755\n".into(),
            create("new/tool"),
            rename("script", "bin/script"),
            "diff --git a/gone b/gone\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n".into(),
        ];
        assert_eq!(workspace.patch(&patch.concat(), None).unwrap().len(), 5);
        assert_eq!(fixture.read("dos"), "\u{feff}A\r\nb");
        assert_eq!(mode(fixture, "new/tool") & 0o100, 0o100);
        assert_eq!(mode(fixture, "bin/script"), 0o750);
        assert_eq!(fixture.host("ls -A").ok(), "bin\ndos\nkept\nnew\n");
    });
}

#[test]
fn a_patch_that_fails_anywhere_changes_nothing() {
    with_workspace(|fixture, workspace| {
        for path in ["one", "two", "three", "closed/file"] {
            fixture.write(path, "the old line\n");
        }
        fixture.symlink("one", "alias");
        fixture.host("chmod 555 closed").ok();
        let before = snapshot(fixture);
        let good = |path| edit(path, "the old line", "new");
        let delete = |path| format!("--- a/{path}\n+++ /dev/null\n@@\n-the old line\n");
        for (middle, expected) in [
            (edit("two", "the odd line", "new"), PatchFailed),
            (good("alias"), PatchFailed),
            (good("none"), NotFound),
            (create("two"), AlreadyExists),
            (rename("two", "closed/file"), AlreadyExists),
            (create("../escaped"), OutsideRoot),
            // These fail only when files are being written, or put in place.
            (good("closed/file"), PermissionDenied),
            (delete("two") + &delete("closed/file"), PermissionDenied),
            (create("made"), AlreadyExists),
        ] {
            let patch = good("one") + &create("made/deep/file") + &middle + &good("three");
            assert_eq!(kind(workspace.patch(&patch, None)), expected, "{middle}");
            assert_eq!(snapshot(fixture), before, "{middle}");
        }
    });
}

#[test]
fn a_failure_shows_the_nearest_text_but_the_history_does_not() {
    with_workspace(|fixture, workspace| {
        fixture.write("file", "the old line\n");
        let error = workspace.patch(&edit("file", "the odd line", "new"), None).unwrap_err();
        assert!(error.to_string().contains("the old line"), "{error}");
        assert_eq!(workspace.history()[0].error.as_deref(), Some("patch failed"));
    });
}

#[test]
fn a_copy_has_the_mode_of_its_source() {
    with_workspace(|fixture, workspace| {
        fixture.host("echo x > private; chmod 700 private").ok();
        let copy = |to| rename("private", to).replace("rename", "copy");
        workspace.patch(&[copy("a"), copy("b"), rename("b", "c")].concat(), None).unwrap();
        assert_eq!(["private", "a", "c"].map(|path| mode(fixture, path)), [0o700; 3]);
    });
}

#[test]
fn closing_takes_back_a_patch_of_many_files() {
    with_workspace(|fixture, _| {
        let patch: String = (0..5000).map(|number| create(&format!("new/{number}"))).collect();
        // On a loaded machine a patch may finish first.
        let is_cut_short = |round| {
            let root = fixture.mkdir(format!("{round}"));
            let workspace = sandbox::workspace::Workspace::open(&root).unwrap();
            std::thread::scope(|scope| {
                let patching = scope.spawn(|| workspace.patch(&patch, None));
                crate::common::eventually("staging starts", || root.join("new").exists());
                workspace.close();
                let result = patching.join().unwrap();
                assert_eq!(result.is_ok(), root.join("new").exists());
                result.is_err_and(|error| error.kind() == Cancelled)
            })
        };
        assert!((0..20).any(is_cut_short));
    });
}

#[test]
fn a_file_and_a_directory_change_places_only_if_nothing_is_lost() {
    with_workspace(|fixture, _| {
        let protected = sandbox::pattern::Patterns::new(["/file/guarded"]).unwrap();
        let workspace = sandbox::workspace::Workspace::builder(&fixture.workspace);
        let workspace = workspace.protect(protected).open().unwrap();
        fixture.host("mkdir -p dir/sub; echo x | tee plain dir/a dir/sub/b").ok();
        let delete = |path| format!("--- a/{path}\n+++ /dev/null\n@@\n-x\n");
        let before = snapshot(fixture);
        for patch in
            [delete("dir/a") + &create("dir"), delete("plain") + &create("plain/../../out")]
        {
            assert_eq!(kind(workspace.patch(&patch, None)), Invalid, "{patch}");
            assert_eq!(snapshot(fixture), before);
        }
        let patch = [
            create("dir"),
            delete("dir/a"),
            rename("dir/sub/b", "b"),
            rename("plain", "plain/in/c"),
        ];
        workspace.patch(&patch.concat(), None).unwrap();
        assert_eq!(fixture.host("grep -r . . | sort").ok(), "./b:x\n./dir:new\n./plain/in/c:x\n");

        fixture.write("file", "x\n");
        assert!(workspace.patch(&(delete("file") + &create("file/guarded")), None).is_err());
        assert_eq!(fixture.read("file"), "x\n");
    });
}

#[test]
fn a_change_of_type_needs_no_other_change_beside_it() {
    with_workspace(|fixture, workspace| {
        fixture.write("one", "x\n");
        let delete = |path, line| format!("--- a/{path}\n+++ /dev/null\n@@\n-{line}\n");
        for (patch, expected) in [
            (rename("one", "one/in"), "./one/in:x\n"),
            (rename("one/in", "one"), "./one:x\n"),
            (delete("one", "x") + &create("one/deep/in"), "./one/deep/in:new\n"),
            (delete("one/deep/in", "new") + &create("one"), "./one:new\n"),
        ] {
            workspace.patch(&patch, None).unwrap();
            assert_eq!(fixture.host("grep -r . .").ok(), expected);
        }
    });
}

#[test]
fn a_patch_that_means_a_link_never_changes_or_copies_its_target() {
    with_workspace(|fixture, workspace| {
        fixture.host("echo x | tee target other; ln -s target link").ok();
        let before = snapshot(fixture);
        let delete = "--- a/link\n+++ /dev/null\n@@\n-x\n";
        for patch in [
            delete.to_owned() + &create("link"),
            delete.to_owned() + &rename("other", "link"),
            rename("link", "moved") + &create("link"),
            rename("link", "moved"),
        ] {
            let error = workspace.patch(&patch, None).unwrap_err();
            assert!(error.to_string().contains("'link' is a link"), "{error}");
            assert_eq!(snapshot(fixture), before, "{patch}");
        }
    });
}
