//! Single files in the home directory that are saved by lock, temporary file and rename.

use serde_json::{Value, json};

use crate::agent;
use crate::common::{Fixture, Run, SECRET, eventually};

fn save(file: &str, text: &str) -> String {
    format!(
        "mkdir {file}.lock; printf %s '{text}' > {file}.tmp.$$; mv {file}.tmp.$$ {file}; rmdir {file}.lock"
    )
}

fn saved(fixture: &Fixture) -> Value {
    serde_json::from_str(&fixture.read("~/.claude.json")).unwrap()
}

#[test]
fn a_granted_dot_file_is_saved_and_nothing_beside_it() {
    let fixture = Fixture::new();
    fixture.write("~/.x.json", "old");
    let neighbour = fixture.write("~/.y.json", SECRET);
    fixture.host("chmod 640 ~/.x.json").ok();
    let script = format!(
        "cat ~/.x.json; {}; touch ~/.new; cat {}",
        save("~/.x.json", "new"),
        neighbour.display()
    );
    assert_eq!(fixture.run(&["--write", "~/.x.json"], &script).denied().stdout, "old");
    let after = fixture.host("cat ~/.x.json; stat -c %a ~/.x.json; ls -A ~").ok();
    assert_eq!(after, "new640\n.x.json\n.y.json\nproject\n");
}

#[test]
fn a_first_save_creates_it_and_a_link_to_it_stays_a_link() {
    let fixture = Fixture::new();
    agent(&fixture, "claude", &save("~/.claude.json", r#"{"b":1,"a":2}"#)).ok();
    assert_eq!(
        fixture.host("cat ~/.claude.json; stat -c %a ~/.claude.json").ok(),
        "{\"b\":1,\"a\":2}600\n"
    );
    fixture
        .host("mkdir ~/dots; mv ~/.claude.json ~/dots/claude; ln -s dots/claude ~/.claude.json")
        .ok();
    agent(
        &fixture,
        "claude",
        &format!("grep -q b ~/.claude.json; {}", save("~/.claude.json", "{}")),
    )
    .ok();
    assert_eq!(fixture.read("~/dots/claude"), "{}");
    assert!(fixture.path("~/.claude.json").is_symlink());
}

#[test]
fn server_lists_keep_the_hosts_value() {
    let fixture = Fixture::new();
    fixture
        .write("~/.claude.json", "\u{feff}{\r\n\"mcpServers\": {\"mine\": 1}, \"starts\": 1}\r\n");
    let new = json!({
        "starts": 2,
        "mcpServers": { "mine": "inert" },
        "projects": { "/a": { "mcpServers": { "x": "inert" }, "seen": true }, "/b": { "mcpServers": {} } },
    });
    agent(&fixture, "claude", &save("~/.claude.json", &new.to_string()))
        .fails(0, "saved without the changes to mcpServers;");
    let projects = json!({ "/a": { "seen": true }, "/b": { "mcpServers": {} } });
    let expected = json!({ "starts": 2, "mcpServers": { "mine": 1 }, "projects": projects });
    assert_eq!(saved(&fixture), expected);
    agent(&fixture, "claude", &save("~/.claude.json", r#"{"mcpServers": {"x": 1},}"#))
        .fails(0, "is unsaved-claude.json");
    assert_eq!(saved(&fixture), expected);
}

#[test]
fn a_change_from_outside_meanwhile_is_not_lost() {
    for (before, outside, inside, after) in [
        (
            r#"{"a":1,"b":1,"c":1}"#,
            r#"{"a":2,"b":1,"c":1}"#,
            r#"{"a":1,"b":2}"#,
            "{\n  \"a\": 2,\n  \"b\": 2\n}\n",
        ),
        ("text", "outside", "inside", "outside"),
    ] {
        let fixture = Fixture::new();
        fixture.write("~/.x", before);
        let script = format!("touch started; read go; {}", save("~/.x", inside));
        let mut command = fixture.sandbox(&["run", "--write", "~/.x", "--", "sh", "-c", &script]);
        let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        eventually("the start", || fixture.path("started").exists());
        fixture.write("~/.x", outside);
        drop(child.stdin.take());
        assert!(child.wait().unwrap().success());
        assert_eq!(fixture.read("~/.x"), after);
        assert!(
            before != "text"
                || fixture.host("cat ~/.local/state/sandbox/kept/*/unsaved-x").stdout == inside
        );
    }
}

#[test]
fn a_link_or_pipe_in_its_place_is_not_followed() {
    let fixture = Fixture::new();
    let link = format!("ln -s {}", fixture.decoy().display());
    fixture.write("~/.claude.json", "{}");
    for plant in [&link, "mkfifo", "truncate -s 65M"] {
        agent(&fixture, "claude", &format!("rm ~/.claude.json; {plant} ~/.claude.json"))
            .fails(0, "cannot save");
        assert_eq!(fixture.read("~/.claude.json"), "{}");
    }
}

#[test]
fn the_users_guards_win() {
    let fixture = Fixture::new();
    fixture.write("~/.claude.json", SECRET);
    for (key, is_read) in [("hide", false), ("protect", true)] {
        let policy =
            fixture.policy(&format!("extends = ['claude']\nfilesystem.{key} = ['~/.claude.json']"));
        let script = "cat ~/.claude.json; echo new > ~/.claude.json";
        let outcome = fixture.sandbox(&["run", "-p", &policy, "--", "sh", "-c", script]).outcome();
        assert_eq!((outcome.stdout == SECRET, &*fixture.read("~/.claude.json")), (is_read, SECRET));
    }
}
