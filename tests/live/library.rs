//! `sandbox::Session`.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use sandbox::Session;
use sandbox::live::{Answer, Refusal};
use serde_json::json;

use crate::common::{Fixture, SECRET, eventually, lacks, unprivileged};
use crate::{is_running, marker, origin};

#[test]
fn a_session_runs_streams_and_cancels_commands() {
    unprivileged(|| {
        let (fixture, [server, cancelled]) = (Fixture::new(), [marker(), marker()]);
        fixture.write(".env", format!("KEY={SECRET}\n"));
        let mut builder = Session::builder();
        builder.launcher(&fixture.binary).workspace(&fixture.workspace);
        let policy =
            json!({ "env": { "set": { "A": "a" } }, "workspace": { "protect": ["/fixed"] } });
        let session = builder.policy_object(&policy).start().unwrap();

        // It returns although the server holds the pipes, and the server survives its next line.
        let script = format!(
            "mkdir /tmp/d; (until test -e go; do sleep 0.02; done; echo x; exec sleep {server}) & echo $A; echo e >&2; exit 3"
        );
        let output = session.run(["sh", "-c", &script]).unwrap();
        assert_eq!(
            (output.ending.status, &output.stdout[..], &output.stderr[..]),
            (3, &b"a\n"[..], &b"e\n"[..])
        );
        let files = session.files().unwrap();
        files.write("go", "").unwrap();
        assert!(files.write("fixed", "").is_err() && files.read(".env").is_err());
        eventually("the server goes on", || is_running(&server));

        let mut command = session.command("sh");
        command.args(["-c", "pwd; echo $B; wc -c"]).current_dir("/tmp/d").env("B", "b");
        assert_eq!(
            command.input(vec![0; 1 << 20]).output().unwrap().stdout,
            b"/tmp/d\nb\n1048576\n"
        );
        let timed =
            session.command("sleep").arg("1000").timeout(Duration::from_millis(50)).output();
        assert!(timed.unwrap().ending.timed_out);
        assert_eq!(
            session.run(["nonesuch"]).unwrap_err().downcast::<Refusal>().unwrap().status,
            127
        );

        let script = format!("read a; echo got $a; sleep {cancelled}; :");
        let mut process = session.command("sh").args(["-c", &script]).spawn().unwrap();
        process.stdin.as_ref().unwrap().write_all(b"it\n").unwrap();
        assert_eq!(
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
            "got it"
        );
        eventually("it runs", || is_running(&cancelled));
        drop(process);
        eventually("it has ended", || !is_running(&cancelled));
        session.close().unwrap();
        assert!(!is_running(&server));

        let refused = builder.policy_object(&json!({ "netwrok": {} })).start().unwrap_err();
        assert!(refused.to_string().contains("did you mean `network`"), "{refused}");
    });
}

#[test]
fn a_callback_answers_questions() {
    if lacks(&["curl"]) {
        return;
    }
    unprivileged(|| {
        let (fixture, port) = (Fixture::new(), origin());
        let hosts = json!({ "network": { "hosts": { "api.test": "127.0.0.1", "other.test": "127.0.0.1" } } });
        let mut builder = Session::builder();
        builder.launcher(&fixture.binary).workspace(&fixture.workspace).policy_object(&hosts);
        builder.on_question(|host| if host.starts_with("api.") { Answer::Run } else { Answer::No });
        let session = builder.start().unwrap();
        let fetch =
            |host| session.run(["curl", "-sf", &format!("http://{host}:{port}/")]).unwrap().stdout;
        assert_eq!([fetch("api.test"), fetch("other.test")], [&b"hello\n"[..], b""]);
        session.allow_host(&format!("other.test:{port}")).unwrap();
        session.revoke("api.test").unwrap();
        assert_eq!([fetch("api.test"), fetch("other.test")], [b"", &b"hello\n"[..]]);
    });
}

/// The threads, descriptors and KiB of private memory of the supervisor, and the processes below it.
fn holdings(supervisor: u64) -> [usize; 4] {
    let count = |path: String| std::fs::read_dir(path).map_or(0, Iterator::count);
    let (mut sums, mut pending) = ([0; 4], vec![supervisor.to_string()]);
    while let Some(pid) = pending.pop() {
        let read =
            |name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let status = read("status");
        let number = |name| {
            status
                .lines()
                .find_map(|it| it.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        };
        // Init's descriptors cannot be listed, but the size of its table shows a leak too.
        let descriptors =
            count(format!("/proc/{pid}/fd")).max(usize::from(number("FDSize:") > Some(1024)) << 10);
        let own =
            [1, count(format!("/proc/{pid}/task")), descriptors, number("RssAnon:").unwrap_or(0)];
        sums = std::array::from_fn(|index| sums[index] + own[index]);
        for task in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children =
                std::fs::read_to_string(task.path().join("children")).unwrap_or_default();
            pending.extend(children.split_whitespace().map(String::from));
        }
    }
    sums
}

/// `SESSION_COMMANDS` sets how many; CI runs 10,000.
#[test]
fn many_commands_at_once_leak_nothing() {
    let total = std::env::var("SESSION_COMMANDS").map_or(256, |it| it.parse().unwrap());
    unprivileged(|| {
        let fixture = Fixture::new();
        let session = Session::builder()
            .launcher(&fixture.binary)
            .workspace(&fixture.workspace)
            .start()
            .unwrap();
        let listed =
            std::process::Command::new(&fixture.binary).args(["ps", "--json"]).output().unwrap();
        let entries: Vec<serde_json::Value> = serde_json::from_slice(&listed.stdout).unwrap();
        let supervisor = entries.iter().find(|it| it["name"] == session.name()).unwrap()["pid"]
            .as_u64()
            .unwrap();
        let crowd = |total: usize| {
            std::thread::scope(|scope| {
                for thread in 0..64 {
                    let session = &session;
                    scope.spawn(move || {
                        for number in (thread..total).step_by(64) {
                            let output = session.run(["echo", &number.to_string()]).unwrap();
                            assert_eq!(output.stdout, format!("{number}\n").as_bytes());
                        }
                    });
                }
            });
        };
        // The watch begins a moment after the start.
        session.run(["sleep", "0.1"]).unwrap();
        let [_, threads, descriptors, _] = holdings(supervisor);
        // The log's buffer and the allocator's arenas fill up first.
        crowd(total / 4);
        let [.., memory] = holdings(supervisor);
        crowd(total);
        eventually("all is given back", || {
            let now = holdings(supervisor);
            now[0] == 2 && now[1] <= threads && now[2] <= descriptors
        });
        let [.., after] = holdings(supervisor);
        assert!(after < memory + 4096, "{memory} KiB, and then {after}");
    });
}
