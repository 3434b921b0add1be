//! Toolchains that are chosen by the project's files, or suggested after a denial.

use sandbox_policy::toolchains::SIGNS;

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Outcome, Run, SECRET};
use crate::{executable, shell};

/// A Rust project, with a stand-in for cargo that needs rustup's directory.
fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("crates/app/Cargo.toml", "");
    fixture.write("~/.rustup/version", "found\n");
    executable(&fixture, "~/.cargo/bin/cargo", "#!/bin/sh\ncat ~/.rustup/version");
    executable(&fixture, "~/.local/bin/claude", "#!/bin/sh\neval \"$1\"");
    fixture
}

fn user(fixture: &Fixture, script: &str) -> Outcome {
    shell(fixture, &["~/.local/bin", "~/.cargo/bin"], script).outcome()
}

#[test]
fn agents_and_interactive_shells_get_them_and_nothing_else_does() {
    let fixture = project();
    let own = fixture.policy("agent.command = 'mine'");
    for script in [
        "sandbox run -- claude cargo",
        "sandbox run -p claude -p read-only -- sh -c cargo",
        &format!("sandbox run -p {own} -- env cargo"),
        "echo cargo | sandbox run -- sh -i",
        "cd; sandbox run -w project -- claude cargo",
    ] {
        let said = "toolchains: `rust` for crates/app/Cargo.toml\n";
        assert_eq!(user(&fixture, script).fails(0, said).stdout, "found\n");
    }
    let off = fixture.policy("workspace.toolchains = false");
    let closed = fixture.policy("workspace.access = 'none'");
    for script in [
        "sandbox run -- sh -c cargo",
        "echo cargo | sandbox run -- sh",
        &format!("sandbox run -p {off} -p claude -- claude cargo"),
        &format!("sandbox run -p {closed} -p claude -- claude cargo"),
    ] {
        let outcome = user(&fixture, script);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains("cargo: "), "{outcome:#?}");
    }
    assert!(!user(&fixture, "sandbox policy show claude strict").ok().contains("rustup"));
}

#[test]
fn a_shell_on_a_terminal_gets_them() {
    let fixture = project();
    let mut terminal = Terminal::start(&fixture, &["sandbox", "run", "--", "sh"]);
    terminal.expect("`rust` for crates/app/Cargo.toml");
    terminal.send("~/.cargo/bin/cargo; exit\n");
    assert_eq!(terminal.wait(), 0, "{}", terminal.screen);
}

#[test]
fn show_and_why_agree_with_the_run() {
    let fixture = project();
    for flags in ["--command claude", "--command bash", "-p claude"] {
        assert!(user(&fixture, &format!("sandbox policy show {flags}")).ok().contains("rustup"));
        user(&fixture, &format!("sandbox why {flags} ~/.rustup/version")).ok();
    }
    let answer = user(&fixture, "sandbox why --command npm ~/.rustup/version");
    assert!(answer.stdout.contains("to allow  -p node -p rust\n"), "{answer:#?}");
}

#[test]
fn the_users_variables_have_the_last_word() {
    let fixture = project();
    fixture.write("pyproject.toml", "");
    let policy = fixture.policy("env.pass = ['PIP_INDEX_URL']\nenv.set.UV_LINK_MODE = 'symlink'");
    let script = format!(
        "PIP_INDEX_URL=https://me:x@r.test sandbox run -p claude -p {policy} -- printenv PIP_INDEX_URL UV_LINK_MODE"
    );
    assert_eq!(
        user(&fixture, &script).fails(0, "`python`").stdout,
        "https://me:x@r.test\nsymlink\n"
    );
}

