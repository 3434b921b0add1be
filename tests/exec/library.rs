//! `sandbox::exec`.

use sandbox::exec::{Call, Cancel, Tools};
use sandbox::pattern::Patterns;
use sandbox::workspace::{ErrorKind, Operation, Request, Workspace};

use crate::common::{Fixture, SECRET, eventually, unprivileged};
use crate::{is_running, marker};

#[test]
fn many_threads_run_tools_under_the_workspaces_rules() {
    unprivileged(|| {
        let fixture = &Fixture::new();
        fixture.write("key.pem", SECRET);
        let hide = Patterns::new(["*.pem"]).unwrap();
        let workspace = &Workspace::builder(&fixture.workspace).hide(hide).open().unwrap();
        let tools = &Tools::default().launcher(&fixture.binary);
        std::thread::scope(|scope| {
            for index in 0..20 {
                scope.spawn(move || {
                    let call = Call::new("sed").args([&format!("w file{index}"), "-", "key.pem"]);
                    let output = tools.run(workspace, &call.stdin(*b"\xff\n")).unwrap();
                    assert_eq!((output.exit_code, &*output.stdout), (2, &b"\xff\n"[..]));
                    assert_eq!(workspace.read(format!("file{index}")).unwrap(), b"\xff\n");
                });
            }
        });
        assert_eq!(workspace.history().iter().filter(|it| it.action == "exec").count(), 20);
    });
}

#[test]
fn the_whitelist_the_limit_and_the_callback_are_the_callers() {
    unprivileged(|| {
        let fixture = Fixture::new();
        let ask = |request: &Request| request.summary == "run echo yes";
        let workspace = Workspace::builder(&fixture.workspace).confirm(&[Operation::Write]);
        let workspace = workspace.ask(ask).open().unwrap();
        let tools = Tools::default().launcher(&fixture.binary).output_limit(2);
        let tools = tools.only(["echo", "absent", "../bin/sh"]);
        let run = |call: Call| tools.run(&workspace, &call).map_err(|error| error.kind());
        let output = run(Call::new("echo").args(["yes"])).unwrap();
        assert!(output.truncated && output.stdout == b"ye");
        assert_eq!(run(Call::new("echo")), Err(ErrorKind::Cancelled));
        assert_eq!(run(Call::new("cat")), Err(ErrorKind::CommandNotAllowed));
        for name in ["absent", "../bin/sh"] {
            assert_eq!(run(Call::new(name).read_only(true)), Err(ErrorKind::NotFound));
        }
    });
}

#[test]
fn another_thread_can_end_a_call() {
    unprivileged(|| {
        let fixture = Fixture::new();
        let (marker, cancel) = (marker(&fixture), Cancel::default());
        fixture.write(&marker, "");
        let workspace = Workspace::open(&fixture.workspace).unwrap();
        let tools = Tools::default()
            .launcher(&fixture.binary)
            .timeout(std::time::Duration::from_secs(3600));
        let call = Call::new("tail").args(["-f", &marker]).cancelled_by(&cancel);
        std::thread::scope(|scope| {
            let running = scope.spawn(|| tools.run(&workspace, &call));
            eventually("the tool starts", || is_running(&marker));
            cancel.cancel();
            assert_eq!(running.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        });
        assert!(!is_running(&marker));
    });
}
