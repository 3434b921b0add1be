//! What `git diff` and `diff -ruN` write for random trees: whole, against `git apply` and GNU patch,
//! and damaged.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use fastrand::Rng;

use crate::common::{Fixture, lacks};
use crate::{Tree, apply};

const NAMES: [&str; 12] = [
    "top",
    "a/x",
    "b/x",
    "w/new.txt",
    "src/m.py",
    "src/deep/n.c",
    "my notes.md",
    "é.txt",
    "q\"uote",
    "either",
    "either/one",
    "either/sub/two",
];
/// Lines that repeat, that head functions, and that look like a patch or like prose.
const LINES: [&str; 20] = [
    "",
    "",
    "}",
    "def f():",
    "int g(void)",
    "class K:",
    "    return 1",
    "    return 1",
    "\tx = 2;  ",
    " ",
    "-- x",
    "++ y",
    "@@",
    "```",
    "diff --git a b",
    "*** End Patch",
    "=======",
    "That is all.",
    "<<<<<<< SEARCH",
    "é",
];

/// Contents by path. A file is executable if its contents start with `#!`.
fn random_trees(rng: &mut Rng, may_change_type: bool) -> [Tree; 2] {
    let line = |rng: &mut Rng| match rng.bool() {
        true => format!("line {}\n", rng.u16(..)),
        false => format!("{}\n", rng.choice(LINES).unwrap()),
    };
    let (mut old, mut new) = (Tree::new(), Tree::new());
    for name in &NAMES[..NAMES.len() - if may_change_type { 0 } else { 2 }] {
        let mut before = Vec::from_iter((0..rng.usize(1..40)).map(|_| line(rng)));
        before[0] = format!("{} {name}\n", if rng.u8(..5) == 0 { "#!" } else { "//" });
        let mut after = before.clone();
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..after.len());
            let lines = Vec::from_iter((0..rng.usize(1..3)).map(|_| line(rng)));
            after.splice(at..after.len().min(at + rng.usize(..3)), lines);
        }
        let ending = if rng.u8(..6) == 0 { "\r\n" } else { "\n" };
        let [before, after] = [before, after].map(|lines| {
            let text = lines.concat().replace('\n', ending);
            if rng.u8(..6) == 0 { text + "end" } else { text }
        });
        let (name, moved) = (name.to_string(), format!("moved/{}", name.replace('/', "-")));
        match rng.u8(..8) {
            0 => drop(old.insert(name, before)),
            1 => drop(new.insert(name, after)),
            2 => drop((old.insert(name, before), new.insert(moved, after))),
            3 => {}
            _ => drop((old.insert(name.clone(), before), new.insert(name, after))),
        }
    }
    for tree in [&mut old, &mut new] {
        match may_change_type && rng.bool() {
            true => drop(tree.remove("either")),
            false => tree.retain(|path, _| !path.starts_with("either/")),
        }
    }
    [old, new]
}

fn plant(fixture: &Fixture, dir: &str, tree: &Tree) {
    fixture.mkdir(dir);
    for (path, contents) in tree {
        let mode = if contents.starts_with("#!") { 0o755 } else { 0o644 };
        let file = fixture.write(format!("{dir}/{path}"), contents);
        std::fs::set_permissions(file, std::fs::Permissions::from_mode(mode)).unwrap();
    }
}

/// Everything below `dir`: for a file its contents, and whether it is executable.
fn survey(dir: &Path) -> BTreeMap<String, Option<(String, bool)>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(next) = pending.pop() {
        for path in next.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let is_executable = path.metadata().unwrap().permissions().mode() & 0o100 != 0;
            let file = std::fs::read_to_string(&path).ok().map(|text| (text, is_executable));
            found.insert(path.strip_prefix(dir).unwrap().display().to_string(), file);
            pending.extend(path.is_dir().then_some(path));
        }
    }
    found
}

/// What `command` prints in a repository whose HEAD is `old`, and whose index and files are `new`.
fn git_diff(fixture: &Fixture, command: &str) -> String {
    let script = format!(
        "export GIT_DIR=$PWD/repository; git init -q --bare; mkdir -p repository/info
         git config user.name Tester; git config user.email tester@example.com
         echo '*.py diff=python' > repository/info/attributes
         (cd old && git --work-tree=. add -A && git --work-tree=. commit -qm old --allow-empty)
         cd new; export GIT_WORK_TREE=$PWD; git add -A && {command}"
    );
    fixture.host(&script).ok()
}

/// Applies `text` to a copy of `old` with us and with each of `peers`, and compares the trees.
fn compare(fixture: &Fixture, [old, new]: &[Tree; 2], text: &str, peers: &[&str], seed: u64) {
    fixture.write("change.diff", text);
    let mut results = Vec::new();
    for (number, command) in ["sandbox fs -y patch"].iter().chain(peers).enumerate() {
        plant(fixture, &format!("copy{number}"), old);
        let outcome = fixture.host(&format!("cd copy{number} && {command} < ../change.diff"));
        assert_eq!(outcome.status, 0, "seed {seed}, {command}: {outcome:?}\n{text}");
        results.push(survey(&fixture.path(format!("copy{number}"))));
    }
    let files = results[0].iter().filter_map(|(path, it)| Some((path.clone(), it.clone()?.0)));
    assert_eq!(&Tree::from_iter(files), new, "seed {seed}\n{text}");
    assert!(results.iter().all(|it| *it == results[0]), "seed {seed}: {results:#?}\n{text}");
}

