"""File operations: the cost of the RPC, the growth of patch time, and bounded memory."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import QUICK, ROOT, Bench, interleave, report, spawner

MB = 1 << 20


def round_trip(bench: Bench, text: bytes) -> None:
    """A read over the RPC, against the same bytes over a socketpair."""
    Path("small.rs").write_bytes((text * 4)[:4096])
    inside = [str(bench.bin / "roundtrip"), "small.rs", "5" if QUICK else "300"]
    words = [bench.sandbox, "run", "--read", str(bench.bin), "--", *inside]
    ours, bare = map(float, subprocess.check_output(words).split())
    report("4 KiB fs.read / bare socketpair round trip", ours, bare, 3)


def idle_rpc(bench: Bench) -> None:
    """A run that never calls the RPC, against one that has none."""
    off = bench.home / "off.toml"
    off.write_text('rpc.access = "off"\n')
    on = bench.home / "on.toml"
    on.write_text('rpc.access = "read-write"\n')
    runs = [spawner([bench.sandbox, "run", "-p", str(it), "--", "true"]) for it in (on, off)]
    with_rpc, without = interleave(runs, 300)
    report("run with an unused RPC / run without", with_rpc, without, 1.1)


def patcher(bench: Bench, size: int) -> Callable[[], None]:
    """Each call changes a line in every thousand of a file, and changes them back."""
    name, count = f"file-{size}", size // 50
    with open(name, "w") as file:
        file.writelines(f"line {number:044}\n" for number in range(count))

    def patch(old: str, new: str) -> bytes:
        # Bare headers give no hint, so every hunk is searched for.
        hunks = (
            f"@@\n line {number - 1:044}\n-{old} {number:044}\n+{new} {number:044}\n"
            for number in range(1, count, 1000)
        )
        return "".join(hunks).encode()

    patches = [patch("line", "LINE"), patch("LINE", "line")]

    def run() -> None:
        for text in patches:
            words = [bench.sandbox, "fs", "-y", "patch", name]
            subprocess.run(words, input=text, stdout=subprocess.DEVNULL, check=True)

    return run


def patch_growth(bench: Bench) -> None:
    """Linear time is the same time for each megabyte, whatever the size."""
    sizes = (10, 1) if QUICK else (100, 10)
    times = interleave([patcher(bench, size * MB) for size in sizes], 5)
    large, small = (time / 2 / size for time, size in zip(times, sizes, strict=True))
    report(f"patch time per MB, {sizes[0]} MB file / {sizes[1]} MB file", large, small, 1.5)


def peak_memory(bench: Bench, pieces: Iterable[bytes], expected: bytes) -> float:
    """The most MiB that `sandbox rpc` held while it answered one message."""
    pipe = subprocess.PIPE
    with subprocess.Popen([bench.sandbox, "rpc"], stdin=pipe, stdout=pipe) as server:
        assert server.stdin and server.stdout
        server.stdin.writelines(pieces)
        server.stdin.flush()
        assert expected in server.stdout.readline()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        assert peak
        return int(peak[1]) / 1024


def memory(bench: Bench) -> None:
    """Neither the size of a file nor that of a refused message may show in memory."""

    def read_middle(size: int) -> float:
        with open("sparse", "wb") as file:
            file.truncate(size)
        params = {"path": "sparse", "offset": size // 2, "length": 4096}
        request = {"jsonrpc": "2.0", "id": 1, "method": "fs.read", "params": params}
        return peak_memory(bench, [json.dumps(request).encode() + b"\n"], b"content")

    def refuse(megabytes: int) -> float:
        return peak_memory(bench, [b"x" * MB] * megabytes + [b"\n"], b"too_large")

    huge, small = read_middle(10 << 30), read_middle(MB)
    report("memory to read a range, 10 GB file / 1 MB file", huge, small, 1.1, unit="MiB")
    longest = 128 if QUICK else 1024
    name = f"memory to refuse a message, {longest} MiB / 65 MiB"
    report(name, refuse(longest), refuse(65), 1.1, unit="MiB")


def main() -> None:
    """Builds the client that is too quick to write in Python, and measures."""
    source = ROOT / "benches/roundtrip.rs"
    text = source.read_bytes()
    build = ROOT / "target/benches"
    subprocess.run(["rustc", "-O", "--edition=2024", "--out-dir", build, source], check=True)
    bench = Bench([build / "roundtrip"])
    round_trip(bench, text)
    idle_rpc(bench)
    patch_growth(bench)
    memory(bench)


if __name__ == "__main__":
    main()
