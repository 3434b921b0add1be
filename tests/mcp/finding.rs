//! The tools that search, list and read several files.

use serde_json::{Value, json};

use crate::Session;
use crate::common::{Fixture, SECRET, lacks};

/// Every file holds `needle`.
fn project(fixture: &Fixture) {
    for path in [
        "a.rs",
        ".github/ci.yml",
        "build/out.rs",
        "debug.log",
        "keep.log",
        "src/b.ts",
        "src/c.tsx",
        "src/gen/d.rs",
        "src/build/e.rs",
        "src/own.log",
        "web/gen/f.rs",
        "local",
        ".git/config",
    ] {
        fixture.write(path, "hay\r\nneedle\r\n");
    }
    fixture.write(".gitignore", "\u{feff}/build\r\n*.log\r\n\r\n!keep.log\r\n");
    fixture.write("src/.gitignore", "gen/\n!own.log\n");
    fixture.write(".git/info/exclude", "local\n");
}

#[test]
fn search_and_glob_see_the_files_that_git_does() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = Fixture::new();
    project(&fixture);
    let by_git = fixture
        .host("mv .git/config .git/other; git init -q; git ls-files -o --exclude-standard")
        .ok();
    let mut session = Session::new(&fixture, &[]);
    assert_eq!(session.call("glob", json!({ "pattern": "**" })).unwrap(), by_git);
    let lines = by_git.lines().filter(|path| !path.ends_with(".gitignore"));
    let expected: String = lines.map(|path| format!("{path}:2:needle\n")).collect();
    assert_eq!(session.call("search", json!({ "pattern": "^ne+dle$" })).unwrap(), expected);

    let mut names = |tool, arguments| {
        session
            .call(tool, arguments)
            .unwrap()
            .replace(":2:needle", "")
            .trim_end()
            .replace('\n', " ")
    };
    assert_eq!(names("glob", json!({ "pattern": "*.{ts,tsx}" })), "src/b.ts src/c.tsx");
    assert_eq!(names("glob", json!({ "pattern": "*/*.rs", "path": "src" })), "src/build/e.rs");
    assert_eq!(
        names("glob", json!({ "pattern": "build/*" })),
        "no files match [what .gitignore names, such as 'build', is left out unless it is the path]"
    );
    let unfit = names("search", json!({ "pattern": "needle", "glob": "*.rs,*.ts" }));
    assert!(unfit.starts_with("no file fits the glob"), "{unfit}");
    fixture.write("web/[id]/page", "");
    assert_eq!(names("glob", json!({ "pattern": "web/[id]/*" })), "web/[id]/page");
    for (path, glob, found) in [
        ("src", "*.rs", "src/build/e.rs"),
        ("src", "src/*.ts", "src/b.ts"),
        ("src", "!*.{ts,tsx,log}", "src/build/e.rs"),
        // What is named is searched, though it is ignored.
        ("build", "", "build/out.rs"),
        ("debug.log", "", "debug.log"),
    ] {
        assert_eq!(
            names("search", json!({ "pattern": "(?i)NEEDLE", "path": path, "glob": glob })),
            found
        );
    }
}

#[test]
fn nothing_hidden_or_outside_is_found_listed_or_read() {
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    fixture.write(".env", SECRET);
    fixture.write("keys/id.png", SECRET);
    fixture.symlink(decoy.parent().unwrap(), "dir-link");
    fixture.symlink(".env", "env-link");
    fixture.host("mkfifo pipe").ok();
    assert_eq!(fixture.host(&format!("grep -Rl -D skip {SECRET} . | wc -l")).ok(), "4\n");
    let mut session = Session::new(&fixture, &["--hide", "keys"]);
    assert_eq!(session.call("search", json!({ "pattern": "." })).unwrap(), "no matches\n");
    assert_eq!(
        session.call("glob", json!({ "pattern": "**" })).unwrap(),
        "dir-link\nenv-link\npipe\n"
    );
    let tree = session.call("directory_tree", json!({ "path": "." })).unwrap();
    assert!(tree.contains("pipe") && !tree.contains("keys") && !tree.contains("id"), "{tree}");
    for path in ["keys", "keys/id.png", "dir-link", "env-link", ".."] {
        for tool in ["search", "glob"] {
            assert!(session.call(tool, json!({ "pattern": "d", "path": path })).is_err(), "{path}");
        }
        for tool in ["directory_tree", "read_media_file"] {
            assert!(session.call(tool, json!({ "path": path })).is_err(), "{path}");
        }
        let read = session.call("read_multiple_files", json!({ "paths": [path] })).unwrap();
        assert!(read.starts_with(&format!("{path}: Error - ")) && !read.contains(SECRET));
    }
}

