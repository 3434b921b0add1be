"""Each test has a throw-away home, and starts in an empty workspace."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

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
