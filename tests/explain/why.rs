use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::common::{Fixture, Outcome, Run, SECRET};

fn why(fixture: &Fixture, args: &[&str]) -> Outcome {
    fixture.sandbox(&["why"]).args(args).outcome()
}

fn ask(fixture: &Fixture, flags: &[&str], question: &[&str]) -> Value {
    let outcome = why(fixture, &[flags, &["--json"], question].concat());
    let answer: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert_eq!(outcome.status, i32::from(answer["allowed"] == false));
    answer
}

/// Files of every standing, each holding the secret.
fn world() -> (Fixture, Vec<String>) {
    let fixture = Fixture::new();
    let files = [
        "plain",
        "sub/file",
        "key.pem",
        "secrets/deep/a",
        "Makefile",
        ".env",
        ".envrc",
        ".git/config",
        ".git/HEAD",
        ".git/hooks/pre-commit",
        "~/.ssh/id_ed25519",
        "~/.toolrc",
        "~/data/a",
        "~/cache/a",
        "~/single",
        "../../outside/a",
        "../../outside/sdk/lib",
    ];
    files.iter().for_each(|file| _ = fixture.write(file, SECRET));
    let closed = fixture.write("closed", SECRET);
    std::fs::set_permissions(closed, std::fs::Permissions::from_mode(0o000)).unwrap();
    let links = [
        ("plain", "to-plain"),
        (".env", "to-env"),
        ("../.toolrc", "to-home"),
        ("../data", "to-data"),
        ("../home/project/plain", "../../outside/back"),
    ];
    links.iter().for_each(|(target, link)| _ = fixture.symlink(target, link));
    let others = [
        "closed",
        "to-plain",
        "to-env",
        "to-home",
        "to-data/a",
        "../../outside/back",
        "new",
        "sub/new",
        "secrets/new",
        ".git/hooks/new",
        ".git/commondir",
        "~/new",
        "~/data/new",
        "~/cache/new",
        "../../outside/new",
    ];
    let paths = files.iter().chain(&others).map(|path| match path.strip_prefix("../../") {
        Some(rest) => fixture.root.join(rest),
        None => fixture.path(path),
    });
    let paths = paths.map(|path| path.display().to_string()).collect();
    (fixture, paths)
}

/// Whether the command really reads the host's file, or leaves a mark in it.
fn happens(fixture: &Fixture, flags: &[&str], op: &str, path: &str) -> bool {
    if op == "read" {
        return fixture.run(flags, &format!("cat {path}")).stdout.contains(SECRET);
    }
    let existed = std::fs::exists(path).unwrap();
    let size = || std::fs::metadata(path).map_or(0, |file| file.len());
    let before = size();
    assert_ne!(fixture.run(flags, &format!("echo mark >> {path}")).status, 125);
    let has_changed = size() != before;
    let _ = std::fs::remove_dir_all(fixture.path("~/.local/state/sandbox/reviews"));
    if !existed {
        let _ = std::fs::remove_file(path);
    }
    has_changed
}

fn questions(paths: &[String]) -> impl Iterator<Item = (&'static str, &str)> {
    let all = paths.iter().flat_map(|path| [("read", path.as_str()), ("write", path)]);
    all.filter(|(op, path)| *op == "write" || std::fs::exists(path).unwrap())
}

#[track_caller]
fn agrees_with_the_kernel(flags: &[&str]) {
    let (fixture, paths) = world();
    let mut answers = Vec::new();
    for (op, path) in questions(&paths) {
        let answer = ask(&fixture, flags, &["--op", op, path]);
        assert_eq!(answer["allowed"], happens(&fixture, flags, op, path), "{answer:#}");
        answers.push(answer["allowed"] == true);
    }
    assert!(answers.contains(&true) && answers.contains(&false));
}

#[test]
fn agrees_with_the_kernel_by_default() {
    agrees_with_the_kernel(&[]);
}

#[test]
fn agrees_with_the_kernel_on_grants() {
    agrees_with_the_kernel(&[
        "--read=~/data",
        "--write=~/cache",
        "--write=~/single",
        "--read=../../outside/sdk",
    ]);
}

#[test]
fn agrees_with_the_kernel_on_a_read_only_workspace() {
    agrees_with_the_kernel(&["--read-only", "--hide=*.pem", "--read=~"]);
}

#[test]
fn agrees_with_the_kernel_on_guards() {
    let flags = ["--hide=*.pem", "--hide=secrets/", "--protect=/Makefile", "--protect=/sub/"];
    agrees_with_the_kernel(&flags);
}

