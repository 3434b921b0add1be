//! Limits on a run as a whole. These change the machine's cgroups, so they run only in a guest.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::{Fixture, Outcome, give_away};
use crate::root::Root;
use crate::{gaps, levels};

/// A subtree laid out as systemd does for `systemd-run --user --scope`.
struct Slice(PathBuf);

impl Slice {
    fn new(fixture: &Fixture) -> Self {
        let slice = Path::new("/sys/fs/cgroup").join(fixture.root.file_name().unwrap());
        fs::create_dir_all(slice.join("scope")).unwrap();
        fs::write(slice.join("cgroup.subtree_control"), "+memory +pids").unwrap();
        give_away(&slice);
        give_away(&slice.join("cgroup.procs"));
        Self(slice)
    }

    /// Runs `script` in the scope as the user `uid`.
    fn run(&self, root: &Root, uid: u32, script: &str) -> Outcome {
        let enter =
            format!("chown -R {uid} ~ $TMPDIR; echo $$ > {}/scope/cgroup.procs", self.0.display());
        root.host(&format!("{enter}; setpriv --reuid {uid} --regid {uid} --clear-groups {script}"))
    }

    fn is_clean(&self) -> bool {
        fs::read_dir(&self.0).unwrap().flatten().filter(|it| it.path().is_dir()).count() == 1
    }
}

const USER: u32 = crate::common::TEST_UID;

/// Three processes that hold 60 MiB each, at the same time.
const HOGS: &str = "
import os, sys
def hog(more):
    held = b'x' * (60 << 20)
    if more: os.system(f'python3 hogs.py {more - 1}') and sys.exit(1)
hog(int(sys.argv[1]))";

#[test]
#[ignore = "needs cgroup v2; scripts/kernels runs it"]
fn the_limit_on_memory_is_for_the_sum() {
    let root = Root::new().unwrap();
    let slice = Slice::new(&root.0);
    root.0.write("hogs.py", HOGS);
    let policy = root.0.policy("limits.memory = '128MiB'");
    slice.run(&root, USER, "python3 hogs.py 2").ok();
    for level in levels() {
        let run = format!("sandbox run --isolation {level} -p {policy} --status-file ../status");
        slice.run(&root, USER, &format!("{run} python3 hogs.py 0")).ok();
        let status = root.0.json("~/status");
        assert!(status["cgroup"] == true && status["peak_memory_bytes"].as_u64() > Some(60 << 20));
        let outcome = slice.run(&root, USER, &format!("{run} python3 hogs.py 2")).denied();
        assert!(outcome.stderr.contains("reached limits.memory"), "{outcome:#?}");
        assert!(slice.is_clean());
    }
}

#[test]
#[ignore = "needs cgroup v2; scripts/kernels runs it"]
fn the_limit_on_processes_holds_for_root() {
    let root = Root::new().unwrap();
    let slice = Slice::new(&root.0);
    let forks = "sh -c 'for i in $(seq 20); do sleep 1000 > /dev/null 2>&1 & echo $i; done'";
    let policy = root.0.policy("limits.processes = 10");
    for level in levels() {
        let run = format!("sandbox run --isolation {level} --status-file ../status");
        assert_eq!(slice.run(&root, 0, &format!("{run} {forks}")).ok().lines().count(), 20);
        let outcome = slice.run(&root, 0, &format!("{run} -p {policy} {forks}")).denied();
        assert!(outcome.stdout.lines().count() == 9 && !outcome.stderr.contains("exempt"));
        assert!(!gaps(&root.0.json("~/status")).contains(&"limits") && slice.is_clean());
    }
}

#[test]
#[ignore = "needs cgroup v2; scripts/kernels runs it"]
fn a_run_reads_the_limits_on_it_and_nothing_of_other_cgroups() {
    let root = Root::new().unwrap();
    let slice = Slice::new(&root.0);
    let top = slice.0.display();
    root.0.write("own", "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max");
    let policy = root.0.policy("limits.memory = '128MiB'");
    for level in levels() {
        let run =
            |rest: &str| slice.run(&root, USER, &format!("sandbox run --isolation {level} {rest}"));
        fs::write(slice.0.join("memory.max"), "max").unwrap();
        run("sh own").denied();
        assert_eq!(run(&format!("-p {policy} sh own")).ok(), "134217728\n");
        fs::write(slice.0.join("memory.max"), "1G").unwrap();
        assert_eq!(run("sh own").ok(), "max\n");
        assert_eq!(run(&format!("cat {top}/memory.max")).ok(), "1073741824\n");
        for other in [format!("cat {top}/memory.stat"), "cat /sys/fs/cgroup/cpu.stat".into()] {
            slice.run(&root, USER, &other).ok();
            run(&other).denied();
        }
        let lift = format!("sh -c 'echo max > {top}/scope/memory.max'");
        std::os::unix::fs::chown(slice.0.join("scope/memory.max"), Some(USER), None).unwrap();
        slice.run(&root, USER, &lift).ok();
        run(&lift).denied();
    }
}

#[test]
#[ignore = "needs cgroup v2; scripts/kernels runs it"]
fn a_run_does_not_shed_its_callers_limit() {
    let root = Root::new().unwrap();
    let slice = Slice::new(&root.0);
    root.0.write("hogs.py", HOGS);
    let run =
        format!("sandbox run -p {} python3 hogs.py 2", root.0.policy("limits.memory = '1GiB'"));
    slice.run(&root, USER, &run).ok();
    fs::write(slice.0.join("scope/memory.max"), "128M").unwrap();
    slice.run(&root, USER, &run).denied();
}
