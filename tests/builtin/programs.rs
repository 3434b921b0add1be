//! Programs are found wherever they were installed, and open nothing around them.

use crate::common::{Fixture, Run, SECRET};
use crate::{executable, shell};

/// Runs `claude`, which must print its `data`, while `neighbours` stay closed.
#[track_caller]
fn finds(fixture: &Fixture, path: &[&str], data: &str, neighbours: &[&str]) {
    let data = fixture.write(data, "found").display().to_string();
    let run = |launcher: &str, file: &str| {
        shell(fixture, path, &format!("{launcher} claude {file}")).outcome()
    };
    assert_eq!(run("sandbox run --", &data).ok(), "found");
    for neighbour in neighbours {
        let neighbour = fixture.write(neighbour, SECRET).display().to_string();
        assert_eq!(run("", &neighbour).ok(), SECRET);
        run("sandbox run --", &neighbour).denied();
    }
}

#[test]
fn a_global_package_and_the_runtime_of_a_version_manager() {
    let fixture = Fixture::new();
    executable(&fixture, "~/.nvm/versions/v1/bin/runtime", "#!/bin/sh\ncat \"$2\"");
    executable(&fixture, "~/.npm-global/lib/node_modules/@a/b/cli.js", "#!/usr/bin/env -S runtime");
    fixture.symlink("../lib/node_modules/@a/b/cli.js", "~/.npm-global/bin/claude");
    let path = ["~/.npm-global/bin", "~/.nvm/versions/v1/bin"];
    finds(&fixture, &path, "~/.nvm/versions/v1/lib/data", &["~/.nvm/versions/v1/etc/npmrc"]);
    finds(&fixture, &path, "~/.npm-global/lib/node_modules/c/data", &["~/.npm-global/etc/npmrc"]);
}

#[test]
fn a_python_environment_and_its_base() {
    let fixture = Fixture::new();
    let base =
        executable(&fixture, "~/.local/share/uv/python/3/bin/python", "#!/bin/sh\ncat \"$2\"");
    let python = fixture.symlink(base, "~/.local/share/uv/tools/a/bin/python");
    fixture.write("~/.local/share/uv/tools/a/pyvenv.cfg", "");
    let script =
        executable(&fixture, "~/.local/share/uv/tools/a/bin/a", &format!("#!{}", python.display()));
    fixture.symlink(script, "~/.local/bin/claude");
    let closed = ["~/.local/bin/other", "~/.local/share/uv/credentials/file"];
    finds(&fixture, &["~/.local/bin"], "~/.local/share/uv/python/3/lib/data", &closed);
    finds(&fixture, &["~/.local/bin"], "~/.local/share/uv/tools/a/lib/data", &[]);
}

#[test]
fn a_shim() {
    let fixture = Fixture::new();
    let real = executable(&fixture, "~/.asdf/installs/a/1/bin/claude", "#!/bin/sh\ncat \"$1\"");
    executable(
        &fixture,
        "~/.asdf/shims/claude",
        &format!("#!/bin/sh\nexec {} \"$@\"", real.display()),
    );
    finds(&fixture, &["~/.asdf/shims"], "~/.tool-versions", &["~/.asdfrc"]);
}

#[test]
fn a_single_file_in_a_shared_prefix() {
    let fixture = Fixture::new();
    executable(&fixture, "~/.local/bin/claude", "#!/bin/sh\ncat \"$1\"");
    finds(
        &fixture,
        &["~/.local/bin"],
        "data",
        &["~/.local/lib/file", "~/.local/share/keyrings/login"],
    );
}

#[test]
fn what_a_command_leaves_on_path_wins_no_grant() {
    let fixture = Fixture::new();
    let decoy = executable(&fixture, "~/private/tool", SECRET);
    fixture.symlink(&decoy, ".venv/bin/python");
    executable(&fixture, ".venv/bin/pip", &format!("#!{}", decoy.display()));
    let read = format!("cat {}", decoy.display());
    assert_eq!(fixture.host(&read).ok(), SECRET);
    shell(&fixture, &[".venv/bin"], &format!("sandbox run -p python -- {read}")).outcome().denied();
}

#[test]
fn a_granted_link_brings_its_target_but_not_the_neighbours() {
    let fixture = Fixture::new();
    let outside = |name: &str| fixture.outside.join(name);
    fixture.write(outside("run/real/resolv.conf"), "found");
    let neighbour = fixture.write(outside("run/real/other"), SECRET);
    fixture.symlink("real/resolv.conf", outside("run/hop"));
    let link = fixture.symlink("../run/hop", outside("etc/resolv.conf")).display().to_string();
    let flags = ["--read", &outside("etc").display().to_string(), "--read", &link];
    let outcome = fixture.run(&flags, &format!("cat {link} {}", neighbour.display()));
    assert_eq!(outcome.denied().stdout, "found");
}