#[test]
fn each_fix_lets_the_operation_through() {
    let (fixture, paths) = world();
    let guards =
        fixture.policy("[workspace]\nhide = ['*.pem', 'secrets/']\nprotect = ['/Makefile']");
    let base = vec!["-p", &guards];
    let mut fixed = 0;
    for (op, path) in questions(&paths) {
        let answer = ask(&fixture, &base, &["--op", op, path]);
        let Some(policy) = answer["fix"]["policy"].as_str().filter(|_| answer["allowed"] == false)
        else {
            continue;
        };
        let policy = fixture.policy(policy);
        assert!(happens(&fixture, &[&base[..], &["-p", &policy]].concat(), op, path), "{answer:#}");
        if let Some(flag) = answer["fix"]["flag"].as_str() {
            fixture.host(&format!("sandbox why {} {flag} --op {op} {path}", base.join(" "))).ok();
        }
        fixed += 1;
    }
    assert!(fixed > 15, "{fixed}");
}

#[test]
fn names_the_line_that_decides() {
    let fixture = Fixture::new();
    fixture.write("~/data/a", "");
    let policy = fixture.policy("# ours\r\n[filesystem]\r\nread = [\r\n  '~/data',\r\n]\r\n");
    let text = why(&fixture, &["-p", &policy, "--op", "read", "~/data/a"]).ok();
    assert!(text.starts_with("allowed: read "), "{text}");
    assert!(text.contains(&format!("({policy}:4)")) && text.contains("'~/data',\n"), "{text}");

    let denied = ask(&fixture, &["-p", &policy], &["--op", "write", "~/data/a"]);
    assert_eq!((&denied["rule"]["policy"], &denied["rule"]["line"]), (&policy.into(), &4.into()));
    assert_eq!(denied["fix"]["flag"], format!("--write {}", fixture.path("~/data/a").display()));
}

#[test]
fn warns_of_credentials_and_never_offers_the_home_directory() {
    let fixture = Fixture::new();
    fixture.decoy();
    assert!(why(&fixture, &["~/.ssh/id_ed25519"]).stdout.contains("well-known credential"));
    for question in [["--op=read", "~"], ["--op=read", "/"], ["--op=write", "~/.newrc"]] {
        let answer = ask(&fixture, &[], &question);
        assert!(answer["allowed"] == false && answer["fix"]["flag"].is_null(), "{answer:#}");
    }
}

#[test]
fn knows_what_the_sandbox_supplies() {
    let fixture = Fixture::new();
    for (op, path, script) in [
        ("write", "/dev/null", "echo > /dev/null"),
        ("read", "/dev/stdin", "cat /dev/stdin"),
        ("read", "/proc/self/status", "cat /proc/self/status"),
        ("write", "/proc/self/comm", "echo x > /proc/self/comm"),
        ("read", "/bin/sh", "cat /bin/sh"),
    ] {
        let works = fixture.run(&[], script).status == 0;
        assert_eq!(ask(&fixture, &[], &["--op", op, path])["allowed"], works, "{path}");
    }
}

#[test]
fn answers_for_hosts() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[network]\nallow = [\n'*.example.test',\n'db.test:5432']");
    let host = |host| ask(&fixture, &["-p", &policy], &["--host", host]);
    assert_eq!(host("API.example.test")["rule"]["line"], 3);
    assert_eq!(host("db.test:5432")["allowed"], true);
    assert_eq!(host("example.test")["fix"]["flag"], "--allow-host example.test");
    assert_eq!(host("db.test:22")["reason"], "network.allow has db.test:5432, but not port 22");

    let open = fixture.policy("\n[network]\nunrestricted = true");
    let answer = ask(&fixture, &["-p", &open], &["--host", "any.test:22"]);
    assert!(answer["allowed"] == true && answer["rule"]["line"] == 3, "{answer:#}");
}

#[test]
fn a_question_that_cannot_be_answered_is_status_2() {
    let fixture = Fixture::new();
    fixture.symlink("loop", "loop");
    why(&fixture, &[]).fails(2, "<PATH>");
    why(&fixture, &["--op", "fly", "x"]).fails(2, "read, write");
    why(&fixture, &["--host", "https://a.test/"]).fails(2, "no scheme");
    why(&fixture, &["-p", "nonesuch", "x"]).fails(2, "no policy named");
    why(&fixture, &["loop"]).fails(2, "cannot look up");
}

#[test]
fn a_hostile_name_stays_plain_text() {
    let fixture = Fixture::new();
    let path = fixture.write("~/d/a\x1b[2J\nallowed: b", "");
    let text = why(&fixture, &[path.to_str().unwrap()]).stdout;
    assert!(!text.contains('\x1b') && !text.contains("\nallowed"), "{text}");
}