#[test]
fn a_project_with_every_name_gains_no_secret_and_stops_no_run() {
    let fixture = project();
    for sign in SIGNS.iter().flat_map(|(_, signs)| signs.split(' ')) {
        fixture.write(sign.replace('*', "\x1b[2J\n"), "");
    }
    fixture.write("~/.config/sandbox/policies/go.toml", "filesystem.read = ['~']");
    let secrets = [
        ("~/.ssh/id_ed25519", "@"),
        ("~/.cargo/credentials.toml", "@"),
        ("~/.gem/credentials", "@"),
        ("~/.local/share/gem/credentials", "@"),
        ("~/.bundle/config", "BUNDLE_GEMS__TEST: \"@\""),
        ("~/.m2/settings.xml", "<settings><servers><password>@</password></servers></settings>"),
        ("~/.m2/settings-security.xml", "@"),
        ("~/.gradle/gradle.properties", "nexusPass=@"),
        ("~/.gradle/init.gradle", "@"),
        ("~/.gradle/daemon/9/out.log", "@"),
        ("~/.config/mise/config.toml", "env.DATABASE = '@'"),
        ("~/client.pem", "-----BEGIN PRIVATE KEY-----\n@"),
    ];
    let mut script = String::from("env; echo x > ~/.cargo/bin/planted; cat");
    for (path, text) in secrets {
        let real = fixture.write(path, text.replace('@', SECRET));
        script += &format!(" {path} {}", real.display());
    }
    fixture.write("~/.npmrc", "cafile=~/client.pem");
    // Files and loops where directories are expected, and variables that lead too far.
    fixture.write("~/go", "");
    fixture.write("~/.cache/pip", "");
    fixture.symlink(".rubies", "~/.rubies");
    fixture.symlink(fixture.path("~/.ssh"), "jdk");
    let run = |launcher: &str| {
        let variables = "GOROOT=~ MAVEN_HOME=/ GEM_HOME=~/.gem JAVA_HOME=$PWD/jdk";
        let names = "CARGO_REGISTRY_TOKEN NPM_TOKEN BUNDLE_GEMS__TEST MAVEN_OPTS MISE_GITHUB_TOKEN";
        let mut command =
            shell(&fixture, &["~/.local/bin"], &format!("{variables} {launcher} claude \"$0\""));
        command.arg(&script).envs(names.split(' ').map(|name| (name, SECRET))).outcome()
    };
    let outcome = run("sandbox run --").denied();
    assert!(
        SIGNS
            .iter()
            .all(|(name, _)| *name == "c" || outcome.stderr.contains(&format!("`{name}` for")))
    );
    assert!(!outcome.stderr.contains('\x1b') && !fixture.path("~/.cargo/bin/planted").exists());
    assert_eq!(run("").ok().matches(SECRET).count(), 5 + 2 * secrets.len());
    user(&fixture, "sandbox run --read ~ -- claude true").ok();
    user(&fixture, "GOPATH=$TMPDIR env -u HOME sandbox run -- sh -i").fails(0, "`go` for");
}

#[test]
fn a_hidden_file_stays_hidden_when_settings_name_it() {
    let fixture = Fixture::new();
    fixture.write("~/.config/pip/pip.conf", "[global]\ncert = ~/ca.pem\n");
    fixture.write("~/ca.pem", SECRET);
    assert_eq!(fixture.run(&["-p", "python"], "cat ~/ca.pem").ok(), SECRET);
    let policy = fixture.policy("extends = ['python']\nfilesystem.hide = ['~/ca.pem']");
    fixture.run(&["-p", &policy], "cat ~/ca.pem").denied();
}

#[test]
fn explain_and_learn_name_the_policy_in_one_round() {
    let fixture = project();
    let outcome = user(&fixture, "sandbox run --explain -- sh -c cargo");
    assert!(outcome.stderr.contains("fix: -p rust\n"), "{outcome:#?}");
    let own = fixture.policy("");
    let outcome = user(&fixture, &format!("sandbox run --explain -p {own} -- sh -c cargo"));
    assert!(outcome.stderr.contains("of a policy, extends = [\"rust\"]\n"), "{outcome:#?}");

    executable(&fixture, "~/.local/bin/npm", "#!/bin/sh\ncargo");
    let outcome = user(&fixture, "sandbox learn -o ~/learned.toml -- npm");
    assert!(outcome.stderr.contains("fits: -p node -p rust\n"), "{outcome:#?}");
    assert!(!fixture.read("~/learned.toml").contains("[filesystem]"));
    assert_eq!(user(&fixture, "sandbox run -p ~/learned.toml -- npm").ok(), "found\n");

    // No policy opens this, so none may be named for it.
    fixture.write("~/.cargo/credentials.toml", SECRET);
    let outcome = user(&fixture, "sandbox run --explain -- sh -c 'cat ~/.cargo/credentials.toml'");
    assert!(outcome.stderr.contains("careful") && !outcome.stderr.contains("-p "), "{outcome:#?}");
}

#[test]
fn a_version_managers_shims_bring_its_policy() {
    let fixture = project();
    fixture.write("~/.asdfrc", "legacy_version_file = yes\n");
    executable(&fixture, "~/.asdf/installs/a/1/bin/a", "#!/bin/sh\ncat ~/.asdfrc");
    executable(&fixture, "~/.local/bin/asdf", "#!/bin/sh\nexec ~/.asdf/installs/$2/1/bin/$2");
    executable(&fixture, "~/.asdf/shims/a", "#!/bin/sh\nexec asdf exec a");
    let outcome = user(&fixture, "PATH=~/.asdf/shims:$PATH sandbox run -- claude a");
    assert_eq!(outcome.fails(0, "`asdf` for PATH").stdout, "legacy_version_file = yes\n");
    executable(&fixture, "~/.asdf/shims/npm", "#!/bin/sh\nexec asdf exec a");
    for words in ["-- npm", "-p rust -- a"] {
        let outcome = user(&fixture, &format!("PATH=~/.asdf/shims:$PATH sandbox run {words}"));
        assert_eq!(outcome.ok(), "legacy_version_file = yes\n");
    }
    user(&fixture, "PATH=~/.asdf/shims:$PATH sandbox run -- cat ~/.asdfrc").denied();
}
