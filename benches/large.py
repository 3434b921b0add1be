"""A start in a large repository, and with very many patterns."""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path

from harness import QUICK, Bench, installed, interleave, report, spawner

PACKAGES = 4 if QUICK else 100


def plant(top: str, directories: int) -> None:
    """Ten files in each."""
    for number in range(directories):
        directory = Path(f"{top}/part{number // 10}/module{number}")
        directory.mkdir(parents=True)
        for index in range(10):
            (directory / f"file{index}.ts").write_text(f"export const n = {index};\n")


def plant_repository() -> None:
    """20,000 tracked files and 80,000 ignored ones, with a `.env` in every tenth package."""
    Path(".gitignore").write_text("node_modules\ndist\n.env\n")
    for number in range(PACKAGES):
        package = f"packages/package{number}"
        plant(f"{package}/src", 20)
        plant(f"{package}/dist", 20)
        plant(f"{package}/node_modules", 60)
        if number % 10 == 0:
            Path(f"{package}/.env").write_text("TOKEN=decoy\n")
    git = [installed("git"), "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for words in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    # Git reads again each file that is no older than its index.
    time.sleep(3)
    subprocess.run([*git, "status", "--short"], check=True)
    os.sync()


def start(bench: Bench) -> None:
    run = [bench.sandbox, "run", "--"]
    if b"decoy" in subprocess.check_output([*run, "cat", "packages/package0/.env"]):
        raise SystemExit("the nested .env is not masked")
    ours, peer = interleave([spawner([*run, "/bin/true"]), spawner(["git", "status"])], 31)
    report("start among 20,000 tracked and 80,000 ignored files / git status", ours, peer, 0.4)


def patterns(bench: Bench) -> None:
    """Each names a file or a suffix, at any depth."""
    policy, peak = bench.home / "patterns.toml", bench.home / "peak"
    run = [bench.sandbox, "run", "--policy", str(policy), "--"]
    found = {}
    for count in (0, 1000, 10000):
        hide = [f"secret{n}.txt" if n % 2 else f"*.key{n}" for n in range(count)]
        policy.write_text(f"workspace.hide = {json.dumps(hide)}\n")
        (seconds,) = interleave([spawner([*run, "/bin/true"])], 3)
        # The peak of a child of ours would start from this process's own.
        # The command lasts, since only then is the workspace watched.
        subprocess.run([installed("time"), "-f%M", "-o", peak, *run, "sleep", "1"], check=True)
        found[count] = (int(peak.read_text()) / 1024, seconds)
    least_memory, least_time = found.pop(0)
    for count, (memory, seconds) in found.items():
        name = f"{count:,} hide patterns / none"
        report(f"peak memory, {name}", memory, least_memory, None, unit="MiB")
        report(f"start, {name}", seconds, least_time, None)


def main() -> None:
    bench = Bench()
    plant_repository()
    start(bench)
    patterns(bench)


if __name__ == "__main__":
    main()
