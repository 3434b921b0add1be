//! Caches that the host never trusts, and settings without their secrets.

use crate::common::{Fixture, Run, SECRET, eventually, is_basic};

const PIP: [&str; 2] = ["-p", "python"];

#[test]
fn changes_last_for_the_workspace_and_reach_nobody_else() {
    let fixture = Fixture::new();
    fixture.write("~/.cache/pip/old", "host");
    // Without mounts there is no overlay.
    assert_eq!(
        fixture.run(&PIP, "cat ~/.cache/pip/old").stdout,
        if is_basic() { "" } else { "host" }
    );
    fixture
        .run(&PIP, "cd ~/.cache; printf inert | tee pip/old pip/new uv/new; chmod +x uv/new")
        .ok();
    assert_eq!(
        fixture.run(&PIP, "cd ~/.cache; cat pip/old pip/new uv/new").ok(),
        "inert".repeat(3)
    );
    assert_eq!(fixture.host("cd ~/.cache; find . -type f; cat pip/old").ok(), "./pip/old\nhost");
    fixture.mkdir("~/other");
    fixture.run(&["-p", "python", "-w", "~/other"], "cat ~/.cache/pip/new").denied();
}

#[test]
fn runs_at_the_same_time_do_not_share_one() {
    let fixture = Fixture::new();
    fixture.mkdir("~/.cache/pip");
    let script =
        "echo first > ~/.cache/pip/file; touch started; read go; grep -q first ~/.cache/pip/file";
    let mut first = fixture.sandbox(&["run", "-p", "python", "--", "sh", "-c", script]);
    let mut first = first.stdin(std::process::Stdio::piped()).spawn().unwrap();
    eventually("the start", || fixture.path("started").exists());
    fixture.run(&PIP, "echo second > ~/.cache/pip/file").ok();
    drop(first.stdin.take());
    assert!(first.wait().unwrap().success());
}

#[test]
fn a_variable_can_move_one() {
    let fixture = Fixture::new();
    fixture.write(fixture.outside.join("credentials.toml"), SECRET);
    let run = |script| {
        let mut command = fixture.sandbox(&["run", "-p", "rust", "--", "sh", "-c", script]);
        command.env("CARGO_HOME", &fixture.outside).outcome()
    };
    let place = run("echo kept > $CARGO_HOME/registry/file && echo $CARGO_HOME").ok();
    assert_eq!(run("echo $CARGO_HOME; cat $CARGO_HOME/registry/file").ok(), place + "kept\n");
    run("cat $CARGO_HOME/credentials.toml").denied();
    assert!(!fixture.outside.join("registry").exists());
}

#[test]
fn the_users_own_grants_and_guards_win() {
    let fixture = Fixture::new();
    fixture.write("~/.cache/pip/private", SECRET);
    let policy = fixture.policy("extends = ['python']\nfilesystem.hide = ['~/.cache/pip/private']");
    fixture.run(&["-p", &policy], "cat ~/.cache/pip/private").denied();
    fixture.run(&["-p", "python", "--write", "~/.cache/pip"], "touch ~/.cache/pip/shared").ok();
    assert!(fixture.path("~/.cache/pip/shared").exists());
    let policy = fixture.policy("filesystem.cache = ['~']");
    fixture.run(&["-p", &policy], "true").fails(125, "name a directory below it");
}

#[test]
fn toolchains_get_addresses_but_no_tokens_and_no_network() {
    let fixture = Fixture::new();
    let address = format!("https://me:{SECRET}@registry.test/");
    fixture.write(
        "~/.npmrc",
        format!("registry={address}\r\n//registry.test/:_authToken={SECRET}\r\n"),
    );
    fixture.write("~/.config/pip/pip.conf", format!("[global]\nindex-url = {address}\n"));
    fixture.write("~/.cargo/config.toml", format!("[registry]\ntoken = '{SECRET}'\n"));
    for file in ["~/.cargo/credentials.toml", "~/.pypirc", "~/.netrc"] {
        fixture.write(file, SECRET);
    }
    let script = format!("grep -Rhs . ~ {} --exclude-dir=.local; env", fixture.home.display());
    let variables =
        [("CARGO_REGISTRY_TOKEN", SECRET), ("NPM_TOKEN", SECRET), ("GOPROXY", &address)];
    let unconfined = fixture.command("sh").args(["-c", &script]).envs(variables).outcome();
    assert_eq!(unconfined.ok().matches(SECRET).count(), 17);
    let all = ["-prust", "-pnode", "-ppython", "-pgo", "-pc"];
    let mut command = fixture.sandbox(&["run"]);
    let seen = command.args(all).args(["--", "sh", "-c", &script]).envs(variables).outcome().ok();
    assert!(!seen.contains(SECRET) && !seen.contains("HTTPS_PROXY"), "{seen}");
    for setting in ["registry=", "index-url = ", "GOPROXY="] {
        assert!(seen.contains(&format!("{setting}https://registry.test/")), "{seen}");
    }
}