#[test]
fn results_are_bounded_and_say_what_they_leave_out() {
    let fixture = Fixture::new();
    for number in 0..100 {
        fixture.write(format!("many/{number:03}"), "needle\n".repeat(30));
    }
    fixture.write("odd/long", format!("{0}needle{0}\n", "é".repeat(1 << 20)));
    fixture.write("odd/binary", "needle\0");
    fixture.host("echo needle > odd/closed; chmod 0 odd/closed").ok();
    let mut session = Session::new(&fixture, &[]);
    let many = session.call("search", json!({ "pattern": "needle", "path": "many" })).unwrap();
    assert_eq!(many.lines().nth(1999), Some("many/066:20:needle"));
    assert!(many.lines().nth(2000).unwrap().starts_with("[truncated"));
    let odd = session.call("search", json!({ "pattern": "needle", "path": "odd" })).unwrap();
    assert!(odd.len() < 700 && odd.starts_with("odd/long:1:[...]é") && odd.contains("éneedleé"));
    assert!(odd.ends_with("such as permission denied: 'odd/closed']"), "{odd}");
    for pattern in ["f(", "a\nb", "(a{1000}){1000}{1000}"] {
        let refused = session.call("search", json!({ "pattern": pattern })).unwrap_err();
        assert!(refused.contains("regular expression"), "{refused}");
    }

    let mut session = Session::new(&fixture, &["-p", &fixture.policy("limits.output = 500")]);
    for (tool, arguments) in [
        ("search", json!({ "pattern": "needle" })),
        ("glob", json!({ "pattern": "*" })),
        ("directory_tree", json!({ "path": "." })),
        ("read_multiple_files", json!({ "paths": vec!["many/000"; 50] })),
    ] {
        let text = session.call(tool, arguments).unwrap();
        assert!(text.len() < 700 && text.contains("[truncated"), "{text}");
    }
    let media = session.call("read_media_file", json!({ "path": "odd/long" }));
    assert!(media.unwrap_err().contains("over 2500 bytes"));
}

#[test]
fn trees_several_files_and_media_come_as_from_the_reference_server() {
    let fixture = Fixture::new();
    for path in ["d/e/a.txt", "d/b.tmp", "out/x", "z.PNG", "z.mp3", "z.bin"] {
        fixture.write(path, "abc");
    }
    fixture.write(".gitignore", "out");
    let mut session = Session::new(&fixture, &[]);
    let tree = session
        .call("directory_tree", json!({ "path": ".", "excludePatterns": ["*.tmp", "z.*", ".*"] }));
    let inner = json!({ "name": "e", "type": "directory", "children": [{ "name": "a.txt", "type": "file" }] });
    let expected = json!([
        { "name": "d", "type": "directory", "children": [inner] },
        { "name": "out", "type": "directory", "children": [], "ignored": true },
    ]);
    assert_eq!(serde_json::from_str::<Value>(&tree.unwrap()).unwrap(), expected);
    let read = session.call("read_multiple_files", json!({ "paths": ["gone", "out/x"] }));
    assert_eq!(read.unwrap(), "gone: Error - not found: 'gone'\n---\nout/x:\nabc\n");
    let mut media = |path| {
        let call = json!({ "name": "read_media_file", "arguments": { "path": path } });
        session.ask("tools/call", call)["result"]["content"][0].take()
    };
    assert_eq!(media("z.PNG"), json!({ "type": "image", "data": "YWJj", "mimeType": "image/png" }));
    assert_eq!(
        media("z.mp3"),
        json!({ "type": "audio", "data": "YWJj", "mimeType": "audio/mpeg" })
    );
    assert_eq!(media("z.bin")["resource"]["blob"], "YWJj");
}

#[test]
fn ignore_lists_share_one_limit_and_one_past_it_is_named() {
    let fixture = Fixture::new();
    let list = format!("#{}\n", "x".repeat(150 << 10));
    for (dir, pattern) in [("a", "one"), ("a/b", "two"), ("c", "two")] {
        fixture.write(format!("{dir}/.gitignore"), format!("{list}{pattern}\n"));
        fixture.write(format!("{dir}/{pattern}"), "");
    }
    let found =
        Session::new(&fixture, &[]).call("glob", json!({ "pattern": "{one,two}" })).unwrap();
    assert!(
        found.starts_with("a/b/two\n[skipped 1 ") && found.contains("'a/b/.gitignore'"),
        "{found}"
    );
}

#[test]
fn the_limit_on_output_counts_bytes_as_they_are_shown() {
    let fixture = Fixture::new();
    fixture.write("line", vec![0xe9; 1 << 20]);
    fixture.write("lines", b"\xe9\xe9\xe9\n".repeat(1 << 18));
    let mut session = Session::new(&fixture, &[]);
    for path in ["line", "lines"] {
        let shown = session.call("read_file", json!({ "path": path })).unwrap();
        assert!(
            shown.len().abs_diff(1 << 20) < 300 && shown.contains("[truncated"),
            "{}",
            shown.len()
        );
    }
}
