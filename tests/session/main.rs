//! A `Session` with more than one command. It must start in a process with no threads, so this
//! test has no harness.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

use std::ffi::OsString;
use std::io::{PipeReader, PipeWriter, Write, pipe, read_to_string};
use std::os::fd::AsFd;

use common::{Fixture, Run, SECRET};
use sandbox::session::{Event, Job, Outcome, Request, Session};
use sandbox_confine::{CommandId, Error, Level};
use sandbox_policy::{Overrides, Plan};

const AS_SUPERVISOR: &str = "--supervise";

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, level, decoy] = &arguments[..]
        && flag == AS_SUPERVISOR
    {
        return supervise(if level == "full" { Level::Full } else { Level::Basic }, decoy);
    }
    for level in ["full", "basic"] {
        let fixture = Fixture::new();
        let decoy = fixture.write(fixture.outside.join("decoy"), SECRET);
        assert_eq!(fixture.host(&format!("cat {}", decoy.display())).ok(), SECRET);
        let supervisor = fixture.install(&std::env::current_exe().unwrap(), "supervisor");
        fixture.command(supervisor).args([AS_SUPERVISOR, level]).arg(&decoy).outcome().ok();
        assert_eq!(fixture.read(&decoy), SECRET);
        println!("test further_commands_share_the_sandbox ({level}) ... ok");
    }
}

fn supervise(level: Level, decoy: &str) {
    let plan = Plan::new(&Overrides::default().policy(None).unwrap()).unwrap();
    let (input, mut keeps_alive) = pipe().unwrap();
    let first = shell("read word; exit $word");
    let mut job = Job::new(&first, level);
    job.streams[0] = input.as_fd();
    let mut session = Session::start(&plan, job).unwrap();
    session.request(Request::Start);

    // They share the private temporary directory and the workspace.
    let (outcome, _) =
        run(&mut session, "echo shared > ${TMPDIR:-/tmp}/note; echo a > made; exit 3");
    assert_eq!(outcome.status(), 3);
    assert_eq!(run(&mut session, "cat ${TMPDIR:-/tmp}/note made").1, "shared\na\n");

    // Each is confined like the first, and in `basic` isolation each has the broker.
    for denied in ["cat", "echo x >>", "chmod 600"] {
        let (outcome, output) = run(&mut session, &format!("{denied} {decoy}"));
        assert!([1, 2].contains(&outcome.status()) && !output.contains(SECRET), "{output}");
    }
    assert_eq!(run(&mut session, "chmod 600 made && stat -c %a made").1, "600\n");
    let (_, status) =
        run(&mut session, "grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status");
    assert_eq!(status, "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n");

    // None can trace another.
    let seize = "python3 -c 'import ctypes, sys; exit(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0))'";
    let (_waiting, mut said) = spawn(&mut session, 9, shell("echo $$; exec >&- 2>&-; read word"));
    let other = read_to_string(&mut said).unwrap();
    assert_eq!(run(&mut session, &format!("{seize} {other}")).0.status(), 255);
    session.request(Request::Signal { command: CommandId(9), number: libc::SIGKILL });
    ending(&mut session, 9).unwrap();

    // One that cannot start, or that is killed, ends nothing else.
    let _pipes = spawn(&mut session, 1, vec!["nonesuch".into()]);
    assert_eq!(ending(&mut session, 1).unwrap_err().status, 127);
    let _waiting = [1, 2].map(|number| spawn(&mut session, number, shell("read word")));
    let _pipes = spawn(&mut session, 1, shell("true"));
    assert!(ending(&mut session, 1).unwrap_err().to_string().contains("has this number"));
    session.request(Request::Signal { command: CommandId(1), number: libc::SIGKILL });
    assert_eq!(ending(&mut session, 1).unwrap().exit.signal, Some(libc::SIGKILL));

    // The end of the first is the end of the one that is left.
    let (_input, output) = spawn(&mut session, 3, shell("sleep 1000"));
    keeps_alive.write_all(b"7\n").unwrap();
    assert_eq!(session.wait().unwrap().outcome.status(), 7);
    assert_eq!(read_to_string(output).unwrap(), "");
}

fn shell(script: &str) -> Vec<OsString> {
    Vec::from(["sh", "-c", script].map(OsString::from))
}

/// Returns the command's input, and its output and errors together.
fn spawn(session: &mut Session, number: u64, words: Vec<OsString>) -> (PipeWriter, PipeReader) {
    let ((stdin, input), (output, stdout)) = (pipe().unwrap(), pipe().unwrap());
    let streams = [stdin.into(), stdout.try_clone().unwrap().into(), stdout.into()];
    session.request(Request::Spawn { command: CommandId(number), words, streams });
    (input, output)
}

fn ending(session: &mut Session, number: u64) -> Result<Outcome, Error> {
    match session.next_event() {
        Event::CommandEnded(command, outcome) if command == CommandId(number) => outcome,
        Event::CommandEnded(command, outcome) => panic!("{command:?} ended: {outcome:?}"),
        Event::Notice(notice) => panic!("{notice}"),
        Event::Ended(_) => panic!("the session ended"),
    }
}

fn run(session: &mut Session, script: &str) -> (Outcome, String) {
    let (_input, output) = spawn(session, 1, shell(script));
    (ending(session, 1).unwrap(), read_to_string(output).unwrap())
}
