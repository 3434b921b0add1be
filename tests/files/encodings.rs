//! Text never goes into a file that it would corrupt.

use crate::common::Fixture;
use crate::fs;

#[test]
fn a_change_in_the_wrong_encoding_is_refused_by_name() {
    let fixture = Fixture::new();
    for (bytes, text, name) in [
        (&b"\xff\xfea\0\n\0"[..], "c", "UTF-16LE"),
        (b"\xfe\xff\0a\0\n", "c", "UTF-16BE"),
        (b"a\0\n\0", "c", "NUL bytes"),
        (b"\0a\0\n", "c", "NUL bytes"),
        (b"M\xfcller\n", "ü", "not UTF-8"),
    ] {
        let path = fixture.write("f", bytes);
        fs(&fixture, &["-y", "patch", "f"], format!("@@ -1,0 +2 @@\n+{text}\n")).fails(4, name);
        fs(&fixture, &["-y", "append", "f", text], "").fails(4, name);
        assert_eq!(std::fs::read(path).unwrap(), bytes);
    }
}

#[test]
fn what_cannot_corrupt_goes_in() {
    let fixture = Fixture::new();
    let read = |path| std::fs::read(fixture.path(path)).unwrap();
    fixture.write("latin", b"M\xfcller\na\n");
    fs(&fixture, &["-y", "patch", "latin"], "@@\n-a\n+b\n").ok();
    fs(&fixture, &["-y", "append", "latin"], "c\n").ok();
    fs(&fixture, &["-y", "append", "latin"], b"\xe9\n").ok();
    assert_eq!(read("latin"), b"M\xfcller\nb\nc\n\xe9\n");
    fixture.write("wide", b"\xff\xfea\0");
    fs(&fixture, &["-y", "append", "wide"], "b\0").ok();
    fs(
        &fixture,
        &["-y", "patch"],
        "diff --git a/wide b/moved\nrename from wide\nrename to moved\n",
    )
    .ok();
    assert_eq!(read("moved"), b"\xff\xfea\0b\0");
    // A long log, and one that was truncated under its writer.
    for log in ["é".repeat(1 << 20) + "\n", "\0".repeat(9000) + "line\n"] {
        fixture.write("log", &log);
        fs(&fixture, &["-y", "append", "log", "ü"], "").ok();
        assert_eq!(fixture.read("log"), log + "ü");
    }
}
