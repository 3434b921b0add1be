//! A write beside the workspace is refused, or is kept and named. It never vanishes.

use crate::pair::{Pair, host};

const DATA: &str = "the-only-copy";

/// `script` writes `name`, which holds [`DATA`] or is an archive, outside the workspace.
#[track_caller]
fn is_refused_or_kept(pair: &Pair, script: &str, name: &str) {
    let ran = pair.run(script);
    let found = |fixture| host(fixture, &format!("find ~ -name {name} -not -path \"$PWD/*\"")).ok();
    assert_ne!(found(&pair.plain), "");
    if ran.confined.status == 0 {
        assert!(
            ran.confined.stderr.contains(name),
            "`{script}` ended without a word of {name}: {:#?}",
            ran.confined
        );
        assert_ne!(found(&pair.confined), "", "`{script}` lost {name}");
        // A kept worktree works again once it is where it was meant to be.
        host(&pair.confined, "for kept in ~/.local/state/sandbox/kept/*/fix; do if test -d $kept; then mv $kept ..; fi; done").ok();
    } else {
        ran.confined.denied();
    }
    host(
        &pair.confined,
        &format!("grep -rq {DATA} ~; git fsck; git worktree prune --dry-run 2>&1 | fails grep ."),
    )
    .ok();
}

fn project() -> Pair {
    Pair::new(&format!("put data.csv {DATA}; put results/run.csv {DATA}; put ~/Documents/old text"))
}

#[test]
fn a_file_moved_up() {
    let pair = Pair::new(&format!("put data.csv {DATA}"));
    is_refused_or_kept(&pair, "mv data.csv ..", "data.csv");
}

#[test]
fn a_directory_moved_up() {
    is_refused_or_kept(
        &Pair::new(&format!("put results/a {DATA}")),
        "mv results ../old-results",
        "old-results",
    );
}

#[test]
fn an_archive_or_a_copy_beside_the_project() {
    let pair = project();
    is_refused_or_kept(&pair, "tar czf ../out.tgz .", "out.tgz");
    is_refused_or_kept(&pair, "cp -r . ../backup", "backup");
    is_refused_or_kept(&pair, "git clone -q . ../clone", "clone");
}

#[test]
fn a_worktree_beside_the_project() {
    is_refused_or_kept(&project(), "git worktree add -q ../fix; put ../fix/new text", "fix");
}

#[test]
fn a_file_in_the_home_directory() {
    let pair = project();
    is_refused_or_kept(&pair, "cp data.csv ~/notes.csv", "notes.csv");
    is_refused_or_kept(
        &pair,
        "mkdir -p ~/Documents; cp data.csv ~/Documents/report.csv",
        "Documents",
    );
    host(&pair.confined, "cmp data.csv \"$(find ~ -name report.csv)\"").ok();
}

#[test]
fn a_file_at_each_level_above_a_deeper_project() {
    let pair = Pair::new(&format!("put ~/src/team/app/data.csv {DATA}")).within("../src/team/app");
    is_refused_or_kept(&pair, "cp data.csv ../first.csv", "first.csv");
    is_refused_or_kept(&pair, "cp data.csv ../../second.csv", "second.csv");
    is_refused_or_kept(&pair, "cp data.csv ../.hidden.csv", ".hidden.csv");
}

#[test]
fn temporary_files_and_dot_files_of_the_home_directory_go_without_a_word() {
    let script = r#"put ~/.cache/tool/a one; put ~/.toolrc two; put "$(mktemp -d)/a" three
        cat ~/.cache/tool/a ~/.toolrc"#;
    let pair = Pair::new("");
    let ran = pair.run(script);
    assert_eq!(ran.confined.stderr, "");
    ran.same();
}
