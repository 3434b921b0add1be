"""Each test has a throw-away home, and starts in an empty workspace."""

import os
import select
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import sandbox


def pytest_configure():
    if os.geteuid() == 0:
        raise pytest.UsageError("run these tests as an ordinary user, as .ci/python does")


@pytest.fixture(autouse=True)
def root(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="sandbox-test-", dir="/tmp") as scratch:
        home = Path(scratch).resolve()
        (home / "parent/workspace").mkdir(parents=True)
        monkeypatch.setenv("HOME", str(home))
        for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "SANDBOX_RPC_SOCKET"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.chdir(home / "parent/workspace")
        yield Path.cwd()


@pytest.fixture
def decoy(root):
    """A file beside the workspace, which can be read unconfined."""
    path = root.parent / "decoy"
    path.write_text("secret")
    assert subprocess.check_output(["cat", path]) == b"secret"
    return path


@pytest.fixture
def policy():
    """Saves a policy outside the workspace."""

    def save(toml):
        path = Path.home() / "policy.toml"
        path.write_text(toml)
        return path

    return save


@pytest.fixture
def inside():
    """Runs a Python script, which may use the package and the tests' modules, in a sandbox."""

    def run(script, **options):
        tests = Path(__file__).parent
        result = sandbox.run(
            [sys.executable, "-B", "-c", f"import sandbox\n{script}"],
            read=[sys.prefix, sys.base_prefix, tests],
            env={"PYTHONPATH": str(tests)},
            capture_output=True,
            text=True,
            **options,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def session():
    with sandbox.Session() as session:
        yield session


@pytest.fixture
def site():
    """A server on the host's loopback, as `api.test` for a policy that does not yet allow it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"served")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        port = server.server_port
        curl = ["curl", "--silent", "--fail"]
        assert subprocess.check_output([*curl, f"http://127.0.0.1:{port}"]) == b"served"
        yield SimpleNamespace(
            host=f"api.test:{port}",
            fetch=[*curl, f"http://api.test:{port}"],
            policy={"network": {"hosts": {"api.test": "127.0.0.1"}}},
        )
        server.shutdown()


@pytest.fixture
def lifeline(root):
    """A FIFO by which a command and its child show that they have started, and that both are gone."""
    os.mkfifo(root / "lifeline")
    with open(os.open(root / "lifeline", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as fifo:

        def next_word():
            assert select.select([fifo], [], [], 300)[0], "the command is silent, or lives on"
            return fifo.read(100)

        yield SimpleNamespace(
            command=["sh", "-c", "trap '' TERM; exec 3>lifeline; sleep 6000 & echo >&3; wait"],
            has_started=lambda: next_word() == b"\n",
            has_ended=lambda: next_word() == b"",
            is_alive=lambda: fifo.read(100) is None,
        )
