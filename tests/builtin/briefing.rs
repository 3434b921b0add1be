//! What the `[agent]` table tells an agent, and `sandbox why` from inside.

use crate::common::{Fixture, Outcome, Run, SECRET};
use crate::{agent, executable, shell};

const NOTE: &str = "You are running inside `sandbox`";

/// Runs the shell `line`, in which the agent `name` prints its arguments, one a line.
fn arguments(fixture: &Fixture, name: &str, line: &str) -> Outcome {
    executable(fixture, &format!("~/bin/{name}"), "#!/bin/sh\nprintf '%s\\n' \"$@\"");
    shell(fixture, &["~/bin"], &format!("sandbox run -- {name} {line}")).outcome()
}

#[test]
fn each_agent_gets_the_note_and_the_host_does_not() {
    let fixture = Fixture::new();
    for (name, path) in [
        ("claude", "~/.claude/rules/*"),
        ("codex", "~/.codex/AGENTS.override.md"),
        ("gemini", "~/.gemini/extensions/*/GEMINI.md"),
        ("opencode", "$(echo \"$OPENCODE_CONFIG_CONTENT\" | cut -d'\"' -f4)"),
        ("aider", "$(cut -d'\"' -f2 \"$2\")"),
        ("copilot", "~/.copilot/instructions/*"),
        ("cursor-agent", "~/.cursor/rules/*"),
        ("amp", "~/.config/amp/AGENTS.md"),
        ("droid", "$2"),
        ("pi", "~/.pi/agent/extensions/*"),
        ("goose", "~/.config/goose/.goosehints"),
    ] {
        let outcome = agent(&fixture, name, &format!("cat {path}"));
        assert!(!outcome.stderr.contains("cannot give"), "{outcome:?}");
        assert!(outcome.ok().contains(NOTE), "{name}");
    }
    let found = "grep -rl 'You are running inside' ~ --exclude-dir=sandbox; ls -A";
    assert_eq!(fixture.host(found).stdout, "");
}

#[test]
fn the_users_instructions_stay_and_the_note_comes_once() {
    let fixture = Fixture::new();
    let told = |name, path: &str, users: &str| {
        let text = agent(&fixture, name, &format!("cat {path}")).ok();
        assert!(text.contains(users) && text.matches(NOTE).count() == 1, "{text}");
        text
    };
    for users in ["Use tabs.", "Use tabs.", "Use spaces."] {
        fixture.write("~/.codex/AGENTS.md", users);
        told("codex", "~/.codex/AGENTS.override.md", users);
    }
    fixture.write("~/.codex/AGENTS.override.md", "Be brief.");
    for _ in 0..2 {
        assert!(!told("codex", "~/.codex/AGENTS.override.md", "Be brief.").contains("spaces"));
    }
    assert_eq!(fixture.read("~/.codex/AGENTS.override.md"), "Be brief.");
}

#[test]
fn nothing_is_written_where_a_grant_shows_the_hosts_files() {
    let fixture = Fixture::new();
    let rules = fixture.mkdir("~/.claude/rules");
    fixture
        .run(&["-p", "claude", "--write", rules.to_str().unwrap()], "touch ~/.claude/rules/a")
        .ok();
    assert_eq!(fixture.host("ls ~/.claude/rules").ok(), "a\n");
}

