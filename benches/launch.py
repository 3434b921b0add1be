"""Starting a sandbox, living in one, and how the start grows with the policy."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from harness import QUICK, ROOT, Bench, installed, interleave, report, spawner

TRUE = "/bin/true"
LEVELS = ("full", "basic")


def run(bench: Bench, level: str, *words: str) -> list[str]:
    """`sandbox run` at `level`. For `full` that is the default, with no flag."""
    return [bench.sandbox, "run", *(["--isolation", level] if level == "basic" else []), *words]


def least(bench: Bench, level: str, *words: str) -> list[str]:
    """The same under `least_launcher.c`."""
    return [str(bench.bin / "least_launcher"), level, *words]


def start(bench: Bench) -> None:
    commands = {f"start, {level}": run(bench, level, "--", TRUE) for level in LEVELS}
    for directory in (".claude", ".cargo"):
        (bench.home / directory).mkdir()
    (bench.home / ".claude.json").write_text("{}\n")
    agent = run(bench, "full", "-p", "claude", "-p", "rust", "--", TRUE)
    commands["start, -p claude -p rust"] = agent
    if shutil.which("sandlock"):
        grants = shlex.split(
            "-r /usr -r /etc -r /proc -r /dev/zero -r /dev/urandom -w /dev/null -w"
        )
        commands["start, sandlock"] = ["sandlock", "run", *grants, str(bench.workspace), "--", TRUE]
    commands |= {f"least start, {kind}": least(bench, kind, TRUE) for kind in (*LEVELS, "agent")}
    commands["start, unconfined"] = [TRUE]
    actions = {name: spawner(words) for name, words in commands.items()}
    os.environ["ANTHROPIC_API_KEY"] = "benchmark-key-0123456789"
    actions["start, -p claude -p rust, an API key"] = spawner(agent)
    del os.environ["ANTHROPIC_API_KEY"]
    peer, *times = interleave([spawner(bench.bubblewrap(TRUE)), *actions.values()], 500)
    targets = {"start, full": 0.75, "start, basic": 0.55, "start, -p claude -p rust": 1.25}
    for name, ours in zip(actions, times, strict=True):
        report(f"{name} / bubblewrap", ours, peer, targets.get(name))


def rate(words: Sequence[str], at_once: int) -> float:
    """Launches a second, with `at_once` always under way."""
    total, environment = 4 * at_once if QUICK else 400, dict(os.environb)
    began = time.perf_counter()
    for number in range(total + at_once):
        if number >= at_once and os.wait()[1] != 0:
            raise SystemExit(f"failed: {words[0]}")
        if number < total:
            os.posix_spawn(words[0], list(words), environment)
    return total / (time.perf_counter() - began)


def throughput(bench: Bench) -> None:
    commands = [run(bench, "full", "--", TRUE), least(bench, "full", TRUE), bench.bubblewrap(TRUE)]
    for at_once in (2, 16):
        rounds = [[rate(words, at_once) for words in commands] for _ in range(5)]
        ours, floor, peer = (sorted(rates)[2] for rates in zip(*rounds, strict=True))
        name = f"launches, {at_once} at once / bubblewrap"
        report(name, ours, peer, 1.3, unit="/s", at_least=True)
        report(f"least {name}", floor, peer, None, unit="/s")


def resident(words: Sequence[str]) -> float:
    """The MiB of proportional set size of a launcher's own processes, while `cat` waits in it."""

    def family(pid: str) -> list[str]:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [pid, *(member for child in children for member in family(child))]

    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as launcher:
        time.sleep(0.5)
        own = family(str(launcher.pid))[:-1]
        # Init closes its memory to all but root. It is a fork of the supervisor that has touched
        # fewer pages, so for others the supervisor's figure is an upper bound for it.
        sizes = [pss(pid) for pid in own]
        return sum(size or sizes[0] for size in sizes) / 1024


