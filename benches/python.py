"""The Python package beside `subprocess` with bubblewrap, and beside `pathlib`.

Run it with a Python that has the wheel: `pip install ./bindings/python`.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from functools import partial

import sandbox
from harness import Bench, interleave, report

TRUE = "/bin/true"


def start(bench: Bench) -> None:
    peer = bench.bubblewrap(TRUE)
    ours, theirs = interleave(
        [lambda: sandbox.run(["true"], check=True), lambda: subprocess.run(peer, check=True)], 500
    )
    report("sandbox.run / subprocess.run of bubblewrap", ours, theirs, 1)
    for level in ("full", "basic"):
        with sandbox.Session(policy={"isolation": level}) as session:
            run = partial(session.run, [TRUE], check=True)
            ours, theirs = interleave([run, lambda: subprocess.run(peer, check=True)], 500)
        report(f"Session.run, {level} / subprocess.run of bubblewrap", ours, theirs, 0.35)


def thousand(action: Callable[[], object]) -> Callable[[], object]:
    return lambda: [action() for _ in range(1000)]


def read(bench: Bench) -> None:
    workspace = sandbox.Workspace(bench.workspace)
    for name in ("a.txt", "src/package/module/a.txt"):
        workspace.write(name, "0123456789abcde\n" * 64)
        path = bench.workspace / name
        pairs: dict[str, list[Callable[[], object]]] = {
            "read": [partial(workspace.read, name), path.read_bytes],
            "read_text": [partial(workspace.read_text, name), path.read_text],
        }
        for method, pair in pairs.items():
            ours, theirs = interleave([*map(thousand, pair)], 50)
            report(f"1,000 x {method} of 1 KiB, {name.count('/')} deep / pathlib", ours, theirs, 2)


def main() -> None:
    os.environ["SANDBOX_BIN"] = sandbox.binary()
    bench = Bench()
    os.environ["SANDBOX_BIN"] = bench.sandbox
    start(bench)
    read(bench)


if __name__ == "__main__":
    main()
