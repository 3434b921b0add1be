//! What a change keeps beside the contents: ACLs, extended attributes, holes and other writers.

use std::io::Write as _;
use std::os::unix::fs::MetadataExt as _;

use crate::common::{Fixture, is_root, lacks, skip};
use crate::{fs, mode};

fn attributes(fixture: &Fixture, path: &str) -> String {
    fixture.host(&format!("getfacl -cn {path}; getfattr -d {path} | tail -n +2")).ok()
}

#[test]
fn a_change_keeps_the_acl_and_the_attributes() {
    if lacks(&["setfacl", "setfattr"]) {
        return;
    }
    let fixture = Fixture::new();
    let rename = "*** Begin Patch\n*** Update File: f\n*** Move to: g\n-old\n+new\n*** End Patch\n";
    for (verb, input, result) in [
        (&["write", "f"][..], "new\n", "f"),
        (&["patch", "f"], "@@\n-old\n+new\n", "f"),
        (&["append", "f"], "new\n", "f"),
        (&["patch"], rename, "g"),
        (&["copy", "f", "g"], "", "g"),
    ] {
        let make = "rm -f f g link; echo old > f; ln f link
                    setfacl -m g::-,u:33:rw,o::- f; setfattr -n user.tag -v red f";
        fixture.host(make).ok();
        let before = attributes(&fixture, "f");
        assert!(before.contains("group::---") && before.contains("user.tag"));
        fs(&fixture, &[&["-y"], verb].concat(), input).ok();
        assert_eq!(attributes(&fixture, result), before, "{verb:?}");
    }
}

#[test]
fn only_a_new_file_gets_the_default_acl() {
    if lacks(&["setfacl", "getfattr"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture
        .host("mkdir d; echo > d/old; setfacl -d -m u:33:rw d; mkdir d/peer; echo > d/peer/f")
        .ok();
    let before = attributes(&fixture, "d/old");
    fs(&fixture, &["-y", "write", "d/old", "x"], "").ok();
    assert_eq!(attributes(&fixture, "d/old"), before);
    fs(&fixture, &["-y", "write", "d/one/f", "x"], "").ok();
    fs(&fixture, &["-y", "patch", "d/two/f"], "@@ -0,0 +1 @@\n+x\n").ok();
    for path in ["d/one/f", "d/two/f"] {
        assert_eq!(attributes(&fixture, path), attributes(&fixture, "d/peer/f"));
    }
}

#[test]
fn a_copy_opens_neither_file_to_more_people() {
    let fixture = Fixture::new();
    fixture.host("echo | tee open open2 private; chmod 755 open open2; chmod 600 private").ok();
    fs(&fixture, &["-y", "copy", "private", "open2"], "").ok();
    fs(&fixture, &["-y", "copy", "open", "private"], "").ok();
    assert_eq!([mode(&fixture, "open2"), mode(&fixture, "private")], [0o600, 0o700]);
}

#[test]
fn a_copy_stays_closed_to_whom_an_acl_kept_out() {
    if lacks(&["setfacl", "getfattr"]) {
        return;
    }
    let fixture = Fixture::new();
    let make = "umask 22; mkdir d; touch d/f barred open; chmod 640 d/f
                setfacl -d -m u:33:rw d; setfacl -m u:33:- barred";
    fixture.host(make).ok();
    fs(&fixture, &["-y", "copy", "d", "e"], "").ok();
    assert_eq!(attributes(&fixture, "e"), attributes(&fixture, "d"));
    assert_eq!(attributes(&fixture, "e/f"), attributes(&fixture, "d/f"));
    fs(&fixture, &["-y", "copy", "barred", "open"], "").ok();
    assert_eq!(mode(&fixture, "open"), 0o600);
}

#[test]
fn a_group_that_cannot_be_kept_hands_its_rights_to_no_other() {
    if !is_root() {
        return skip("only root can make a file of a group that its owner is not in");
    }
    let fixture = Fixture::new();
    fixture.host("echo old > f; chmod 664 f").ok();
    std::os::unix::fs::chown(fixture.path("f"), None, Some(61235)).unwrap();
    fs(&fixture, &["-y", "write", "f", "new"], "").ok();
    assert_eq!(mode(&fixture, "f"), 0o644);
}

#[test]
fn holes_stay_holes() {
    let fixture = Fixture::new();
    fixture
        .host("mkdir d; seq 9999 > d/f; truncate -s 20M d/f; echo >> d/f; truncate -s 40M d/f")
        .ok();
    fs(&fixture, &["-y", "copy", "d", "e"], "").ok();
    fs(&fixture, &["-y", "patch", "d/f"], "@@\n-7\n+8\n").ok();
    assert_eq!(fixture.host("cmp -l d/f e/f | wc -l").ok(), "1\n");
    for path in ["d/f", "e/f"] {
        let metadata = fixture.path(path).metadata().unwrap();
        assert!(metadata.len() == 40 << 20 && metadata.blocks() < 2048, "{path}: {metadata:?}");
    }
}

#[test]
fn an_append_cuts_off_no_other_writer() {
    let fixture = Fixture::new();
    let mut log = std::fs::File::options().append(true).open(fixture.write("log", "")).unwrap();
    let mut expected = String::new();
    for size in [10, 5000, 3 << 20] {
        let (theirs, ours) = (format!("theirs {size}\n"), "x".repeat(size) + "\n");
        fs(&fixture, &["-y", "append", "log"], &ours).ok();
        log.write_all(theirs.as_bytes()).unwrap();
        expected += &(ours + &theirs);
    }
    assert!(fixture.read("log") == expected);
    assert_eq!(fixture.host("ls -A").ok(), "log\n");
}

#[test]
fn an_append_does_not_part_a_linked_file_from_its_writer() {
    let fixture = Fixture::new();
    fixture.host("echo old > log; ln log twin").ok();
    let writer = std::fs::File::options().append(true).open(fixture.path("log")).unwrap();
    fs(&fixture, &["-y", "append", "log"], "new\n").fails(4, "would cut off");
    assert_eq!(fixture.host("stat -c %h log; cat log; ls -A").ok(), "2\nold\nlog\ntwin\n");
    fixture.host("cp twin copy; mv copy log; ln log other").ok();
    fs(&fixture, &["-y", "append", "log"], "new\n").ok();
    assert_eq!([fixture.read("log"), fixture.read("other")], ["old\nnew\n", "old\n"]);
    drop(writer);
}
