"""MCP's `search` beside ripgrep, on one tree of source files."""

from __future__ import annotations

import random
import subprocess
from functools import partial
from pathlib import Path

from harness import QUICK, Bench, installed, interleave, report
from mcp_client import session

FILES = 1000 if QUICK else 30_000
PATTERNS = {"a word": "needle_42", "a regular expression": r"(?i)\bfn \w+_needle_\d+\("}


def make_tree() -> None:
    """Files of about 10 kB, 25 to a directory. One in a hundred matches; a tenth is ignored."""
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlu_", k=dice.randint(2, 10))) for _ in range(2000)]
    lines = ["    " + " ".join(dice.choices(words, k=6)) + ";\n" for _ in range(5000)]
    subprocess.run([installed("git"), "init", "-q"], check=True)
    Path(".gitignore").write_text("*.o\n/build/\n")
    for number in range(FILES):
        top = "build" if number // 25 % 10 == 0 else "src"
        file = Path(top, f"part{number // 500}", f"unit{number // 25}", f"file{number}.rs")
        file.parent.mkdir(parents=True, exist_ok=True)
        text = "".join(dice.choices(lines, k=dice.randint(20, 400)))
        file.write_text(text + ("fn find_needle_42() {}\n" if number % 100 == 99 else ""))


def ripgrep(pattern: str) -> str:
    words = [installed("rg"), "--line-number", "--no-heading", pattern]
    return subprocess.check_output(words, stdin=subprocess.DEVNULL, text=True)


def main() -> None:
    bench = Bench()
    make_tree()
    with session(bench) as client:
        for name, pattern in PATTERNS.items():
            ours, peer = partial(client.call, "search", pattern=pattern), partial(ripgrep, pattern)
            assert sorted(ours().splitlines()) == sorted(peer().splitlines())
            our_time, peer_time = interleave([ours, peer], 20)
            report(f"search for {name} in {FILES} files / ripgrep", our_time, peer_time, 1.5)


if __name__ == "__main__":
    main()
