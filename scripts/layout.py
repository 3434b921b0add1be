#!/usr/bin/env python3
"""Writes dist/layout.ld, which keeps the code that a launch passes through in one piece.

    CARGO_PROFILE_RELEASE_STRIP=false cargo build --release
    sudo scripts/layout.py target/release/sandbox

It sets a breakpoint on every function and notes which are reached. That takes x86-64, and root,
since init closes its memory to its user. A stale layout costs only time and memory.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

#: Who runs the commands.
UID = 61234
#: The commonest first. The last one runs on a terminal.
LAUNCHES = ["run sleep 0.3", "run --isolation basic true", "exec cat README", "run true"]
HEAD = """/* Written by scripts/layout.py. */
SECTIONS { .text.start : {
*(.iplt) *crt*.o(.text .text.*)
"""
TAIL = "} } INSERT BEFORE .text;\n"

TRACEME, PEEKUSER, POKEUSER, CONT, SETOPTIONS = 0, 3, 6, 7, 0x4200
#: Forks, vforks, threads and `execve`.
FOLLOW = 0b11110
RIP, ALL_TASKS, BREAKPOINT = 16 * 8, 0x40000000, b"\xcc"

ptrace = ctypes.CDLL(None).ptrace
ptrace.restype, ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4


def functions(file: str) -> Iterator[tuple[str, str]]:
    """The name of each function, and its place as `FILE:[MEMBER:]ADDRESS`."""
    listing = subprocess.run(["nm", "-A", file], check=True, capture_output=True, text=True)
    for place, name in re.findall(r"^(\S+) [tTwWi] (\S+)$", listing.stdout, re.MULTILINE):
        yield name, place


def start(words: list[str], home: Path, stream: int) -> int:
    """Starts a traced command as an unprivileged user, and waits for its `execve`."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        ptrace(SETOPTIONS, pid, 0, FOLLOW)
        return pid
    binary = os.open(words[0], os.O_PATH)
    for number in range(3):
        os.dup2(stream, number)
    os.chdir(home / "project")
    ptrace(TRACEME, 0, 0, 0)
    os.setgid(UID)
    os.setuid(UID)
    os.execve(binary, words, {"HOME": str(home), "PATH": "/usr/bin:/bin"})


def reached(first: int, names: dict[int, list[str]]) -> Iterator[str]:
    """Runs the stopped process `first` to its end, and names each function as it is entered."""
    base = int(Path(f"/proc/{first}/maps").read_text().split("-")[0], 16)

    def swap(task: int, address: int, byte: bytes) -> bytes:
        with open(f"/proc/{task}/mem", "r+b", buffering=0) as memory:
            before = os.pread(memory.fileno(), 1, base + address)
            os.pwrite(memory.fileno(), byte, base + address)
        return before

    saved = {address: swap(first, address, BREAKPOINT) for address in names}
    ptrace(CONT, first, 0, 0)
    while True:
        task, status = os.waitpid(-1, ALL_TASKS)
        if not os.WIFSTOPPED(status):
            if task == first:
                return None if status == 0 else sys.exit("a launch failed")
            continue
        stop = os.WSTOPSIG(status)
        address = ptrace(PEEKUSER, task, RIP, 0) - 1 - base
        if stop == signal.SIGTRAP and status >> 16 == 0 and address in saved:
            swap(task, address, saved[address])
            ptrace(POKEUSER, task, RIP, base + address)
            yield from names[address]
        ptrace(CONT, task, 0, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)


def pattern(name: str, members: dict[str, str]) -> str:
    """What selects the function's section, whatever the hashes of a build and the processor."""
    if name in members:
        return f"*libc.a:{re.sub(r'-(sse|avx|evex).*', '-*', members[name])}(.text .text.*)"
    steady = re.sub(r"17h[0-9a-f]{16}E.*|(?<=Cs)[0-9a-zA-Z]+_|\.\d+$", "*", name)
    return f"*(.text*.{steady})"


def main() -> None:
    binary = sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__)
    libc = subprocess.check_output(["cc", "-print-file-name=libc.a"], text=True).strip()
    members = {name: place.split(":")[1] for name, place in functions(libc)}
    # Equal functions are merged, and the section has the name of any one of them.
    names: dict[int, list[str]] = {}
    for name, place in functions(binary):
        names.setdefault(int(place.split(":")[-1], 16), []).append(name)
    order: list[str] = []
    with tempfile.TemporaryDirectory() as home:
        prepare = f"git init -q project && touch project/.env project/README && chown -R {UID} ."
        subprocess.run(["sh", "-c", prepare], cwd=home, check=True)
        null, (_, terminal) = os.open(os.devnull, os.O_RDWR), os.openpty()
        for launch in LAUNCHES:
            stream = terminal if launch == LAUNCHES[-1] else null
            order += reached(start([binary, *launch.split()], Path(home), stream), names)
    lines = dict.fromkeys(f"{pattern(name, members)}\n" for name in order)
    (Path(__file__).parent.parent / "dist/layout.ld").write_text(HEAD + "".join(lines) + TAIL)


if __name__ == "__main__":
    main()
