//! What the command gets of the user's git configuration.

use crate::common::SECRET;
use crate::{host, repository, run_in};

#[test]
fn names_are_read_as_git_reads_them() {
    let Some(fixture) = repository() else { return };
    for text in [
        "\u{feff}[user]\r\n\r\n\tname = Two Words \r\n",
        "[USER] Name=\"  Quoted ; # \\\"x\\\" \\\\\" ; comment",
        "# [x]\n[user]\nname = first\nname = Zo\u{eb} \\\n  continued # comment\n[user \"x\"]\nname = no",
        "[core]\nquotepath\n[include]\npath = ~/.config/git/../more\n",
    ] {
        fixture.write("~/.gitconfig", text);
        fixture.write("~/.config/git/config", "[user]\nname = overridden");
        fixture.write("~/.config/more", "[user]\nname = Included");
        let script = "git config user.name";
        assert_eq!(run_in(&fixture, ".", &[], script).ok(), host(&fixture, script), "{text}");
    }
}

#[test]
fn a_conditional_address_stays_with_its_directory() {
    let Some(fixture) = repository() else { return };
    fixture
        .write("~/.work", "[user]\nemail = work@example.com\n[include]\npath = .gitconfig-absent");
    host(
        &fixture,
        "git config --global 'includeIf.gitdir:~/work/.path' .work; git init -q ~/work/a",
    );
    assert_eq!(
        run_in(&fixture, "~/work/a", &[], "git config user.email").ok(),
        "work@example.com\n"
    );
    assert_eq!(run_in(&fixture, ".", &[], "git config user.email").ok(), "tester@example.com\n");
}

#[test]
fn the_users_ignore_rules_apply() {
    let Some(fixture) = repository() else { return };
    fixture.write("~/.config/git/ignore", "*.one");
    fixture.write("~/.ignored", "*.two");
    let script = "touch a.one a.two; git status -s";
    assert_eq!(run_in(&fixture, ".", &[], script).ok(), "?? a.two\n");
    host(&fixture, "git config --global core.excludesFile '~/.ignored'");
    assert_eq!(run_in(&fixture, ".", &[], script).ok(), "?? a.one\n");
}

#[test]
fn secrets_and_signing_stay_outside() {
    let Some(fixture) = repository() else { return };
    let more = format!(
        "[http]\nextraHeader = {SECRET}\n[url \"https://{SECRET}@example.com\"]\ninsteadOf = x\n\
         [credential]\nhelper = !echo {SECRET}\n[github]\ntoken = {SECRET}\n\
         [alias]\nci = commit -q\nup = !curl -u {SECRET}\n[commit]\ngpgSign = true\n"
    );
    fixture.write("~/.gitconfig", fixture.read("~/.gitconfig") + &more);
    let script = "git config --list; cat ~/.gitconfig";
    assert!(host(&fixture, script).contains(SECRET));
    let seen = run_in(&fixture, ".", &[], &format!("git ci --allow-empty -m x; {script}")).ok();
    assert!(seen.contains("Tester") && !seen.contains(SECRET), "{seen}");
}

#[test]
fn a_file_that_the_command_can_write_names_nothing_for_us_to_copy() {
    let Some(fixture) = repository() else { return };
    fixture.decoy();
    fixture.write("included", "[core]\nexcludesFile = ~/.ssh/id_ed25519");
    host(&fixture, "git config --global include.path ~/project/included");
    let script = "cat \"$(git config --path core.excludesFile)\"";
    assert_eq!(host(&fixture, script), SECRET);
    assert_eq!(run_in(&fixture, ".", &[], script).ok().trim(), "");
}