fn planted(rng: &mut Rng, may_change_type: bool) -> (Fixture, [Tree; 2]) {
    let (fixture, trees) = (Fixture::new(), random_trees(rng, may_change_type));
    plant(&fixture, "old", &trees[0]);
    plant(&fixture, "new", &trees[1]);
    (fixture, trees)
}

#[test]
fn what_git_diff_writes_applies_as_with_git_apply() {
    if lacks(&["git", "patch"]) {
        return;
    }
    let settings = [
        ("git diff HEAD", "git apply"),
        ("git -c diff.mnemonicPrefix=true diff HEAD", "git apply"),
        ("git -c diff.mnemonicPrefix=true diff --cached", "git apply"),
        ("git -c diff.noprefix=true diff HEAD", "git apply -p0"),
        ("git diff HEAD --src-prefix=before/ --dst-prefix=now/", "git apply"),
        ("git -c core.quotePath=false diff HEAD --no-renames", "git apply"),
        ("git diff HEAD -C --find-copies-harder --full-index", "git apply"),
        ("git diff HEAD -U0", "git apply --unidiff-zero"),
        ("git diff HEAD -U1 --patience --stat -p", "git apply"),
        ("git -c diff.suppressBlankEmpty=true diff HEAD -W", "git apply"),
        ("git commit -qm 'A subject' -m '- a point' && git format-patch -1 --stdout", "git apply"),
        ("old=$(git rev-parse HEAD) && git commit -qm new && git diff -R HEAD $old", "git apply"),
    ];
    for seed in 0..72 {
        let (command, peer) = settings[seed as usize % settings.len()];
        let may_change_type = seed % 24 >= 12;
        let (fixture, trees) = planted(&mut Rng::with_seed(seed), may_change_type);
        // GNU patch cannot turn a file into a directory.
        let is_plain = command == "git diff HEAD" && !may_change_type;
        let peers = [peer, "patch -p1 --binary"];
        compare(
            &fixture,
            &trees,
            &git_diff(&fixture, command),
            &peers[..1 + usize::from(is_plain)],
            seed,
        );
    }
}

#[test]
fn what_diff_writes_applies_as_with_patch() {
    if lacks(&["diff", "patch"]) {
        return;
    }
    let commands = [
        "diff -ruN old new",
        "mv old a; mv new b; TZ=EST5 diff -ruNp a b",
        "mv old project.orig; mv new project; TZ=IST-5:30 diff -rN -U1 project.orig project",
        "mv old v1; mv new v2; diff -rN -U0 v1/ v2/",
    ];
    for seed in 0..40 {
        let (fixture, trees) = planted(&mut Rng::with_seed(seed), false);
        let text = fixture.host(commands[seed as usize % commands.len()]).stdout;
        compare(&fixture, &trees, &text, &["patch -p1 --binary"], seed);
    }
}

/// Checks a damaged `text`. Each file must be as intended, or untouched if its part is not there.
fn check_damaged([old, new]: &[Tree; 2], text: &str, at: usize) {
    let may_lack_files = at == text.len();
    let (before, after) = text.split_at(at);
    let Ok(result) = apply(old, text, None) else { return };
    for path in old.keys().chain(new.keys()).chain(result.keys()) {
        let is_untouched = may_lack_files && result.get(path) == old.get(path);
        let is_right = result.get(path) == new.get(path) || is_untouched;
        assert!(is_right, "{path}:\n{before}<DAMAGE>{after}");
    }
}

#[test]
fn a_damaged_diff_gives_the_intended_files_or_a_refusal() {
    if lacks(&["git", "diff"]) {
        return;
    }
    for seed in 0..16 {
        let (fixture, trees) = planted(&mut Rng::with_seed(seed), false);
        let text = match seed % 2 {
            0 => git_diff(&fixture, "git diff HEAD --no-renames"),
            _ => fixture.host("diff -ruN old new").stdout,
        };
        let (mut start, mut is_in_hunk) = (0, false);
        for line in text.split_inclusive('\n') {
            let end = start + line.len();
            is_in_hunk = line.starts_with("@@") || (is_in_hunk && !line.starts_with("diff "));
            if is_in_hunk && line.starts_with(['+', '-']) && !line[1..].starts_with(['+', '-']) {
                check_damaged(&trees, &[&text[..start], &text[start + 1..]].concat(), start);
            }
            // A cut in a hunk's last line, or after it, leaves a patch that is whole by every sign.
            let is_last = ["@@", "diff ", "\\"].iter().any(|it| text[end..].starts_with(it));
            if !is_last && end < text.len() && !line.starts_with("new mode") {
                for cut in
                    [start + 1, text.floor_char_boundary((start + end) / 2 + 1), end - 1, end]
                {
                    if let Some(part) = text.get(..cut).filter(|_| cut != start) {
                        check_damaged(&trees, part, cut);
                    }
                }
            }
            start = end;
        }
    }
}
