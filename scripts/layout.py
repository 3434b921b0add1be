"""Writes dist/layout.ld, which keeps the functions that a start runs together.

Run it as root on x86-64. It puts a breakpoint on every function of a release binary,
runs the usual starts as an unprivileged user, and lists the functions that were reached.
Run it again after a change of the compiler, the dependencies or the release profile.
"""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UID = 61234
#: Each start gets a section for the functions that no earlier one has reached.
STARTS = {
    "full": "sandbox run -- /bin/true",
    "basic": "sandbox run --isolation basic -- /bin/true",
    "enter": "sandbox enter $(sandbox start --name one) -- /bin/true; sandbox stop one",
    "agent": "sandbox run -p claude -p rust -- /bin/true",
    "key": "ANTHROPIC_API_KEY=decoy-0123456789 sandbox run -p claude -- /bin/true",
}
PROJECT = """
mkdir -p project/src .claude .cargo && echo {} > .claude.json && cd project
echo TOKEN=decoy > .env && echo target > .gitignore && touch src/main.rs
git init -q && git add .gitignore src
"""
HEAD = """\
/*
 * Written by scripts/layout.py. The kernel maps a file 64 KiB at a time, and every process of a
 * sandbox pays for each stretch that it touches. Only time and memory depend on this list.
 */
"""
#: The C library has a section for each file. What a start never needs of it comes first.
LIBC = """\
.text.libc : {
*libc.a:*printf*(.text*) *libc.a:*-sse*(.text*) *libc.a:*-rtm.o(.text*) *libc.a:*case*-*(.text*)
*libc.a:*gconv*(.text*) *libc.a:*locale*(.text*) *libc.a:w[cfg]*-*(.text*)
*libc.a:strto[dfl]*_l.o(.text*) *libc.a:res_*(.text*) *libc.a:ns*(.text*) *libc.a:dns-*(.text*)
*libc.a:files-*(.text*) *libc.a:get*info.o(.text*)
*libc.a:*(.text .text.*) *(.iplt) *crt*.o(.text .text.*) *(.text.main)
}"""
TRACE_ME, PEEK_TEXT, PEEK_USER, POKE_TEXT, POKE_USER, CONTINUE = 0, 1, 3, 4, 6, 7
SET_OPTIONS, FOLLOW_ALL, ALL_CHILDREN = 0x4200, 0x1E, 0x40000000
INSTRUCTION_POINTER, BREAKPOINT = 128, 0xCC

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def functions(binary: Path) -> dict[int, str]:
    """The name of each Rust function by its address."""
    lines = subprocess.check_output(["nm", "--defined-only", binary], text=True).splitlines()
    symbols = (line.split() for line in lines)
    return {
        int(address, 16): name
        for address, kind, name in symbols
        if kind in "tT" and name.startswith(("_ZN", "_R"))
    }


def text_shift(binary: Path) -> int:
    """By how much the address of code exceeds its place in the file."""
    headers = subprocess.check_output(["readelf", "-lW", binary], text=True)
    offset, address = next(line for line in headers.splitlines() if " R E " in line).split()[1:3]
    return int(address, 16) - int(offset, 16)


def base(task: int, binary: Path) -> int:
    maps = Path(f"/proc/{task}/maps").read_text().splitlines()
    return next(int(line.split("-")[0], 16) for line in maps if line.endswith(binary.name))


def trace(script: str, binary: Path, first_bytes: dict[int, int]) -> set[int]:
    """Runs `script` beside `binary`, and returns the breakpoints that it reached."""
    home, reached = str(binary.parent), set[int]()
    if os.fork() == 0:
        ptrace(TRACE_ME, 0, 0, 0)
        os.chdir(f"{home}/project")
        os.setgroups([])
        os.setgid(UID)
        os.setuid(UID)
        os.execve("/bin/sh", ["sh", "-ec", script], {"HOME": home, "PATH": f"{home}:/usr/bin"})
    task, _ = os.wait()
    ptrace(SET_OPTIONS, task, 0, FOLLOW_ALL)
    ptrace(CONTINUE, task, 0, 0)
    shell = task
    while True:
        try:
            task, status = os.waitpid(-1, ALL_CHILDREN)
        except ChildProcessError:
            return reached
        if not os.WIFSTOPPED(status):
            if task == shell and status != 0:
                sys.exit(f"failed: {script}")
            continue
        number = os.WSTOPSIG(status)
        if number == signal.SIGTRAP and status >> 16 == 0:
            at = ptrace(PEEK_USER, task, INSTRUCTION_POINTER, 0) - 1
            address = at - base(task, binary)
            word = ptrace(PEEK_TEXT, task, at, 0) & ~0xFF | first_bytes[address]
            ptrace(POKE_TEXT, task, at, word)
            ptrace(POKE_USER, task, INSTRUCTION_POINTER, at)
            reached.add(address)
        ptrace(CONTINUE, task, 0, 0 if number in (signal.SIGTRAP, signal.SIGSTOP) else number)


def stem(name: str) -> str:
    """A name without the hashes that change with the compiler and the dependencies."""
    return re.sub(r"17h[0-9a-f]{16}E.*|Cs[0-9A-Za-z]{8,11}_|\.\d+$", "*", name).replace("$", "?")


def pattern(name: str, stems: Counter[str]) -> str:
    """The section of a function. The copies of a generic one differ only in their hashes."""
    own_hash = re.search(r"17h[0-9a-f]{16}E", name)
    return f".text*{own_hash[0]}*" if own_hash and stems[stem(name)] > 1 else f".text*{stem(name)}"


def main() -> None:
    built = os.environ.get("SANDBOX_BIN")
    if built is None:
        build = ["cargo", "rustc", "--release", "--locked", "--bin", "sandbox", "--"]
        subprocess.run([*build, "-Cstrip=none"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as home:
        binary = Path(shutil.copy(built or ROOT / "target/release/sandbox", f"{home}/sandbox"))
        names, shift, code = functions(binary), text_shift(binary), bytearray(binary.read_bytes())
        first_bytes = {address: code[address - shift] for address in names}
        for address in names:
            code[address - shift] = BREAKPOINT
        binary.write_bytes(code)
        subprocess.run(["sh", "-ec", PROJECT], cwd=home, check=True)
        subprocess.run(["chown", "-R", f"{UID}:{UID}", home], check=True)
        lines, listed, stems = [LIBC], set[str](), Counter(map(stem, names.values()))
        for start, script in STARTS.items():
            # The first run in a workspace sets things up.
            reached = trace(f"{script}; {script}", binary, first_bytes)
            new = {pattern(names[address], stems) for address in reached} - listed
            listed |= new
            lines += [f".text.{start} : {{", *(f"*({it})" for it in sorted(new)), "}"]
    body = "\n".join(lines)
    (ROOT / "dist/layout.ld").write_text(f"{HEAD}SECTIONS {{\n{body}\n}} INSERT BEFORE .text;\n")


if __name__ == "__main__":
    main()