def pss(pid: str) -> int:
    user, _, saved = os.getresuid()
    os.seteuid(saved)
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except PermissionError:
        return 0
    finally:
        os.seteuid(user)
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def memory(bench: Bench) -> None:
    ours = resident(run(bench, "full", "--", "cat"))
    report("resident memory / the 3 MiB allowed", ours, 3, 1, unit="MiB")
    report(
        "resident memory / bubblewrap", ours, resident(bench.bubblewrap("cat")), None, unit="MiB"
    )


def work(bench: Bench) -> None:
    functions = (f"int f{n}(int x) {{ return x * {n} + x / {n + 1}; }}\n" for n in range(600))
    Path("main.c").write_text("".join(functions) + "int main(void) { return f1(0); }\n")
    scripts = {
        "search": "grep -rl --include=*.c 'not there' tree/d0 tree/d1; true",
        "fork and exec": "i=0; while [ $i -lt 500 ]; do /bin/true; i=$((i + 1)); done",
        "compile": "cc -O2 main.c -o main",
    }
    for name, script in scripts.items():
        shell = ["sh", "-c", script]
        commands = [shell, *(run(bench, level, "--", *shell) for level in LEVELS)]
        commands.append(least(bench, "full", *shell))
        peer, *times, floor = interleave([*map(spawner, commands)], 21)
        report(f"{name}, least launcher / unconfined", floor, peer, None)
        for level, ours in zip(LEVELS, times, strict=True):
            report(f"{name}, {level} / unconfined", ours, peer, 1.1)


def plant_tree() -> None:
    """300,000 small files, 50 to a directory."""
    text = b"static int example(void) { return 0; }\n" * 100
    for number in range(60 if QUICK else 6000):
        directory = Path(f"tree/d{number % 10}/package{number // 100}/module{number}")
        directory.mkdir(parents=True)
        for index in range(50):
            (directory / f"file{index}.c").write_bytes(text if number % 10 < 2 else b"")
        if number % 100 == 0:
            (directory / "key.pem").touch()


def masks(bench: Bench) -> None:
    ours, peer = interleave([spawner(run(bench, "full", "--", TRUE)), spawner(["find", "."])], 11)
    report("start among 300,000 files that git does not ignore / find", ours, peer, None)


def patterns(bench: Bench) -> None:
    globs = "*.pem *.key *.p12 *.pfx *.jks *.kdbx id_rsa* .env* *.tfstate secrets/ .npmrc .netrc"
    hide = [f"--hide={glob}" for glob in [*globs.split(), "*secret*", "credentials*", "**/.aws"]]
    commands = [run(bench, "full", *hide, "--", TRUE), ["find", "."]]
    ours, peer = interleave([*map(spawner, commands)], 11)
    report("15 unanchored patterns, 300,000 files / find", ours, peer, 1.5)


def grants(bench: Bench) -> None:
    paths = [bench.home / f"grants/{number}" for number in range(1000)]
    for path in paths:
        path.mkdir(parents=True)
    flags = [f"--read={path}" for path in paths]
    commands = [run(bench, "full", *flags[:count], "--", TRUE) for count in (1000, 100)]
    many, few = interleave([*map(spawner, commands)], 31)
    report("1,000 grants / 100 grants", many, few, 10)


def main() -> None:
    sandlock = [Path(path) for path in [shutil.which("sandlock")] if path]
    bench = Bench([ROOT / "benches/least_launcher.c", *sandlock])
    floor = bench.bin / "least_launcher"
    build = [installed("cc"), "-O2", "-static", "-pthread", f"{floor}.c", "-o", str(floor)]
    subprocess.run(build, check=True)
    subprocess.run([installed("git"), "init", "-q"], check=True)
    Path(".env").write_text("TOKEN=decoy\n")
    for measure in (start, throughput, memory, grants):
        measure(bench)
    plant_tree()
    os.sync()
    masks(bench)
    # From here on the search for secrets would be counted as a part of the work.
    Path(".gitignore").write_text("tree\n")
    work(bench)
    patterns(bench)


if __name__ == "__main__":
    main()
