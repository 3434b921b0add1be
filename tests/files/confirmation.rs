//! The library's confirmation callback.

use std::sync::{Arc, Mutex};

use sandbox::workspace::ErrorKind::*;
use sandbox::workspace::{Answer, Operation, Request, Workspace};

use crate::common::Fixture;
use crate::{kind, snapshot, with_workspace};

type Asked = Arc<Mutex<Vec<Request>>>;

fn answering(fixture: &Fixture, operations: &[Operation], answer: Answer) -> (Workspace, Asked) {
    let asked = Asked::default();
    let log = asked.clone();
    let builder = Workspace::builder(&fixture.workspace).confirm(operations).ask(move |request| {
        log.lock().unwrap().push(request.clone());
        answer
    });
    (builder.open().unwrap(), asked)
}

#[test]
fn without_a_yes_nothing_changes() {
    with_workspace(|fixture, _| {
        fixture.write("file", "a\n");
        let before = snapshot(fixture);
        let nobody = Workspace::builder(&fixture.workspace).confirm(Operation::ALL).open().unwrap();
        for workspace in [nobody.asking(|_| false), nobody] {
            assert_eq!(kind(workspace.write("new/file", "x")), Cancelled);
            assert_eq!(kind(workspace.append("file", "x")), Cancelled);
            assert_eq!(kind(workspace.patch("@@\n-a\n+b\n", Some("file"))), Cancelled);
            assert_eq!(kind(workspace.mkdir("new")), Cancelled);
            assert_eq!(kind(workspace.copy("file", "new/file")), Cancelled);
            assert_eq!(kind(workspace.rename("file", "new/file")), Cancelled);
            assert_eq!(kind(workspace.delete("file", false)), Cancelled);
            assert!(workspace.history().iter().all(|record| record.approved == Some(false)));
        }
        assert_eq!(snapshot(fixture), before);
    });
}

#[test]
fn the_question_names_the_real_file_in_inert_text() {
    with_workspace(|fixture, _| {
        fixture.write("real\x1b[2J", "old\n");
        fixture.symlink("real\x1b[2J", "harmless");
        let (workspace, asked) = answering(fixture, Operation::ALL, Answer::Yes);
        workspace.write("harmless", b"\r\xc2\x9b\xe2\x80\xae\xff\n").unwrap();
        let request = asked.lock().unwrap().remove(0);
        assert_eq!(request.summary, r"overwrite 'real\u{1b}[2J' with 8 bytes");
        assert!(request.diff.ends_with("-old\n+\\r\\u{9b}\\u{202e}\\xff\n"), "{}", request.diff);
        assert!(!request.diff.contains('\x1b'));
        assert_eq!(workspace.history()[0].approved, Some(true));
    });
}

#[test]
fn always_covers_one_kind_of_operation() {
    with_workspace(|fixture, _| {
        let (workspace, asked) = answering(fixture, Operation::ALL, Answer::Always);
        for _ in 0..3 {
            workspace.write("file", "x").unwrap();
            workspace.delete("file", false).unwrap();
        }
        assert_eq!(asked.lock().unwrap().len(), 2);
    });
}

#[test]
fn a_patch_is_no_way_round_confirming_a_delete_or_a_move() {
    with_workspace(|fixture, _| {
        fixture.write("file", "a\n");
        let (workspace, _) = answering(fixture, &[Operation::Delete, Operation::Move], Answer::No);
        workspace.patch("@@\n-a\n+b\n", Some("file")).unwrap();
        let delete = "--- a/file\n+++ /dev/null\n@@\n-b\n";
        let rename = "diff --git a/file b/other\nrename from file\nrename to other\n";
        assert_eq!(
            [delete, rename].map(|patch| kind(workspace.patch(patch, None))),
            [Cancelled; 2]
        );
        assert_eq!(fixture.read("file"), "b\n");
    });
}

#[test]
fn a_yes_does_not_carry_over_to_a_different_change() {
    with_workspace(|fixture, other| {
        fixture.write("shown", "x");
        fixture.write("precious", "x");
        fixture.symlink("shown", "link");
        fixture.symlink("precious", "swap");
        let builder = Workspace::builder(&fixture.workspace).confirm(Operation::ALL);
        let swapping = builder.ask(move |request| {
            // Also shows that an open question holds up nobody else.
            let is_first = request.summary.contains("shown");
            is_first && other.delete("link", false).and(other.rename("swap", "link")).is_ok()
        });
        assert_eq!(kind(swapping.open().unwrap().write("link", "new")), Cancelled);
        assert_eq!(fixture.read("link"), "x");
        assert!(!fixture.path("swap").is_symlink());
    });
}
