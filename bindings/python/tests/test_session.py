import gc
import os
import pty
import signal
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest
import sandbox
from sandbox import Session

LEVEL = os.environ.get("SANDBOX_ISOLATION", "full")


def sh(session, script, **options):
    return session.run(script, shell=True, capture_output=True, text=True, **options)


def resources():
    """Our descriptors, threads and children."""
    children = [
        path.read_text() for path in Path("/proc/self/task").glob(f"{os.getpid()}/children")
    ]
    return os.listdir("/proc/self/fd"), threading.enumerate(), children


def test_commands_share_tmp_and_the_workspace_with_the_files(root):
    with Session(workspace=root, name="mine", hide=["key"], env={"A": "1"}) as session:
        assert (session.name, session.isolation) == ("mine", LEVEL)
        session.files.write("a", "one")
        result = sh(session, "cat a - > /tmp/shared; echo oops >&2; exit 3", input="é")
        assert (result.returncode, result.stderr, result.isolation) == (3, "oops\n", LEVEL)
        assert sh(session, "cat /tmp/shared; echo $A").stdout == "oneé1\n"
        pytest.raises(PermissionError, session.files.write, "key", "")
    pytest.raises(sandbox.CancelledError, session.run, ["true"])
    pytest.raises(sandbox.CancelledError, session.files.write, "a", "")
    session.close()


def test_each_command_has_its_own_directory_and_variables(root, session):
    (root / "sub").mkdir()
    assert sh(session, "pwd; echo $A", cwd="sub", env={"A": "1"}).stdout == f"{root}/sub\n1\n"
    assert sh(session, "pwd; echo $A").stdout == f"{root}\n\n"
    odd = os.fsdecode(b"\xff")
    assert session.run(["echo", odd], capture_output=True).stdout == b"\xff\n"


def test_bytes_pass_unchanged_up_to_a_limit(session):
    data = bytes(range(256)) * 8192
    whole = session.run([Path("/bin/cat")], input=data, capture_output=True)
    assert whole.stdout == data and not whole.truncated
    assert session.run("true", input=data).returncode == 0
    assert session.run(["cat"], capture_output=True).stdout == b""
    cut = sh(session, "yes é | head -c 1000000", max_output=4)
    assert (cut.returncode, cut.stdout, cut.truncated) == (0, "é\n", True)
    words = ["x" * 100_000] * 8
    assert sh(session, ['echo "$@" | wc -c', "sh", *words]).stdout == "800008\n"


def test_files_are_relayed(root, session, capfd):
    data = b"0123456789" * 100_000
    (root.parent / "in").write_bytes(data)
    with open(root.parent / "in") as source, open(root.parent / "out", "w") as sink:
        session.run("cat; echo a >&2; echo b", shell=True, stdin=source, stdout=sink, stderr=sink)
    assert (root.parent / "out").read_bytes() == data + b"a\nb\n"
    session.run("echo one; echo two >&2", shell=True)
    session.run("echo three >&2", shell=True, stdout=DEVNULL, stderr=STDOUT)
    assert capfd.readouterr() == ("one\n", "two\n")
    with open("/dev/full", "w") as full, pytest.raises(OSError, match="No space"):
        session.run(["yes"], stdout=full)


def test_a_terminal_is_relayed_and_takes_no_orders(session):
    master, terminal = pty.openpty()
    with open(master, "r+b", buffering=0) as screen, open(terminal) as tty:
        screen.write(b"typed\n")
        assert session.run(["head", "-1"], stdin=tty, stdout=PIPE).stdout == b"typed\n"
        assert screen.readline() == b"typed\r\n"
        text = r"\033[31mred\033]52;c;eA==\007\302\235\n"
        assert b"\x1b]52" in session.run(["printf", text], stdout=PIPE).stdout
        session.run(["printf", text], stdout=tty)
        assert screen.readline().decode() == "\x1b[31mred\ufffd]52;c;eA==\ufffd\ufffd\r\n"


