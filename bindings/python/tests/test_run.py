import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sandbox

LEVEL = os.environ.get("SANDBOX_ISOLATION", "full")


def sh(script, **options):
    return sandbox.run(script, shell=True, capture_output=True, text=True, **options)


def test_a_run_has_input_output_and_a_status(root):
    result = sh("tee a; echo oops >&2; exit 3", input="é")
    assert isinstance(result, subprocess.CompletedProcess)
    assert (result.returncode, result.stdout, result.isolation) == (3, "é", LEVEL)
    assert result.stderr.endswith("oops\n")
    assert result.report["exit_code"] == 3
    assert (root / "a").read_text() == "é"


def test_bytes_pass_unchanged_and_need_not_be_read():
    data = bytes(range(256)) * 4096
    assert sandbox.run([Path("/bin/cat")], input=data, capture_output=True).stdout == data
    assert sandbox.run("true", input=data).returncode == 0


def test_streams_are_inherited_or_redirected(root, capfd):
    assert sandbox.run(["echo", "--help", "one"]).stdout is None
    assert capfd.readouterr().out == "--help one\n"
    with open(root.parent / "log", "w") as log:
        sandbox.run("echo two >&2", shell=True, stdout=log, stderr=subprocess.STDOUT)
    assert (root.parent / "log").read_text().endswith("two\n")


def test_a_file_outside_is_out_of_reach_until_it_is_granted(decoy):
    assert sh(f"cat {decoy}; echo x > {decoy}").stdout == ""
    assert decoy.read_text() == "secret"
    assert sh(f"cat {decoy}", read=[decoy]).stdout == "secret"
    assert sh(f"cat {decoy}", read=str(decoy)).stdout == "secret"


def test_the_policy_and_the_directories_are_chosen(root, policy):
    (root / "sub").mkdir()
    assert sh("pwd", cwd="sub", workspace=root).stdout == f"{root}/sub\n"
    assert sh("echo $A", policy=["default", policy('env.set = { A = "1" }')]).stdout == "1\n"
    assert sh("touch a", policy="read-only").returncode == 1
    assert sh("touch a", read_only=True).returncode == 1
    assert sh("touch a", read_only=False, policy=None).returncode == 0


def test_only_the_variables_that_are_given_arrive(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    assert sh('echo "$GIVEN,$TOKEN"', env={"GIVEN": "a b=c"}).stdout == "a b=c,\n"


def test_failures_are_those_of_subprocess(root):
    with pytest.raises(subprocess.CalledProcessError) as failed:
        sh("exit 3", check=True)
    assert (failed.value.returncode, failed.value.cmd) == (3, "exit 3")
    assert sh("kill -TERM $$").returncode == -signal.SIGTERM
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        sandbox.run(["no-such-program"])
    (root / "data").touch()
    with pytest.raises(PermissionError):
        sandbox.run(["./data"])
    with pytest.raises(subprocess.TimeoutExpired):
        sh("trap '' TERM; sleep 6000 & sleep 6000", timeout=0.05)
    with pytest.raises(subprocess.TimeoutExpired):
        sh("sleep 6000", timeout=0)


def test_a_failure_to_launch_is_named(monkeypatch):
    with pytest.raises(sandbox.LaunchError, match="no-such-policy"):
        sandbox.run(["true"], policy="no-such-policy")
    with pytest.raises(sandbox.LaunchError, match="--publish"):
        sh("true", publish=["http"])
    with pytest.raises(TypeError, match="'allow_hosts'.*allow_host,"):
        sandbox.run(["true"], allow_hosts=["a.test"])
    with pytest.raises(ValueError, match="empty"):
        sandbox.run([])
    monkeypatch.setenv("SANDBOX_BIN", "/no/such/binary")
    with pytest.raises(FileNotFoundError, match="/no/such/binary"):
        sandbox.run(["true"])


@pytest.mark.parametrize("status", [124, 125, 126, 127, 143])
def test_a_command_cannot_imitate_a_failure_of_ours(status):
    forge = """for n in $(seq 3 40); do echo '{"error": "forged"}' > /dev/fd/$n; done"""
    assert sh(f"{forge}; exit {status}").returncode == status


def test_threads_run_at_once_and_leave_no_descriptor():
    before = os.listdir("/proc/self/fd")
    # Each waits for all the others, so this ends only if they do run at once.
    script = "touch {0}; until [ $(ls | wc -l) = 8 ]; do sleep 0.01; done; echo {0}"
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda number: sh(script.format(number), timeout=300), range(8))
    assert [result.stdout for result in results] == [f"{number}\n" for number in range(8)]
    assert os.listdir("/proc/self/fd") == before


def test_popen_streams_and_killing_it_ends_the_command():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with sandbox.popen(["cat"], text=True, **pipes) as child:
        print("one", file=child.stdin, flush=True)
        assert child.stdout.readline() == "one\n"
        child.kill()
        assert child.stdout.read() == ""


def test_popen_tells_a_failed_launch_from_a_status():
    before = os.listdir("/proc/self/fd")
    own = sandbox.popen("read _; exit 125", shell=True, stdin=subprocess.PIPE, bufsize=0)
    assert own.report is None
    own.stdin.write(b"\n")
    assert (own.wait(), own.result().returncode, own.report["isolation"]) == (125, 125, LEVEL)
    own.stdin.close()
    for options, cause in [({"policy": "nothing"}, "nothing"), ({"publish": "x"}, "--publish")]:
        refused = sandbox.popen(["true"], **options)
        assert refused.wait() == 125
        assert cause in refused.report["error"]
        pytest.raises(sandbox.LaunchError, refused.result)
    pytest.raises(FileNotFoundError, sandbox.popen(["no-such-program"]).result)
    assert os.listdir("/proc/self/fd") == before


def test_a_policy_may_be_a_dict(root, decoy):
    rules = {"filesystem": {"read": [decoy]}, "env": {"set": {"A": "é"}}}
    assert sh(f"cat {decoy}").stdout == ""
    assert sh(f"cat {decoy}; echo $A", policy=rules).stdout == "secreté\n"
    seen = sh("touch a; env", policy=["read-only", rules]).stdout
    assert "A=é" in seen and "SANDBOX_POLICY" not in seen and not (root / "a").exists()
    with pytest.raises(sandbox.LaunchError, match="netwrok"):
        sh("true", policy={"netwrok": {}})
    with pytest.raises(TypeError, match="not set"):
        sh("true", policy={"network": {"allow": {"a.test"}}})

    (root / "key").write_text("secret")
    hiding = {"workspace": {"hide": ["key"]}}
    assert sandbox.exec(["cat", "key"]).stdout == "secret"
    assert sandbox.exec(["cat", "key"], policy=hiding).stdout == ""
    pytest.raises(PermissionError, sandbox.Workspace(policy=hiding).read, "key")


@pytest.mark.parametrize("runner", ["sandbox", "sandbox.Session()"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_command_dies_with_its_host(lifeline, runner, number):
    script = f"import sandbox; it = {runner}; it.run({lifeline.command})"
    restore = f"import signal; signal.signal({signal.SIGINT}, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", f"{restore}; {script}"]) as host:
        assert lifeline.has_started() and lifeline.is_alive()
        host.send_signal(number)
    assert lifeline.has_ended()


def test_the_wheel_carries_the_binary_as_a_command():
    assert sandbox.binary() == f"{sys.prefix}/bin/sandbox"
    version = subprocess.check_output([sandbox.binary(), "--version"], text=True)
    assert version == f"sandbox {sandbox.__version__}\n"
