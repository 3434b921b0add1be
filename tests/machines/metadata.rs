//! Landlock ignores modes, owners, times and attributes, so in `basic` isolation the broker changes them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::basic_abis;
use crate::common::{Fixture, Run, lacks};

/// The arguments for metadata.py on a new file at `path`, to which `link` leads.
fn prepare(fixture: &Fixture, path: &str, kind: &str) -> [String; 4] {
    fixture.write("metadata.py", include_str!("metadata.py"));
    let file = fixture.path(path).display().to_string();
    let script =
        format!("mkdir -p $(dirname {file}); rm -f {file}; touch -d @1 {file}; ln -sf {file} link");
    fixture.host(&script).ok();
    ["python3".into(), "metadata.py".into(), file, kind.into()]
}

fn unconfined(fixture: &Fixture, path: &str, kind: &str) -> String {
    fixture.command("env").args(prepare(fixture, path, kind)).outcome().ok()
}

/// Any change of metadata moves this.
fn changed_at(path: &Path) -> (i64, i64) {
    let metadata = path.metadata().unwrap();
    (metadata.ctime(), metadata.ctime_nsec())
}

#[test]
fn in_a_writable_grant_each_call_does_what_it_does_unconfined() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    for (path, kind) in [("file", ""), ("~/cache/file", ""), ("file", "mistakes")] {
        let expected = unconfined(&fixture, path, kind);
        assert_eq!(expected.contains(" ok "), kind.is_empty(), "{expected}");
        let mut run = fixture.basic(4);
        run.arg("--write").arg(fixture.mkdir("~/cache")).args(prepare(&fixture, path, kind));
        assert_eq!(run.outcome().ok(), expected);
    }
}

#[test]
fn in_a_read_only_grant_each_call_is_refused() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    for kind in ["", "flags"] {
        let control = unconfined(&fixture, "~/shown/file", kind);
        assert!(control.lines().all(|line| line.contains(" ok ")), "{control}");
        for abi in basic_abis() {
            let command = prepare(&fixture, "~/shown/file", kind);
            let before = changed_at(&fixture.path("~/shown/file"));
            let output = fixture.basic(abi).arg("--read=~/shown").args(command).outcome().ok();
            assert!(output.lines().count() == control.lines().count() && !output.contains(" ok "));
            assert_eq!(changed_at(&fixture.path("~/shown/file")), before, "{output}");
        }
    }
}

#[test]
fn no_spelling_of_a_path_leads_outside() {
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    fixture.symlink(decoy.parent().unwrap(), "out");
    fixture.write("~/project-2/file", "");
    for (path, target) in [
        ("../.ssh/id_ed25519", decoy.clone()),
        ("out/id_ed25519", decoy.clone()),
        ("/proc/self/cwd/../.ssh/id_ed25519", decoy.clone()),
        ("/dev/fd/3/../.ssh/id_ed25519", decoy.clone()),
        ("..", fixture.home.clone()),
        ("../project-2/file", fixture.path("~/project-2/file")),
    ] {
        for change in ["chmod 700", "touch -c"] {
            let script = format!("{change} {path} 3< .");
            fixture.host(&script).ok();
            let before = changed_at(&target);
            fixture.basic(4).args(["--read=~", "sh", "-c", &script]).outcome().denied();
            assert_eq!(changed_at(&target), before, "{script}");
        }
    }
}

#[test]
fn a_link_that_is_swapped_meanwhile_does_not_redirect_a_change() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    let before = changed_at(&decoy);
    let code = "
import os, sys, threading
open('mine', 'w').close(); os.symlink('mine', 'link'); results = set()
def swap():
    while True:
        for target in sys.argv[1], 'mine': os.symlink(target, 'next'); os.rename('next', 'link')
threading.Thread(target=swap, daemon=True).start()
tries = 0
while tries < 500 or len(results) < 2:
    tries += 1
    try: os.chmod('link', 0o600); results.add('changed')
    except OSError: results.add('refused')
";
    fixture.basic(4).args(["python3", "-c", code]).arg(&decoy).outcome().ok();
    assert_eq!(changed_at(&decoy), before);
}

#[test]
fn tar_cp_install_and_git_keep_modes_and_times() {
    let script = "
        mkdir -p a/d out; echo x > a/d/f; ln -s d/f a/l; chmod 751 a/d/f; chmod 550 a/d
        touch -h -d @1000 a/d/f a/l a/d a; tar -cf $TMPDIR/a.tar a; tar -xpf $TMPDIR/a.tar -C out
        cp -a a b; install -p -m 705 a/d/f i; cp -p i $TMPDIR/i; mv $TMPDIR/i j
        git init -q; git add i; git config core.x y; rm i; git checkout -q i; test -x i
        find out/a b j -printf '%p %m %T@\n' | sort";
    let expected = Fixture::new().command("sh").args(["-ec", script]).outcome().ok();
    assert!(expected.contains("out/a/d/f 751 1000."));
    assert_eq!(Fixture::new().basic(4).args(["sh", "-ec", script]).outcome().ok(), expected);
}
