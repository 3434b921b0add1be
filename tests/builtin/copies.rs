//! Single files in the home directory that are saved by lock, temporary file and rename.

use serde_json::{Value, json};

use crate::common::{Fixture, Outcome, Run, SECRET, eventually};

fn save(file: &str, text: &str) -> String {
    format!(
        "mkdir {file}.lock; printf %s '{text}' > {file}.tmp.$$; mv {file}.tmp.$$ {file}; rmdir {file}.lock"
    )
}

const POLICY: &str = "[[filesystem.copy]]\npath = '~/.tool.json'\nprotect_keys = ['mcpServers']";

fn run(fixture: &Fixture, script: &str) -> Outcome {
    fixture.run(&["-p", &fixture.policy(POLICY)], &format!("set -e; {script}"))
}

fn saved(fixture: &Fixture) -> Value {
    serde_json::from_str(&fixture.read("~/.tool.json")).unwrap()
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
    run(&fixture, &save("~/.tool.json", r#"{"b":1,"a":2}"#)).ok();
    assert_eq!(
        fixture.host("cat ~/.tool.json; stat -c %a ~/.tool.json").ok(),
        "{\"b\":1,\"a\":2}600\n"
    );
    fixture.host("mkdir ~/dots; mv ~/.tool.json ~/dots/tool; ln -s dots/tool ~/.tool.json").ok();
    run(&fixture, &format!("grep -q b ~/.tool.json; {}", save("~/.tool.json", "{}"))).ok();
    assert_eq!(fixture.read("~/dots/tool"), "{}");
    assert!(fixture.path("~/.tool.json").is_symlink());
}

#[test]
fn server_lists_keep_the_hosts_value() {
    let fixture = Fixture::new();
    fixture.write("~/.tool.json", "\u{feff}{\r\n\"mcpServers\": {\"mine\": 1}, \"starts\": 1}\r\n");
    let new = json!({
        "starts": 2,
        "mcpServers": { "mine": "inert" },
        "projects": { "/a": { "mcpServers": { "x": "inert" }, "seen": true }, "/b": { "mcpServers": {} } },
    });
    run(&fixture, &save("~/.tool.json", &new.to_string()))
        .fails(0, "saved without the changes to mcpServers;");
    let projects = json!({ "/a": { "seen": true }, "/b": { "mcpServers": {} } });
    let expected = json!({ "starts": 2, "mcpServers": { "mine": 1 }, "projects": projects });
    assert_eq!(saved(&fixture), expected);
    run(&fixture, &save("~/.tool.json", r#"{"mcpServers": {"x": 1},}"#))
        .fails(0, "is unsaved-tool.json");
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
    fixture.write("~/.tool.json", "{}");
    for plant in [&link, "mkfifo", "truncate -s 65M"] {
        run(&fixture, &format!("rm ~/.tool.json; {plant} ~/.tool.json")).fails(0, "cannot save");
        assert_eq!(fixture.read("~/.tool.json"), "{}");
    }
}

#[test]
fn the_users_guards_win() {
    let fixture = Fixture::new();
    fixture.write("~/.tool.json", SECRET);
    for (key, is_read) in [("hide", false), ("protect", true)] {
        let policy = fixture.policy(&format!("filesystem.{key} = ['~/.tool.json']\n{POLICY}"));
        let script = "cat ~/.tool.json; echo new > ~/.tool.json";
        let outcome = fixture.sandbox(&["run", "-p", &policy, "--", "sh", "-c", script]).outcome();
        assert_eq!((outcome.stdout == SECRET, &*fixture.read("~/.tool.json")), (is_read, SECRET));
    }
}

#[test]
fn runs_that_end_together_all_count() {
    let fixture = Fixture::new();
    fixture.write("~/.tool.json", r#"{"cut": "\ud83d", "list": []}"#);
    let policy = fixture.policy(POLICY);
    let runs = (0..8).map(|run| {
        let text = format!(r#"{{"cut": "\ud83d", "list": [{run}], "run{run}": 1}}"#);
        let script = format!("{}; touch started{run}; read go; true", save("~/.tool.json", &text));
        let mut command = fixture.sandbox(&["run", "-p", &policy, "--", "sh", "-c", &script]);
        command.stdin(std::process::Stdio::piped()).spawn().unwrap()
    });
    let mut runs: Vec<_> = runs.collect();
    eventually("the starts", || (0..8).all(|run| fixture.path(format!("started{run}")).exists()));
    runs.iter_mut().for_each(|run| drop(run.stdin.take()));
    assert!(runs.iter_mut().all(|run| run.wait().unwrap().success()));
    let text = fixture.read("~/.tool.json");
    let saved: Value = serde_json::from_str(&text.replace(r#""\ud83d""#, "0")).unwrap();
    assert_eq!(
        (saved.as_object().unwrap().len(), saved["list"].as_array().unwrap().len()),
        (10, 8)
    );
}
