//! Real git pushes where the policy says, and real `gh` opens a pull request, with the token outside.

use crate::common::{Run, SECRET, needs_full, part_needs_full};
use crate::world::World;

/// Makes `www/acme/{app,other}.git`, which want the token, and a clone of the first.
fn repositories(world: &World) {
    let www = world.servers.join("www");
    world.fixture.write(www.join("token"), SECRET);
    world.fixture.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n");
    let script = format!(
        "git init -qb main; git commit -qm first --allow-empty; git branch agent/old
        for name in app other; do git clone -q --bare . {0}/acme/$name.git; done
        git commit -qm second --allow-empty",
        www.display()
    );
    world.fixture.host(&script).ok();
}

fn refs(world: &World, name: &str) -> String {
    let repository = world.servers.join(format!("www/acme/{name}.git"));
    world
        .fixture
        .host(&format!("git -C {} log --no-walk --all --format='%s %D'", repository.display()))
        .ok()
}

const UNTOUCHED: &str = "first HEAD -> main, agent/old\n";

#[test]
fn a_push_reaches_the_listed_branches_and_is_otherwise_refused_whole() {
    let Some(world) = World::needing(&["git"]) else { return };
    let origin = world.origin();
    repositories(&world);
    let host = format!("api.test:{}", origin.port);
    let run = |push: &str, script: &str| {
        let policy = format!(
            "[[network.credentials]]\nenv = 'KEY'\nhosts = ['{host}']
            [[network.rules]]\nhost = '{host}'\nallow = ['* /**']
            [[network.git]]\nurl = 'https://{host}/acme/app.git'\npush = [{push}]"
        );
        let script = format!("URL=https://{host}/acme/app.git; {script}");
        world.verifying(&policy, &script).env("KEY", SECRET).outcome()
    };
    // Past 1 MiB git first sends a probe, and then chunks.
    world
        .fixture
        .host("head -c 3M /dev/urandom > large; git add large; git commit -q --amend -m second")
        .ok();
    let other = "${URL%app.git}other.git";
    for (arguments, words) in [
        ("$URL main", "main -> main (sandbox: network.git allows no push to refs/heads/main)"),
        ("$URL main:agent/new main", "agent/new (sandbox: another ref of this push is refused)"),
        ("${URL%.git} main", "remote: sandbox: only these may be pushed: agent/*"),
        ("$URL :agent/old", "no ref may be deleted"),
        ("$URL main:refs/tags/agent/v1", r#"push = ["refs/tags/agent/v1"]"#),
        ("$URL --mirror", "[remote rejected]"),
        (&format!("https://me:$KEY@{host}/acme/other.git main:agent/new"), "403"),
        (&format!("{other} main:agent/new"), "acme/other.git"),
    ] {
        let outcome = run("'agent/*'", &format!("git push {arguments}")).denied();
        assert!(outcome.stderr.contains(words), "{outcome:?}");
    }
    run("", "git push $URL main:agent/new").fails(128, "remote: sandbox: api.test");
    let command = format!("{} $(git rev-parse main) refs/heads", "0".repeat(40));
    for (flags, path, words) in [
        ("", "app.git/git-receive-pac%6b", "no push to refs/heads/main"),
        ("", "app.git/git-receive-pack?a", "looks like a push"),
        ("", "app.git/GIT-RECEIVE-PACK/", "looks like a push"),
        ("", "APP.git/git-receive-pack", "is not in network.git"),
        ("-H 'Content-Encoding: gzip'", "app.git/git-receive-pack", "compressed"),
    ] {
        let script = format!(
            r#"curl -sS -u "a:$KEY" {flags} -d "0065{command}/main0000" 'https://{host}/acme/{path}'"#
        );
        let output = run("'agent/*'", &script).ok();
        assert!(output.contains(words), "{output}");
    }
    let options = format!(
        r#"printf "0077{command}/agent/a\0push-options=10000" | curl -sS --data-binary @- $URL/git-receive-pack"#
    );
    assert!(run("'agent/*'", &options).ok().contains("push option"));
    assert_eq!([refs(&world, "app"), refs(&world, "other")], [UNTOUCHED; 2]);

    let script =
        "git push -q $URL main:agent/new; git clone -q --depth 1 -b agent/new $URL copy; cd copy
        git commit -qm third --allow-empty; no_proxy='*' git push -q origin HEAD:agent/deep/er";
    let outcome = run("'agent/*'", script);
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
    assert!(
        ["second agent/new", "third agent/deep/er"]
            .iter()
            .all(|it| refs(&world, "app").contains(it))
    );
    assert!(
        world.audit().contains("git-receive-pack refs/heads/agent/new")
            && !world.audit().contains(SECRET)
    );

    // With the token in hand, the server takes what was refused.
    let url = format!("https://me:{SECRET}@localhost:{}/acme/app.git", origin.port);
    world.fixture.host(&format!("GIT_SSL_CAINFO=ca.pem git push {url} main :agent/old")).ok();
    assert!(!refs(&world, "app").contains("agent/old"));
}

#[test]
fn a_remote_that_a_command_chose_gets_no_login_until_the_user_confirms_it() {
    let add = "git remote add origin https://github.com/acme/secret.git";
    // In the third, the project's configuration is held by the time that the remote comes.
    let held = "git config core.pager x; until [ -L .git/config ]; do [ $((n += 1)) -lt 400 ] || exit 1; sleep 0.05; done";
    let run = |script: String| format!("sandbox run -- sh -c '{script}'");
    let review =
        |script: String| format!("sandbox run --review -- sh -c '{script}'; sandbox review apply");
    let old = "git init -q a/b; git -C a/b remote add origin https://github.com/acme/app.git";
    let mut cases = vec![
        (run(format!("git init -q; {add}")), "."),
        (run(format!("git init -q sub; cd sub; {add}")), "sub"),
        (run(format!("git init -q; {held}; {add}")), "."),
        (run(format!("git init -q a/b; cd a/b; {add}")) + "; sandbox run -- mv a c", "c/b"),
    ];
    if !part_needs_full("a review") {
        cases.push((review(format!("git init -q; {add}")), "."));
        cases.push((
            format!("{old}; {}", review(format!("cd a/b; {}", add.replace("add", "set-url")))),
            "a/b",
        ));
    }
    for (script, directory) in cases {
        let Some(World { fixture, .. }) = World::needing(&["git"]) else { return };
        fixture.host(&format!("set -e; {script}")).ok();
        let run = || {
            fixture
                .host(&format!("cd {directory}; GH_TOKEN={SECRET} sandbox run -p github -- true"))
        };
        let refused = run().fails(125, "chose the remote acme/secret");
        fixture.host(refused.stderr.split('`').nth(1).unwrap()).ok();
        run().ok();
    }
}

#[test]
fn a_further_remote_leaves_the_users_own_confirmed() {
    let Some(World { fixture, .. }) = World::needing(&["git"]) else { return };
    if needs_full("a review") {
        return;
    }
    let script = format!(
        "set -e; git init -q a/b; git -C a/b remote add origin https://github.com/acme/app.git
        sandbox run --review -- git -C a/b remote add up https://github.com/acme/other.git
        sandbox review apply; cd a/b; git remote | grep up
        GH_TOKEN={SECRET} sandbox run -p github -- true"
    );
    fixture.host(&script).ok();
}

#[test]
fn a_git_file_cannot_choose_the_repository_and_a_second_clone_changes_nothing() {
    let Some(World { fixture, .. }) = World::needing(&["git"]) else { return };
    let add = "remote add origin https://github.com/acme/app.git";
    let run =
        |flags| fixture.host(&format!("GH_TOKEN={SECRET} sandbox run -p github {flags} -- true"));
    fixture.host(&format!("git init -q ~/private; git -C ~/private {add}")).ok();
    fixture.host("echo gitdir: ~/private/.git > .git; git remote | grep origin").ok();
    run("").fails(125, "no git remote on github.com");
    run("--write ~/private/.git").ok();

    fixture.host(&format!("rm .git; git init -q; git {add}")).ok();
    fixture.run(&[], &format!("git init -q second; git -C second {add}")).ok();
    run("").ok();
}

#[test]
fn gh_opens_a_pull_request_with_the_users_login_and_cannot_merge_it() {
    let Some(world) = World::needing(&["gh", "git", "ip", "setpriv", "unshare"]) else { return };
    repositories(&world);
    let login =
        format!("github.com:\n  user: tester\n  oauth_token: {SECRET}\n  git_protocol: ssh\n");
    world.fixture.write("~/.config/gh/hosts.yml", login);
    let policy = world.fixture.policy(
        "extends = ['github']\n[network.hosts]\n'github.com' = '127.0.0.1'\n'api.github.com' = '127.0.0.1'",
    );
    world
        .fixture
        .sandbox(&["run", "-p", &policy, "--", "true"])
        .outcome()
        .fails(125, "no git remote on github.com");
    world.fixture.host("git remote add origin git@github.com:acme/app.git").ok();
    let run = |flags: &str, script: &str| {
        world.fixture.write("script", script);
        let start = "serve 127.0.0.1 443; export SSL_CERT_FILE=$SERVERS/ca.pem";
        let outcome =
            world.apart(&format!("{start}; $user sandbox run -p {policy} {flags} -- sh -e script"));
        assert!(!format!("{outcome:?}").contains(SECRET));
        (outcome, world.fixture.read(world.servers.join("log.443")))
    };

    let script = "git fetch -q; git switch -qc agent/fix; git push -qu origin HEAD
        gh pr create --title Fix --body Why
        gh pr comment 1 --body Done; gh pr list; gh pr view 1 --comments; gh pr status; gh issue list
        gh pr review 1 --comment --body Fine; gh api repos/acme/app/contents/hello; gh auth token";
    let (outcome, seen) = run("", script);
    assert!(!outcome.stderr.contains("blocked"), "{outcome:?}");
    assert!(outcome.ok().starts_with("https://github.com/acme/app/pull/1\n"));
    assert!(seen.contains("createPullRequest(") && seen.contains("addComment("), "{seen}");
    assert!(seen.contains(&format!("Authorization: token {SECRET}\n")));
    assert!(refs(&world, "app").contains("second agent/fix"));

    for path in ["repos/acme/app", "repos/acme/app?page=1"] {
        let (outcome, _) =
            run("", &format!("gh api '{path}' --jq '.temp_clone_token, .parent.name'"));
        assert_eq!(outcome.ok(), "******\nupstream\n");
    }

    let refused = [
        "gh pr merge 1 --merge",
        "gh pr review 1 --approve",
        "gh api -X PUT repos/acme/app/pulls/1/merge",
        "gh api -X PATCH repos/acme/app/git/refs/heads/main",
        "gh api -X PUT repos/acme/app/contents/file",
        "gh api repos/acme/app/merges -f base=main",
        "gh api repos/acme/other/contents/hello",
        "gh api repos/acme/app/hooks",
        "gh pr list -R acme/other",
        "gh api graphql -f query='mutation { deleteRef(input: {refId: \"R_app\"}) { clientMutationId } }'",
        "gh api graphql -f query='mutation { addComment(input: {subjectId: \"PR_other\"}) { clientMutationId } }'",
        "git ls-remote https://github.com/acme/other.git",
        "git push origin HEAD:main",
    ];
    let (outcome, seen) =
        run("", &refused.map(|it| format!("{it} > /dev/null || echo refused")).join("\n"));
    assert_eq!(outcome.stdout, "refused\n".repeat(refused.len()), "{outcome:?}");
    for word in ["mergePullRequest", "APPROVE", "PUT ", "PATCH ", "/merges", "other", "deleteRef"] {
        assert!(!seen.contains(word), "{word}: {seen}");
    }
    assert!(refs(&world, "app").contains("first HEAD -> main"));

    // Where the user allows the host, the rest of it is open, but not to the login.
    let script =
        r#"curl -fsS https://github.com/hello; curl -sS -u "a:$GH_TOKEN" https://github.com/hello"#;
    let (outcome, seen) = run("--allow-host github.com", script);
    assert!(outcome.stdout.starts_with("hello\nsandbox: github.com:443 is blocked"), "{outcome:?}");
    assert!(!seen.contains("Authorization"));
}
