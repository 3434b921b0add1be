import errno
import fcntl
import gc
import json
import os
import pickle
import resource
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import sandbox
from sandbox import Workspace


def test_the_default_policy_applies(root):
    subprocess.run(["git", "init", "--quiet"], check=True)
    (root / ".env").write_text("secret")
    with pytest.raises(PermissionError, match="hidden"):
        Workspace().read(".env")
    with pytest.raises(PermissionError, match="protected"):
        Workspace().write(".git/hooks/pre-commit", "")
    assert Workspace(hide="!/.env").read_text(".env") == "secret"


def test_opening_names_what_is_wrong(root):
    with pytest.raises(sandbox.LaunchError, match="gone"):
        Workspace("gone")
    with pytest.raises(sandbox.LaunchError, match="remove"):
        Workspace(confirm=["remove"])
    with pytest.raises(TypeError, match="read_only"):
        Workspace(readonly=True)
    with pytest.raises(sandbox.InvalidError, match="not a sandbox"):
        Workspace.connect()
    (root / "sandbox.toml").write_text('workspace.hide = ["!/.env"]')
    with pytest.raises(sandbox.LaunchError, match="policy trust"):
        Workspace()


def test_values_come_as_python_has_them(root):
    workspace, name = Workspace(root), os.fsdecode(b"odd\xff")
    workspace.write(Path(name), "é\r\n")
    workspace.append(name, bytearray(b"!"))
    os.utime(name, (0, -1.5))
    assert workspace.read_text(name) == "é\r\n!"
    assert workspace.list() == [sandbox.Entry(name, name, "file", 5, -1.5)]
    assert workspace.history()[0].time.utcoffset() == timedelta(0)
    with pytest.raises(TypeError):
        workspace.write(name, 3)
    with pytest.raises(sandbox.InvalidError, match="directory"):
        workspace.exists(name, "dir")


def test_errors_are_also_pythons_own():
    workspace = Workspace()
    with pytest.raises(FileNotFoundError) as missing:
        workspace.read("gone")
    assert str(pickle.loads(pickle.dumps(missing.value))) == "not found: 'gone'"
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(sandbox.SandboxError) as failed:
            workspace.write("a", "")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (failed.value.kind, failed.value.errno) == ("io", errno.EMFILE)


def test_a_closed_workspace_takes_no_change_and_has_logged_all(root):
    with Workspace(audit_log=root.parent / "log") as workspace:
        workspace.write("a", "one")
    with pytest.raises(sandbox.CancelledError, match="closed"):
        workspace.delete("a")
    records = map(json.loads, (root.parent / "log").read_text().splitlines())
    assert [(it["action"], it["success"]) for it in records] == [("write", True), ("delete", False)]


def test_ask_sees_the_change_and_decides(root):
    asked = []

    def ask(request):
        asked.append((request.operation, request.paths, request.diff, workspace.exists("a")))
        return request.operation == "write"

    workspace = Workspace(confirm="all", ask=ask)
    workspace.write("a", "one\n")
    with pytest.raises(sandbox.CancelledError):
        workspace.delete("a")
    diff = "--- a\n+++ a\n@@ -0,0 +1 @@\n+one\n"
    assert asked == [("write", ["a"], diff, False), ("delete", ["a"], "", True)]
    assert os.listdir(root) == ["a"]


@pytest.mark.parametrize(
    "ask, error",
    [
        (lambda _: 1 / 0, ZeroDivisionError),
        (lambda _: "no", TypeError),
        (lambda _: Workspace().mkdir("b"), sandbox.InvalidError),
    ],
)
def test_an_ask_that_goes_wrong_is_a_no(root, ask, error):
    workspace = Workspace(confirm=["write"], ask=ask)
    with pytest.raises(error):
        workspace.write("a", "")
    assert os.listdir(root) == []
    workspace.mkdir("c")


def test_without_ask_the_policy_says_who_answers(root, policy):
    rules = 'rpc = {{ confirm = ["mkdir"], confirm_command = ["{}"] }}'
    with pytest.raises(sandbox.CancelledError):
        Workspace(policy=policy(rules.format("false"))).mkdir("a")
    Workspace(policy=policy(rules.format("true"))).mkdir("b")
    assert os.listdir(root) == ["b"]


def test_a_workspace_that_its_ask_refers_to_is_collected():
    class Owner:
        def __init__(self):
            self.workspace = Workspace(ask=lambda _: self is not None)

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None


def test_threads_lose_no_update():
    workspace = Workspace(confirm=["append"], ask=lambda _: True)
    workspace.write("log", "")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: workspace.append("log", f"{number}\n"), range(100)))
    assert sorted(map(int, workspace.read_text("log").split())) == list(range(100))


def test_a_change_that_waits_lets_other_threads_run(root):
    workspace, interval = Workspace(), sys.getswitchinterval()
    lock = os.open(root, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    writer = threading.Thread(target=workspace.write, args=("a", "one"))
    # Now this thread gets to unlock only if the writer gives up the GIL while it waits.
    sys.setswitchinterval(1000)
    try:
        writer.start()
        os.close(lock)
    finally:
        sys.setswitchinterval(interval)
    writer.join()
    assert (root / "a").read_text() == "one"


def test_from_inside_the_rpc_changes_what_the_command_cannot(root, inside):
    script = """
import os, contextlib
with contextlib.suppress(OSError):
    open("direct", "w").close()
sandbox.Workspace.connect().write("brokered", "one")
"""
    inside(script, policy="brokered")
    assert os.listdir(root) == ["brokered"]
    inside(script)
    assert sorted(os.listdir(root)) == ["brokered", "direct"]


def test_a_client_serves_threads_and_forks_and_outlives_a_refusal(inside):
    script = """
import os
from concurrent.futures import ThreadPoolExecutor
workspace = sandbox.Workspace.connect()
def echo(name):
    workspace.write(name, name)
    assert all(workspace.read_text(name) == name for _ in range(20))
child = os.fork()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(echo, [f"{child}-{number}" for number in range(8)]))
if not child:
    os._exit(0)
assert os.wait()[1] == 0
try:
    workspace.write("huge", bytes(49 << 20))
except sandbox.TooLargeError:
    print(len(workspace.list()))
workspace.close()
try:
    workspace.list()
except sandbox.CancelledError:
    print("closed")
"""
    assert inside(script) == "16\nclosed\n"