def test_failures_are_those_of_run_and_spare_the_session(root, session):
    pytest.raises(subprocess.CalledProcessError, sh, session, "exit 3", check=True)
    assert sh(session, "kill -TERM $$").returncode == -signal.SIGTERM
    assert sh(session, "exit 127").returncode == 127
    for start in (session.run, session.popen):
        with pytest.raises(FileNotFoundError, match="no-such-program"):
            start(["no-such-program"], stdout=PIPE)
    (root / "data").touch()
    pytest.raises(PermissionError, session.run, ["./data"])
    with pytest.raises(sandbox.SandboxError, match="nowhere"):
        session.run(["true"], cwd="nowhere")
    with pytest.raises(TypeError, match="'read'.*`allow`"):
        session.run(["true"], read=["/opt"])
    pytest.raises(subprocess.TimeoutExpired, sh, session, "sleep 6000", timeout=0)
    assert sh(session, "echo still").stdout == "still\n"


def test_a_failure_to_start_is_named_and_leaves_nothing():
    before = resources()
    with pytest.raises(sandbox.LaunchError, match="no-such-policy"):
        Session(policy="no-such-policy")
    with pytest.raises(sandbox.LaunchError, match="--publish"):
        Session(publish=["http"])
    assert resources() == before


def test_what_is_left_in_the_background_may_go_on_writing(root):
    before = resources()
    os.mkfifo(root / "go")
    os.mkfifo(root / "done")
    with Session() as session:
        script = "(read _ < go; seq 200000 && echo survived > done; sleep 6000) & echo started"
        assert sh(session, script).stdout == "started\n"
        assert sh(session, "echo > go; cat done", timeout=300).stdout == "survived\n"
    del session
    assert resources() == before


def test_a_flood_from_the_background_does_not_hold_a_run(session):
    assert sh(session, "yes >&2 & echo done").stdout == "done\n"


def test_an_interrupt_ends_the_command_and_not_the_session(session, lifeline):
    def interrupt():
        assert lifeline.has_started()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        session.run(lifeline.command, capture_output=True)
    signal.signal(signal.SIGUSR1, previous)
    assert lifeline.has_ended()
    assert sh(session, "echo still").stdout == "still\n"


def test_ctrl_c_for_the_hosts_group_spares_the_session():
    script = """if True:
        import os, sandbox, signal
        signal.signal(signal.SIGINT, lambda *_: None)
        with sandbox.Session() as session:
            os.killpg(0, signal.SIGINT)
            if os.fork() == 0:
                raise SystemExit
            os.wait()
            session.run(["echo", "still"])
    """
    output = subprocess.check_output([sys.executable, "-c", script], start_new_session=True)
    assert output == b"still\n"


def test_closing_ends_the_commands_of_other_threads(session, lifeline):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, lifeline.command)
        assert lifeline.has_started()
        session.close()
        assert not lifeline.is_alive()
        pytest.raises(sandbox.CancelledError, running.result)


def test_a_session_that_is_dropped_ends(lifeline):
    Session().run(["sh", "-c", "exec 3>lifeline; sleep 6000 & echo >&3"])
    gc.collect()
    assert lifeline.has_started() and lifeline.has_ended()


def test_a_session_that_was_stopped_says_so(session):
    subprocess.run([sandbox.binary(), "stop", session.name], check=True)
    with pytest.raises(sandbox.SandboxError, match=f"{session.name} was stopped"):
        session.run(["true"])


def test_threads_run_at_once_and_leave_nothing(session):
    before = resources()
    # Each waits for all the others, so this ends only if they do run at once.
    script = "touch {0}; until [ $(ls | wc -l) = 32 ]; do sleep 0.1; done; echo {0}"
    with ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda it: sh(session, script.format(it), timeout=300), range(32))
    assert [result.stdout for result in results] == [f"{number}\n" for number in range(32)]
    assert resources() == before


