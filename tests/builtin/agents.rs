//! The agents' policies, with scripts in place of the agents. scripts/agents.py runs the real ones.

use crate::common::{Fixture, Run, SECRET, is_basic, lacks, part_needs_full};
use crate::{agent, executable, shell};

/// Each agent, a file of its login or history, and settings through which it runs programs.
const AGENTS: [(&str, &str, [&str; 2]); 6] = [
    ("claude", "~/.claude/.credentials.json", ["~/.claude/settings.json", ".claude/settings.json"]),
    ("codex", "~/.codex/auth.json", ["~/.codex/config.toml", ".codex/config.toml"]),
    ("gemini", "~/.gemini/oauth_creds.json", ["~/.gemini/settings.json", ".gemini/settings.json"]),
    (
        "opencode",
        "~/.local/share/opencode/auth.json",
        ["~/.config/opencode/opencode.json", "opencode.json"],
    ),
    ("aider", "~/.aider/installs.json", ["~/.aider.conf.yml", ".aider.conf.yml"]),
    ("copilot", "~/.copilot/config.json", ["~/.copilot/mcp-config.json", ".github/hooks/a.json"]),
];

#[test]
fn each_is_chosen_by_name_and_keeps_its_own_login_only() {
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    for (name, login, _) in AGENTS {
        let first = agent(
            &fixture,
            name,
            &format!("printf {SECRET} > {login}.new; mv {login}.new {login}"),
        );
        first.fails(0, &format!("using the built-in policy `{name}`"));
        assert_eq!(fixture.read(login), SECRET);
        assert_eq!(agent(&fixture, name, &format!("cat {login}")).ok(), SECRET);
    }
    for (name, login, _) in AGENTS {
        let others = AGENTS.iter().map(|other| other.1).filter(|other| *other != login);
        let others: Vec<_> =
            others.map(|other| fixture.path(other).display().to_string()).collect();
        agent(&fixture, name, &format!("cat {} {}", decoy.display(), others.join(" "))).denied();
    }
}

#[test]
fn settings_that_run_programs_can_be_neither_made_nor_changed() {
    for (name, _, settings) in AGENTS {
        let fixture = Fixture::new();
        for path in settings {
            let plant = format!("mkdir -p $(dirname {path}); echo inert >> {path}");
            agent(&fixture, name, &plant);
            assert!(!fixture.path(path).exists(), "{path}");
            fixture.host(&plant).ok();
            let outcome = agent(&fixture, name, &format!("cat {path}; {plant}"));
            assert_eq!(outcome.stdout, "inert\n");
            let is_reported = is_basic() && outcome.stderr.contains("changed during the run");
            assert!(fixture.read(path) == "inert\n" || is_reported, "{path}: {outcome:?}");
        }
    }
}

#[test]
fn a_protected_directory_that_every_start_makes_is_there_already() {
    let is_protected = !part_needs_full("planting a plugin: `protect` needs a mount");
    for (name, path) in
        [("claude", "~/.claude/plugins"), ("copilot", "~/.copilot/installed-plugins")]
    {
        let fixture = Fixture::new();
        let outcome = agent(&fixture, name, &format!("mkdir -p {path}"));
        assert!(outcome.status == 0 && !outcome.stderr.contains("during the run"), "{outcome:?}");
        let plant = format!("echo inert > {path}/plugin");
        if is_protected {
            agent(&fixture, name, &plant).denied();
        }
        fixture.host(&format!("rmdir {path} && mkdir {path} && {plant}")).ok();

        // A link in its place, the user's or in `basic` the agent's, wins no grant.
        let decoy = fixture.decoy();
        let directory = decoy.parent().unwrap().display();
        fixture.host(&format!("rm -r {path} && ln -s {directory} {path} && cat {path}/*")).ok();
        agent(&fixture, name, "true").ok();
        agent(&fixture, name, &format!("cat {path}/* {}", decoy.display())).denied();
    }
}

#[test]
fn a_directory_on_path_is_not_writable() {
    let fixture = Fixture::new();
    executable(&fixture, "~/.codex/bin/codex", "#!/bin/sh\necho inert > ~/.codex/bin/ls");
    let outcome = shell(&fixture, &["~/.codex/bin"], "sandbox run -- codex").outcome();
    if is_basic() {
        outcome.fails(0, "changed during the run");
    } else {
        outcome.denied();
        assert!(!fixture.path("~/.codex/bin/ls").exists());
    }
    agent(&fixture, "claude", "echo inert > ~/.local/bin/ls");
    assert!(!fixture.path("~/.local/bin/ls").exists());
}

#[test]
fn only_its_own_variables_and_hosts_are_open() {
    let fixture = Fixture::new();
    executable(
        &fixture,
        "~/bin/claude",
        "#!/bin/sh\necho $ANTHROPIC_API_KEY$OPENAI_API_KEY$GH_TOKEN",
    );
    let run = "ANTHROPIC_API_KEY=own OPENAI_API_KEY=x GH_TOKEN=x sandbox run -- ~/bin/claude";
    assert_eq!(fixture.host(run).ok(), "own\n");
    for (name, allowed, refused) in [
        ("claude", "platform.claude.com", "api.openai.com"),
        ("codex", "auth.openai.com", "api.anthropic.com"),
        ("gemini", "oauth2.googleapis.com", "storage.googleapis.com"),
    ] {
        let status = |host| fixture.sandbox(&["why", "-p", name, "--host", host]).outcome().status;
        assert_eq!((status(allowed), status(refused)), (0, 1));
    }
}

#[test]
fn a_login_can_listen_for_its_callback() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let script = r#"python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).sendall(b"token")
print(server.accept()[0].recv(5).decode())' > ~/.claude/.credentials.json"#;
    agent(&fixture, "claude", script).ok();
    assert_eq!(fixture.read("~/.claude/.credentials.json"), "token\n");
}

#[test]
fn looking_at_a_policy_creates_nothing_and_each_passes_its_own_test() {
    let fixture = Fixture::new();
    let names = sandbox_policy::builtin::POLICIES.iter().map(|(name, _)| *name).skip(4);
    for name in names.clone() {
        let shown = fixture.policy(&fixture.sandbox(&["policy", "show", name]).outcome().ok());
        fixture.sandbox(&["policy", "check", &shown]).outcome().ok();
    }
    assert_eq!(fixture.host("ls -A ~").ok(), "project\n");
    fixture.decoy();
    fixture.write("~/.npmrc", format!("_authToken={SECRET}"));
    fixture.write("~/.cargo/credentials.toml", SECRET);
    fixture.write("~/.claude/.credentials.json", SECRET);
    if part_needs_full("`sandbox test` of each policy: their guards need mounts") {
        return;
    }
    for name in names {
        fixture.sandbox(&["test", "-p", name]).outcome().ok();
    }
}