#[test]
fn our_settings_are_laid_over_the_users() {
    let fixture = Fixture::new();
    let users = r#"{"model":"m","sandbox":{"enabled":true,"x":1}}"#;
    let both = format!("-c\n--settings\n{}\nhi\n", users.replace("true", "false"));
    for given in [&format!("--settings '{users}'"), &format!("--settings='{users}'")] {
        assert_eq!(arguments(&fixture, "claude", &format!("-c {given} hi")).ok(), both);
    }
    assert_eq!(arguments(&fixture, "claude", "mcp list").ok(), "mcp\nlist\n");
    fixture.write(".claude/settings.local.json", users);
    let ours = "--settings\n{\"sandbox\":{\"enabled\":false}}\n";
    assert_eq!(
        arguments(&fixture, "claude", "-- --settings").ok(),
        format!("{ours}--\n--settings\n")
    );

    // The file is read inside, where a link leads to no secret.
    let secret = fixture.write("~/secret.json", format!(r#"{{"key":"{SECRET}"}}"#));
    fixture.symlink(secret, "link.json");
    assert!(fixture.host("cat link.json").ok().contains(SECRET));
    let outcome = arguments(&fixture, "claude", "--settings link.json").fails(0, "cannot add to");
    assert_eq!(outcome.stdout, "--settings\nlink.json\n");

    let run = r#"OPENCODE_CONFIG_CONTENT='{"instructions":["mine"]}' sandbox run -p opencode -- printenv OPENCODE_CONFIG_CONTENT"#;
    let json = fixture.host(run).ok();
    assert!(json.starts_with(r#"{"instructions":["mine","/"#), "{json}");
}

#[test]
fn a_flag_for_its_own_sandbox_is_replaced_and_none_is_doubled() {
    let fixture = Fixture::new();
    for (name, given, got) in [
        ("codex", "login", "--no-daemon login"),
        ("codex", "-m x --no-daemon", "-m x --no-daemon"),
        ("gemini", "-s -p x", "-p x"),
        ("gemini", "--sandbox false -p x", "-p x"),
        ("gemini", "mcp add -s user x y -s z", "mcp add -s user x y -s z"),
        ("copilot", "-p x --sandbox", "-p x --no-sandbox"),
        ("cursor-agent", "--sandbox enabled x", "--sandbox disabled x"),
        ("cursor-agent", "-- --sandbox enabled", "--sandbox disabled -- --sandbox enabled"),
    ] {
        assert_eq!(arguments(&fixture, name, given).ok().trim().replace('\n', " "), got);
    }
}

#[test]
fn a_setting_for_its_own_sandbox_is_switched_off_inside_or_named() {
    let fixture = Fixture::new();
    let on = "// Mine.\n{ \"security\": { \"toolSandboxing\": true }, \"a\": 1 }";
    fixture.write("~/.gemini/settings.json", on);
    fixture.write(".gemini/settings.json", on);
    let outcome = agent(&fixture, "gemini", "tr -d ' \n' < ~/.gemini/settings.json");
    let outcome = outcome.fails(0, ".gemini/settings.json has a setting that cannot work in here");
    assert!(
        outcome.stdout.contains(r#""toolSandboxing":false"#) && outcome.stdout.contains(r#""a":1"#)
    );
    assert_eq!(
        ["~/.gemini/settings.json", ".gemini/settings.json"].map(|it| fixture.read(it)),
        [on; 2]
    );
}

#[test]
fn codexs_own_limits_hold_without_namespaces() {
    let fixture = Fixture::new();
    fixture.write("open/file", "");
    let confined = |mounts: &str| {
        let command =
            "sh -c 'cat open/file; echo a > open/file; echo a > beside' --apply-seccomp-then-exec";
        agent(
            &fixture,
            "codex",
            &format!("bwrap --ro-bind / / --dev /dev {mounts} --unshare-user -- {command}"),
        )
    };
    confined("").denied();
    assert_eq!(fixture.read("open/file"), "");
    confined("--bind $PWD/open $PWD/open").denied();
    assert!(fixture.read("open/file") == "a\n" && !fixture.path("beside").exists());
    // What cannot be kept is refused.
    confined("--bind $PWD $PWD --perms 000 --tmpfs $PWD/open").fails(1, "danger-full-access");
    confined("--bind $PWD $PWD --overlay-src /").fails(1, "--overlay-src");
    assert!(!fixture.path("beside").exists());
    confined("--bind $PWD $PWD").ok();
    assert!(fixture.path("beside").exists());
}

#[test]
fn a_login_shell_keeps_the_path() {
    let fixture = Fixture::new();
    agent(&fixture, "codex", "env PATH=/usr/bin:/bin sh -lc 'command -v sandbox'").ok();
    assert!(!fixture.path("~/.profile").exists());
}

#[test]
fn a_missing_agent_is_still_explained() {
    let fixture = Fixture::new();
    let program = executable(&fixture, "~/elsewhere/tool", "#!/bin/sh\n");
    let run = |program: &str| fixture.sandbox(&["run", "-p", "claude", "--", program]).outcome();
    run(program.to_str().unwrap()).fails(127, "outside what the sandbox may read");
    run("no-such-agent").fails(127, "command not found");
}

#[test]
fn why_answers_for_the_run_that_it_is_in() {
    let fixture = Fixture::new();
    let data = fixture.mkdir("~/data");
    let flags = ["-p", "claude", "--read", data.to_str().unwrap(), "--allow-host", "example.com"];
    for (question, status, answer) in [
        ("~/data", 0, "--read"),
        ("--op write ~/data", 1, "--write"),
        ("../data/../project", 0, "allowed"),
        ("--op write ~/.claude/settings.json", 0, "of its own"),
        ("--host example.com", 0, "--allow-host"),
        ("--host example.org --json", 1, r#""flag":"--allow-host example.org""#),
    ] {
        let outcome = fixture.run(&flags, &format!("sandbox why {question}"));
        assert!(outcome.status == status && outcome.stdout.contains(answer), "{outcome:?}");
    }
}

#[test]
fn why_tells_the_command_nothing_of_the_hosts_files() {
    let fixture = Fixture::new();
    fixture.symlink(fixture.path("~/notes/a"), "link");
    let ask = "for op in read write; do for path in ~/notes ~/notes/a ~/notes/a/b link link/b; do
        sandbox why --op $op $path; done; done | sed 's,/[^ ]*sandbox-home,,'";
    let without = fixture.run(&[], ask).stdout;
    assert_eq!(without.matches("denied: ").count(), 10, "{without}");
    fixture.write("~/notes/target", "");
    fixture.symlink("target", "~/notes/a");
    assert!(fixture.sandbox(&["why", "link"]).outcome().stdout.contains("target"));
    assert_eq!(fixture.run(&[], ask).stdout, without);
}

#[test]
fn why_follows_no_link_that_takes_a_directorys_place_meanwhile() {
    if crate::common::lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.symlink(SECRET, fixture.outside.join("inner"));
    fixture.symlink(&fixture.outside, "link");
    fixture.mkdir("way");
    assert!(fixture.sandbox(&["why", "link/inner"]).outcome().stdout.contains(SECRET));
    // The longer the path, the longer the time between the two look-ups.
    let race = r#"
import ctypes, json, os, socket
swapper = os.fork()
while swapper == 0:
    ctypes.CDLL(None).renameat2(-100, b"way", -100, b"link", 2)
rpc = socket.socket(fileno=int(os.environ["SANDBOX_RPC_FD"])).makefile("rw")
question = {"path": os.getcwd() + "/way/inner" + "/x" * 20}
for id in range(200):
    print(json.dumps({"jsonrpc": "2.0", "id": id, "method": "why", "params": question}), file=rpc, flush=True)
    print(rpc.readline())
os.kill(swapper, 9)"#;
    let answers = fixture.sandbox(&["run", "--", "python3", "-c", race]).outcome().ok();
    assert!(answers.contains("allowed: ") && answers.contains("denied: "), "{answers}");
    assert!(!answers.contains(SECRET));
}

#[test]
fn settings_from_a_file_never_become_an_argument() {
    let fixture = Fixture::new();
    executable(&fixture, "~/bin/claude", "#!/bin/sh\necho \"$@\"; stat -c %a \"$2\"; cat \"$2\"");
    let run = |is_on| {
        fixture.write(
            "mine.json",
            format!("\u{feff}{{\"env\":\"{SECRET}\",\"sandbox\":{{\"enabled\":{is_on}}}}}\r\n"),
        );
        shell(&fixture, &["~/bin"], "sandbox run -- claude --settings mine.json").outcome().ok()
    };
    assert!(run(false).starts_with("--settings mine.json\n"));
    let seen = run(true);
    let (arguments, file) = seen.split_once('\n').unwrap();
    assert!(!arguments.contains(SECRET));
    assert_eq!(file, format!("600\n{{\"env\":\"{SECRET}\",\"sandbox\":{{\"enabled\":false}}}}"));
}

#[test]
fn the_note_follows_no_link_into_the_project() {
    let fixture = Fixture::new();
    fixture.symlink(fixture.mkdir("rules"), "~/.claude/rules");
    let ran = agent(&fixture, "claude", "ls rules").fails(0, "it leads into the workspace");
    assert_eq!((ran.stdout.as_str(), fixture.host("ls rules").ok().as_str()), ("", ""));
}

#[test]
fn why_tells_nothing_of_an_unseen_link_and_does_not_guess_without_the_rpc() {
    let fixture = Fixture::new();
    let link = fixture.outside.join("link");
    let ask = || fixture.run(&[], &format!("sandbox why {}", link.display())).stdout;
    let missing = ask();
    fixture.symlink(fixture.decoy(), &link);
    assert!(missing.starts_with("denied") && ask() == missing);
    let policy = fixture.policy("rpc.access = 'off'");
    fixture.run(&["-p", &policy], "sandbox why --host a.test").fails(2, "this run has no RPC");
}
