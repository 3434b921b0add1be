//! Making packages, and installing them from files.

use crate::common::lacks;
use crate::pair::Pair;

const NPM_PACKAGE: &str = r#"
    put package.json '{ "name": "demo", "version": "1.0.0", "bin": { "demo": "cli.js" } }'
    put cli.js '#!/usr/bin/env node' 'console.log("demo")'; save Package"#;

#[test]
fn npm_packs_and_installs_the_tarball() {
    if lacks(&["node", "npm"]) {
        return;
    }
    let script = "npm pack --silent; put user/package.json {}; cd user
        npm install --silent ../demo-1.0.0.tgz; node_modules/.bin/demo";
    assert_eq!(Pair::new(NPM_PACKAGE).run(script).same(), "demo-1.0.0.tgz\ndemo\n");
}

#[test]
fn npm_version_commits_and_tags() {
    if lacks(&["node", "npm"]) {
        return;
    }
    assert_eq!(
        Pair::new(NPM_PACKAGE).run("npm version minor; git describe").same(),
        "v1.1.0\nv1.1.0\n"
    );
}

#[test]
fn a_wheel_is_built_and_installed_into_an_environment_that_works_outside() {
    if lacks(&["python3", "pip3"]) {
        return;
    }
    let pair = Pair::new(
        r#"put demo.py 'def main(): print("demo")'
        put pyproject.toml '[project]' 'name = "demo"' 'version = "1.0"' 'scripts.demo = "demo:main"'"#,
    );
    let script = "python3 -c 'from setuptools import build_meta; build_meta.build_wheel(\"dist\")' >&2
        python3 -m venv --without-pip .venv; pip3 --python .venv/bin/python install -q --no-index dist/*.whl
        .venv/bin/demo";
    // The record has the hash of a script that holds the workspace's path.
    let pair = pair.volatile(&["dist-info/RECORD"]);
    assert_eq!(pair.run(script).same(), "demo\n");
    assert_eq!(pair.user(".venv/bin/demo"), "demo\n");
}

#[test]
fn dpkg_builds_and_unpacks_a_package() {
    if lacks(&["dpkg-deb"]) {
        return;
    }
    let pair = Pair::new(
        "put root/DEBIAN/control 'Package: demo' 'Version: 1' 'Architecture: all' \
            'Maintainer: Tester <tester@example.test>' 'Description: demo'
        program root/usr/bin/demo 'echo demo'; ln -s demo root/usr/bin/alias",
    );
    let script = "dpkg-deb --root-owner-group --build root demo.deb; dpkg-deb --contents demo.deb
        dpkg-deb --extract demo.deb unpacked; unpacked/usr/bin/alias";
    assert!(pair.run(script).same().ends_with("\ndemo\n"));
}

#[test]
fn a_release_is_archived_from_a_tag_and_checked() {
    let script =
        "git tag -am 'Version 1' v1; mkdir dist; git archive --prefix=app/ -o dist/app.tar.gz v1
        git bundle create -q dist/app.bundle main v1; git bundle list-heads dist/app.bundle
        cd dist; sha256sum app.tar.gz > SUMS; sha256sum --check SUMS";
    assert!(Pair::new("").run(script).same().ends_with("app.tar.gz: OK\n"));
}
