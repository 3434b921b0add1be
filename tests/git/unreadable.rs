//! What keeps us from finding git's files must not leave them unguarded.

use crate::common::part_needs_full;
use crate::{ADD_SUBMODULE, host, repository};

#[test]
fn a_run_does_not_start_while_a_part_of_the_repository_is_closed() {
    let Some(fixture) = repository() else { return };
    host(&fixture, &format!("{ADD_SUBMODULE}; git worktree add -q linked"));
    host(&fixture, "touch .git/more; git config include.path more");
    for closed in [
        ".git/config",
        ".git/more",
        ".git/worktrees",
        ".git/worktrees/linked/gitdir",
        ".git/modules",
        ".git/modules/vendor",
        ".git/modules/vendor/library/config",
    ] {
        host(&fixture, &format!("chmod 0 {closed}"));
        let remedy = format!("chmod u+rX {}`", fixture.path(closed).display());
        fixture.run(&[], "true").fails(125, &remedy);
        host(&fixture, &format!("chmod u+rwX {closed}"));
        fixture.run(&[], "true").ok();
    }
}

#[test]
fn a_configuration_too_large_to_search_for_includes_is_refused() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "yes '# padding' | head -n 110000 >> .git/config; git status");
    fixture.run(&[], "true").fails(125, "The limit is 1 MiB");
}

#[test]
fn a_closed_directory_cannot_be_opened_to_plant_a_hook_in_its_repository() {
    let Some(fixture) = repository() else { return };
    let plant = "chmod 700 inner && touch inner/.git/hooks/pre-commit";
    let close = "rm -f inner/.git/hooks/pre-commit; chmod 0 inner";
    host(&fixture, &format!("git init -q inner; {close}; {plant}; {close}"));
    fixture.run(&[], plant).denied();
    host(&fixture, "chmod 700 inner; test ! -e inner/.git/hooks/pre-commit");
}

#[test]
fn links_that_lead_nowhere_do_not_stop_a_run() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "ln -s .env .env; ln -s more .git/more; ln -s .git sub/.git");
    host(&fixture, "printf '[include]\\npath = more\\n' >> .git/config");
    assert_eq!(fixture.run(&[], "cat top").ok(), "top\n");
}

#[test]
fn a_run_that_guards_nothing_of_gits_needs_no_configuration() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "chmod 0 .git/config");
    let open = fixture.policy("workspace.git = 'read-write'");
    assert_eq!(fixture.run(&["-p", &open], "cat top").ok(), "top\n");
}

#[test]
fn a_configuration_that_an_outer_sandbox_hides_stops_nothing_inside() {
    let Some(fixture) = repository() else { return };
    for hidden in ["--hide=/.git/config", "--hide=/.git"] {
        let inner = if part_needs_full("an inner run, since the kernel allows one broker") {
            ""
        } else {
            "sandbox run --"
        };
        let script = format!(
            "sandbox why top > /dev/null && sandbox policy show > /dev/null && {inner} cat top"
        );
        assert_eq!(fixture.run(&[hidden], &script).ok(), "top\n");
    }
}
