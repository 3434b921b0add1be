//! `sandbox::Command`.

use std::time::Duration;

use crate::common::{Fixture, Outcome, SECRET, unprivileged};

fn shell(fixture: &Fixture, script: &str) -> sandbox::Command {
    let mut command = sandbox::Command::new("sh");
    command.args(["-c", script]).launcher(&fixture.binary).current_dir(&fixture.workspace);
    command
}

#[test]
fn many_threads_run_sandboxes_at_once() {
    unprivileged(|| {
        let fixture = &Fixture::new();
        let script = &format!("echo $N > file$N; cat {}", fixture.decoy().display());
        assert_eq!(fixture.host(script).ok(), SECRET);
        std::thread::scope(|scope| {
            for index in 0..8 {
                scope.spawn(move || {
                    Outcome::from(
                        shell(fixture, script).env("N", index.to_string()).output().unwrap(),
                    )
                    .denied();
                    assert_eq!(fixture.read(format!("file{index}")), format!("{index}\n"));
                });
            }
        });
    });
}

#[test]
fn a_run_outlives_the_thread_that_started_it() {
    unprivileged(|| {
        let fixture = Fixture::new();
        let mut command = shell(&fixture, "read line; exit 9");
        command.stdin(std::process::Stdio::piped());
        let mut child = std::thread::spawn(move || command.spawn().unwrap()).join().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(9));
        assert_eq!(
            shell(&fixture, "sleep 100")
                .timeout(Duration::from_millis(50))
                .status()
                .unwrap()
                .code(),
            Some(124)
        );
    });
}

#[test]
fn the_commands_variables_do_not_act_on_the_launcher() {
    unprivileged(|| {
        let fixture = Fixture::new();
        let output =
            shell(&fixture, "echo $SANDBOX_LANDLOCK_ABI").env("SANDBOX_LANDLOCK_ABI", "0").output();
        assert_eq!(Outcome::from(output.unwrap()).ok(), "0\n");
    });
}
