//! Real git, pip and npm, against local servers.

use crate::common::{Run, skip};
use crate::world::World;

/// Makes `www/repo.git`, with one commit.
fn publish_repository(world: &World) {
    let script = r#"git init -q source; cd source; echo cloned > file; git add file
        git -c user.name=tester -c user.email=tester@example.com commit -qm first
        git clone -q --bare . ../www/repo.git"#;
    world.fixture.command("sh").args(["-ec", script]).current_dir(&world.servers).outcome().ok();
}

#[test]
fn git_clones_over_https() {
    let Some(world) = World::needing(&["git"]) else { return };
    publish_repository(&world);
    let origin = world.origin();
    let url = format!("https://api.test:{}/repo.git", origin.port);
    let script = format!(
        "export GIT_SSL_CAINFO=$PWD/ca.pem; git clone -q {url} one; no_proxy='*' git clone -q {url} two"
    );
    world.run(&format!(r#"allow = ["api.test:{}"]"#, origin.port), &script).ok();
    assert_eq!(
        world.fixture.read("one/file") + &world.fixture.read("two/file"),
        "cloned\ncloned\n"
    );
}

#[test]
fn git_clones_over_ssh_with_the_key_in_the_hosts_agent() {
    let Some(world) = World::needing(&["git", "ssh", "ip", "setpriv", "unshare"]) else { return };
    if !std::path::Path::new("/usr/sbin/sshd").exists() {
        return skip("sshd is not installed");
    }
    publish_repository(&world);
    let policy = world.policy(
        "allow = [\"api.test:22\"]\n[filesystem]\nsockets = [\"$SSH_AUTH_SOCK\"]\n\
         [env]\npass = [\"SSH_AUTH_SOCK\"]",
    );
    // Both ssh and sshd want the user in /etc/passwd.
    let script = format!(
        r#"project=$PWD; cd "$SERVERS"
        echo "tester:x:$(id -u):$(id -g)::$HOME:/bin/sh" > passwd; mount --bind passwd /etc/passwd
        for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        echo "api.test $(cat host.pub)" > "$project/known_hosts"
        /usr/sbin/sshd -f /dev/null -h "$PWD/host" -o ListenAddress=127.0.0.1 -o StrictModes=no \
            -o AuthorizedKeysFile="$PWD/user.pub" -o PidFile="$PWD/pid" -E "$PWD/sshd.log"
        timeout 60 sh -c 'until [ -s pid ]; do sleep 0.05; done'
        eval "$($user ssh-agent -s -a "$PWD/agent")" > /dev/null; ssh-add -q user
        cd "$project"
        $user sandbox run -p {policy} -- \
            git -c core.sshCommand="ssh -F none -o UserKnownHostsFile=$PWD/known_hosts" \
            clone -q "tester@api.test:$SERVERS/www/repo.git" clone"#
    );
    world.apart(&script).ok();
    assert_eq!(world.fixture.read("clone/file"), "cloned\n");
}

#[test]
fn pip_installs_from_an_allowed_index() {
    let Some(world) = World::needing(&["pip3"]) else { return };
    let (fixture, build) = (&world.fixture, world.servers.join("build"));
    let about = build.join("demo-1.0.dist-info");
    fixture.write(build.join("demo.py"), "print('installed')");
    fixture.write(about.join("METADATA"), "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n");
    fixture.write(
        about.join("WHEEL"),
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    fixture.write(about.join("RECORD"), "");
    let wheel =
        fixture.mkdir(world.servers.join("www/simple/demo")).join("demo-1.0-py3-none-any.whl");
    fixture
        .host(&format!("cd {}; python3 -m zipfile -c {} *", build.display(), wheel.display()))
        .ok();
    let origin = world.origin();
    let script = format!(
        "pip3 --isolated install -q --disable-pip-version-check --cert ca.pem --target site \
         --index-url https://api.test:{}/simple demo; PYTHONPATH=site python3 -m demo",
        origin.port
    );
    let allow = format!(r#"allow = ["api.test:{}"]"#, origin.port);
    assert_eq!(world.run(&allow, &script).ok(), "installed\n");
}

#[test]
fn npm_installs_from_an_allowed_registry() {
    let Some(world) = World::needing(&["node", "npm"]) else { return };
    let (fixture, origin) = (&world.fixture, world.origin());
    let registry = format!("https://api.test:{}", origin.port);
    fixture
        .write(world.servers.join("package/package.json"), r#"{"name":"demo","version":"1.0.0"}"#);
    fixture.write(world.servers.join("package/index.js"), "console.log('installed')");
    fixture.host(&format!("cd {}; tar czf www/demo.tgz package", world.servers.display())).ok();
    let version = serde_json::json!({
        "name": "demo", "version": "1.0.0", "dist": { "tarball": format!("{registry}/demo.tgz") },
    });
    let listing = serde_json::json!({
        "name": "demo", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version },
    });
    fixture.write(world.servers.join("www/demo"), listing.to_string());
    fixture.write("package.json", "{}");
    let script = format!(
        "npm install --no-audit --no-fund --no-update-notifier --cafile ca.pem --registry {registry} \
         demo >&2; node -r demo -e ''"
    );
    let allow = format!(r#"allow = ["api.test:{}"]"#, origin.port);
    assert_eq!(world.run(&allow, &script).ok(), "installed\n");
}