def test_popen_streams_and_takes_signals(session):
    with session.popen(["cat"], stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as child:
        child.stdin.write("one\n")
        assert child.stdout.readline() == "one\n"
        assert (child.poll(), child.report) == (None, None)
        pytest.raises(subprocess.TimeoutExpired, child.wait, 0)
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    data = b"x" * (1 << 20)
    child = session.popen("cat; echo two >&2", shell=True, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    assert child.communicate(data) == (data, b"two\n")
    assert child.result().returncode == child.report["exit_code"] == 0
    late = session.popen(["sleep", "6000"], timeout=0.01)
    pytest.raises(subprocess.TimeoutExpired, late.result)


def test_an_exception_in_the_with_of_a_popen_kills_it(session, lifeline):
    with pytest.raises(KeyboardInterrupt), session.popen(lifeline.command) as child:
        assert lifeline.has_started()
        raise KeyboardInterrupt
    assert child.returncode == -signal.SIGKILL
    assert lifeline.has_ended()


def test_a_host_is_allowed_and_revoked(site):
    with Session(policy=site.policy) as session:
        assert session.run(site.fetch, stdout=PIPE).stdout == b""
        session.allow(site.host)
        assert session.run(site.fetch, stdout=PIPE).stdout == b"served"
        session.revoke(site.host)
        assert session.run(site.fetch, stdout=PIPE).stdout == b""
        with pytest.raises(sandbox.InvalidError, match="no host"):
            session.allow("no host")
        pytest.raises(TypeError, session.allow, hosts=[site.host])


def test_a_path_is_allowed_or_the_reason_is_given(session, decoy):
    assert sh(session, f"cat {decoy}").stdout == ""
    if LEVEL == "basic":
        with pytest.raises(sandbox.InvalidError, match="basic"):
            session.allow(read="../decoy")
    else:
        session.allow(read="../decoy")
        assert sh(session, f"cat {decoy}").stdout == "secret"


def test_a_port_is_published(root, session):
    (root / "index.html").write_text("page")
    session.allow(publish="0:8000")
    command = ["python3", "-um", "http.server", "--bind", "127.0.0.1", "8000"]
    with session.popen(command, stdout=PIPE) as server:
        assert b"Serving" in server.stdout.readline()
        with urllib.request.urlopen(f"http://127.0.0.1:{session.published[8000]}") as page:
            assert page.read() == b"page"
        server.kill()


@pytest.mark.parametrize(
    "answer, served, questions",
    [(True, b"served", 1), ("once", b"served", 2), (False, b"", 1), ("sure", b"", 1)],
)
def test_a_function_decides_about_hosts(site, answer, served, questions):
    asked = []

    def ask(host):
        asked.append(host)
        return answer

    with Session(policy=site.policy, ask=ask) as session:
        assert [session.run(site.fetch, stdout=PIPE).stdout for _ in range(2)] == [served] * 2
    assert asked == [site.host] * questions


def test_an_answer_for_always_is_saved(site, policy):
    rules = policy('network.hosts = { "api.test" = "127.0.0.1" }\n')
    assert sandbox.run(site.fetch, policy=rules, stdout=PIPE).stdout == b""
    with Session(policy=rules, ask=lambda _: "always") as session:
        assert session.run(site.fetch, stdout=PIPE).stdout == b"served"
    assert sandbox.run(site.fetch, policy=rules, stdout=PIPE).stdout == b"served"


def test_a_function_that_raises_says_no(site, capfd):
    with Session(policy=site.policy, ask=lambda _: 1 / 0) as session:
        assert session.run(site.fetch, stdout=PIPE).stdout == b""
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_the_last_notices_reach_stderr(capfd):
    with Session(hold=["/settings"]) as session:
        session.run("echo changed > settings", shell=True, check=True)
    assert "sandbox review" in capfd.readouterr().err


def test_the_example_keeps_a_server_between_calls():
    example = Path(__file__).parents[3] / "examples/agent_loop.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    assert output.endswith("model: 'The page is up.'\nfrom outside: b'<h1>Hello</h1>\\n'\n")
