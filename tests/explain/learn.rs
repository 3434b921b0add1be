use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::common::{Fixture, Outcome, Run, SECRET, lacks};
use crate::{python, server};

fn learn(fixture: &Fixture, flags: &[&str], script: &str) -> Outcome {
    fixture.sandbox(&["learn"]).args(flags).args(["--", "sh", "-c", script]).outcome()
}

/// What a policy says, without its comments.
fn entries(policy: &str) -> String {
    policy.lines().filter(|line| !line.trim().starts_with('#')).map(str::trim).collect()
}

#[test]
fn the_learned_policy_allows_what_was_denied_and_no_more() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    for name in ["~/sdk/a", "~/sdk/b", "~/sdk/neighbour", "~/out/old"] {
        fixture.write(name, SECRET);
    }
    let port = server();
    let fetch = python(&format!("socket.create_connection((\"127.0.0.1\", {port}))"));
    let script = format!("cat ~/sdk/a ~/sdk/b ~/sdk/a ~/out/old; echo new > ~/out/new; {fetch}");
    learn(&fixture, &["--output", "learned.toml"], &script).denied();
    assert!(!fixture.path("~/out/new").exists(), "the command ran confined");

    let policy = fixture.read("learned.toml");
    let files = r#"[filesystem]read = ["~/sdk/a","~/sdk/b",]write = ["~/out",]"#;
    assert_eq!(entries(&policy), format!(r#"{files}[network]allow = ["localhost:{port}",]"#));
    assert!(policy.contains(&format!("# cat: read {}\n", fixture.path("~/sdk/a").display())));
    assert_eq!(fixture.run(&["-p", "learned.toml"], &script).ok(), SECRET.repeat(4));
    assert_eq!(fixture.read("~/out/new"), "new\n");
    fixture.run(&["-p", "learned.toml"], "cat ~/sdk/neighbour").denied();
}

#[test]
fn home_the_root_and_credentials_are_listed_as_refused() {
    let fixture = Fixture::new();
    let key = fixture.decoy();
    fixture.symlink(&key, "innocent");
    fixture.write("~/dotfiles/aws/credentials", SECRET);
    fixture.symlink("dotfiles/aws", "~/.aws");
    for name in ["~/other/.env", "~/.config/app/x", "~/.bashrc", "~/.cargo/credentials.toml"] {
        fixture.write(name, SECRET);
    }
    let home = fixture.home.display();
    let script = format!(
        "cat innocent ~/dotfiles/aws/credentials ~/other/.env; ls ~/.config ~/.cargo / {home}; \
         echo > {home}/new; echo > /new; echo >> {home}/.bashrc"
    );
    let policy = learn(&fixture, &["--read=~/.bashrc"], &script).stdout;
    assert_eq!(entries(&policy), "", "{policy}");
    let refused = policy.split_once("# Refused").unwrap().1;
    for wanted in [
        "innocent: it is or holds a well-known credential",
        "aws/credentials",
        "other/.env",
        "/.config",
        "/.cargo",
        ".bashrc: what is put there runs later",
    ] {
        assert!(refused.contains(wanted), "{wanted}: {policy}");
    }
}

#[test]
fn a_read_only_home_is_never_suggested_for_writing() {
    let fixture = Fixture::new();
    let outcome = learn(&fixture, &["--read=~"], "echo > ~/new").denied();
    assert_eq!(entries(&outcome.stdout), "");
    assert!(outcome.stderr.contains("refused: sh: write"), "{outcome:#?}");
}

#[test]
fn guards_and_dangerous_calls_are_not_learned_away() {
    if lacks(&["python3", "unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write(".env", SECRET);
    let compare = format!("ctypes.CDLL(None).syscall({}, 0, 0, 0, 0, 0)", libc::SYS_kcmp);
    let calls = python(&format!("{compare}\nsocket.socket(socket.AF_PACKET)"));
    let policy = learn(
        &fixture,
        &["--read-only", "--hide=/.env"],
        &format!("cat .env; unshare -U true; {calls}"),
    )
    .stdout;
    assert_eq!(entries(&policy), r#"[syscalls]allow = ["kcmp",]"#);
    for wanted in [".env: it is hidden", "call unshare", "call socket"] {
        assert!(policy.contains(wanted), "{wanted}: {policy}");
    }
}

#[test]
fn hostile_names_and_output_cannot_write_the_policy() {
    let fixture = Fixture::new();
    let names: [&[u8]; 4] =
        [b"a\"]\nwrite = [\"x", b"$HOME \\ \x1b[2J\x7f", "\u{202e}é".as_bytes(), b"\xff"];
    let files =
        names.map(|name| fixture.write(fixture.outside.join(OsStr::from_bytes(name)), SECRET));
    let script = "echo '[network]'; echo 'unrestricted = true'; cat \"$@\"\n";
    let mut command = fixture.sandbox(&["learn", "--", "sh", "-c", script, "sh"]);
    let policy = command.args(&files).outcome().stdout;
    assert!(!policy.contains('\x1b') && policy.contains("not UTF-8"), "{policy}");
    let policy = fixture.policy(&policy);
    let mut again = fixture.sandbox(&["run", "-p", &policy, "--", "cat"]);
    assert_eq!(again.args(&files[..3]).outcome().ok(), SECRET.repeat(3));
    assert_eq!(fixture.sandbox(&["why", "-p", &policy, "--host=a.test"]).outcome().status, 1);
}

#[test]
fn the_command_cannot_edit_the_output() {
    let fixture = Fixture::new();
    fixture.write("job", "seq 5000 >> out.toml; true");
    for words in ["--output out.toml -- sh job", "-- sh job > out.toml"] {
        fixture.host(&format!("sandbox learn {words}")).ok();
        assert_eq!(entries(&fixture.read("out.toml")), "");
    }
    let outcome = learn(&fixture, &["--output=out.toml"], "echo x > new && mv new out.toml");
    assert!(
        fixture.read("out.toml").starts_with("# Written")
            || outcome.stderr.contains("do not use it")
    );
}

#[test]
fn many_files_of_one_directory_become_the_directory() {
    let fixture = Fixture::new();
    (0..40).for_each(|number| {
        _ = ["sdk/", ""].map(|place| fixture.write(format!("~/{place}{number}"), ""))
    });
    let policy = learn(&fixture, &[], "for n in $(seq 0 39); do cat ~/sdk/$n; done").stdout;
    assert_eq!(entries(&policy), r#"[filesystem]read = ["~/sdk",]"#);
    let policy = learn(&fixture, &[], "for n in $(seq 0 39); do cat ~/$n; done").stdout;
    assert_eq!(entries(&policy).matches("\"~/").count(), 40, "{policy}");
}

#[test]
fn a_second_round_extends_the_first() {
    let fixture = Fixture::new();
    fixture.write("~/sdk/data", SECRET);
    fixture.write("~/sdk/tool", "#!/bin/sh\ncat ~/sdk/data");
    let tool = fixture.path("~/sdk/tool");
    fixture.host("chmod +x ~/sdk/tool").ok();
    let round = |flags: &[&str]| fixture.sandbox(&["learn"]).args(flags).arg(&tool).outcome();
    // In the first round the tool itself is out of reach, so it does not start.
    let first = round(&["--output=one.toml"]).fails(127, "outside what the sandbox may read");
    assert!(!first.stdout.contains(SECRET) && !first.stderr.contains(SECRET), "{first:#?}");
    round(&["-p", "one.toml", "--output=one.toml"]).fails(125, "is a policy of this run");
    round(&["-p", "one.toml", "--output=two.toml"]).denied();
    assert_eq!(fixture.sandbox(&["run", "-p", "two.toml"]).arg(&tool).outcome().ok(), SECRET);
}

#[test]
fn a_file_of_the_users_is_never_overwritten() {
    let fixture = Fixture::new();
    fixture.write("mine.toml", "# mine\n");
    learn(&fixture, &["--output=mine.toml"], "touch marker").fails(125, "not a learned policy");
    learn(&fixture, &["--output=no/such.toml"], "touch marker").fails(125, "cannot write");
    fixture.symlink("../planted", "link.toml");
    learn(&fixture, &["--output=link.toml"], "touch marker").fails(125, "symbolic link");
    assert_eq!(fixture.read("mine.toml"), "# mine\n");
    assert!(!fixture.path("marker").exists() && !fixture.path("~/planted").exists());
    assert_eq!(learn(&fixture, &["--output=new.toml"], "exit 5").status, 5);
    fixture.sandbox(&["policy", "check", "new.toml"]).outcome().ok();
}
