//! Launches leave nothing behind: not many at once, and not when they are killed.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use crate::common::{Fixture, Run, eventually};
use crate::{levels, project};

/// Leaves a daemon and a temporary file for the sandbox to clear away.
const MESSY: &str = "setsid sleep 1000 & : > ${TMPDIR:-/tmp}/litter";

/// Every file of the user, with the time of its last change of any kind.
fn files(fixture: &Fixture) -> String {
    fixture.host("cd ~/.. && find home outside -printf '%p %C@\n' && find tmp").ok()
}

/// The host's processes and mounts that have to do with `fixture`.
fn traces(fixture: &Fixture) -> Vec<String> {
    let root = fixture.root.to_str().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let mut traces: Vec<_> = processes
        .filter(|path| fs::read_link(path.join("cwd")).is_ok_and(|cwd| cwd.starts_with(root)))
        .map(|path| path.display().to_string())
        .collect();
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    traces.extend(mounts.lines().filter(|line| line.contains(root)).map(String::from));
    traces
}

/// `STRESS_LAUNCHES=10000` makes it a real crowd.
#[test]
fn launches_by_the_dozen_leave_nothing_behind() {
    let total = std::env::var("STRESS_LAUNCHES").map_or(256, |count| count.parse().unwrap());
    let fixture = project();
    let before = files(&fixture);
    let started = AtomicUsize::new(0);
    let levels = levels();
    let launch = || {
        while let number = started.fetch_add(1, Ordering::Relaxed)
            && number < total
        {
            // This returns only when no process holds the output's descriptors any more.
            let flags = ["--isolation", levels[number % levels.len()]];
            let output = fixture.run(&flags, &format!("{MESSY}; echo {number}")).ok();
            assert_eq!(output, format!("{number}\n"));
        }
    };
    std::thread::scope(|scope| (0..64).for_each(|_| drop(scope.spawn(launch))));
    assert_eq!(traces(&fixture), [""; 0]);
    assert_eq!(files(&fixture), before);
}

#[test]
fn a_supervisor_killed_at_any_moment_takes_everything_with_it() {
    let mut random = fastrand::Rng::with_seed(11);
    for level in levels() {
        let fixture = project();
        let before = files(&fixture);
        let run = |script: &str| {
            fixture.sandbox(&["run", "--isolation", level, "--", "sh", "-c", script])
        };
        let began = Instant::now();
        run(MESSY).outcome().ok();
        let whole_run = began.elapsed();
        for _ in 0..100 {
            let mut command = run(&format!("{MESSY}; sleep 1000"));
            let mut supervisor =
                command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(whole_run.mul_f64(random.f64() * 1.2));
            supervisor.kill().unwrap();
            supervisor.wait().unwrap();
            eventually("no process is left", || traces(&fixture).is_empty());
            supervisor.stdout.unwrap().read_to_end(&mut Vec::new()).unwrap();
        }
        assert_eq!(files(&fixture), before, "{level}");
    }
}
