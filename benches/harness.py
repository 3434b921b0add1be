"""What the benchmarks share. Every figure is a ratio to a peer measured in the same run."""

from __future__ import annotations

import atexit
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: Small sizes, to see that a benchmark works. The figures then mean little.
QUICK = "--quick" in sys.argv
#: Who runs the commands when a benchmark is started by root.
UID = 61234


class Bench:
    """A scratch home with a workspace, and a copy of the binary.

    Started by root, the whole process becomes an unprivileged user here, so build and copy
    what you need (`programs`) first, and import your modules before.
    """

    def __init__(self, programs: Sequence[Path] = ()) -> None:
        built = os.environ.get("SANDBOX_BIN")
        if built is None:
            subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
        self.root = Path(tempfile.mkdtemp(prefix="sandbox-bench-"))
        self.home = self.root / "home"
        self.workspace = self.home / "project"
        self.bin = self.root / "bin"
        for directory in (self.workspace, self.bin):
            directory.mkdir(parents=True)
        self.sandbox = str(self.bin / "sandbox")
        shutil.copy(built or ROOT / "target/release/sandbox", self.sandbox)
        for program in programs:
            shutil.copy(program, self.bin)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{UID}:{UID}", self.root], check=True)
            os.setgroups([])
            os.setgid(UID)
            # The saved id goes with the next `execve`. Here it lets us read a process's size.
            os.setresuid(UID, UID, 0)
        atexit.register(remove, self.root)
        os.chdir(self.workspace)
        os.environ.clear()
        os.environ.update(HOME=str(self.home), PATH=f"{self.bin}:/usr/local/bin:/usr/bin:/bin")

    def bubblewrap(self, *command: str) -> list[str]:
        """The command line with which bubblewrap gives about the same view."""
        words = shlex.split(
            "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr"
            " --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64"
            " --ro-bind /etc /etc --proc /proc --dev /dev --tmpfs /tmp"
        )
        workspace = str(self.workspace)
        return [installed("bwrap"), *words, "--bind", workspace, workspace, *command]


def installed(name: str) -> str:
    """The path of a program that the benchmark cannot do without."""
    return shutil.which(name) or sys.exit(f"this benchmark needs `{name}` on PATH")


def remove(tree: Path) -> None:
    """Removes a scratch tree, closed directories included."""
    subprocess.run(["chmod", "-R", "u+rwx", tree], check=False, stderr=subprocess.DEVNULL)
    shutil.rmtree(tree, ignore_errors=True)


def spawner(words: Sequence[str]) -> Callable[[], None]:
    """A function that runs the command `words` with little overhead, and insists on success."""
    path, environment = installed(words[0]), dict(os.environb)
    null = os.open(os.devnull, os.O_RDWR)
    streams = [(os.POSIX_SPAWN_DUP2, null, stream) for stream in (0, 1, 2)]

    def run() -> None:
        pid = os.posix_spawn(path, list(words), environment, file_actions=streams)
        if os.waitpid(pid, 0)[1] != 0:
            subprocess.run(words, check=False, stdout=subprocess.DEVNULL)
            sys.exit(f"failed: {' '.join(words[:12])}")

    return run


def interleave(actions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The median seconds of each action. They take turns, so that drift hits all alike."""
    samples: list[list[float]] = [[] for _ in actions]
    for _ in range(1 + (min(rounds, 3) if QUICK else rounds)):
        for action, times in zip(actions, samples, strict=True):
            start = time.perf_counter()
            action()
            times.append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in samples]


def report(
    name: str,
    ours: float,
    peer: float,
    target: float | None,
    *,
    unit: str = "s",
    at_least: bool = False,
) -> None:
    """Prints `ours / peer` beside `target`, which is an upper bound unless `at_least`."""
    ratio = ours / peer
    scale, unit = (1000, "ms") if unit == "s" else (1, unit)
    line = f"{name:<58} {f'{ours * scale:.4g} / {peer * scale:.4g} {unit}':>24} {ratio:7.2f}x"
    if target is not None:
        met = ratio >= target if at_least else ratio <= target
        line += f"  {'>=' if at_least else '<='} {target:<5g} {'ok' if met else 'MISSED'}"
    print(line, flush=True)
