"""What a confined `grep` adds to a plain one, and the bytes that an edit costs over MCP."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import Bench, installed, interleave, report, spawner

GREP = ["grep", "-n", "-C2", "limit_25[0-4]", "config.py"]
LINES = [f"limit_{number} = compute(settings, {number})  # ms\n" for number in range(500)]


class Session:
    """A client of `sandbox mcp` that counts the bytes each way."""

    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        self.server, self.sent, self.received = server, 0, 0

    def ask(self, method: str, **params: object) -> Any:
        assert self.server.stdin and self.server.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        line = json.dumps(request, separators=(",", ":")).encode() + b"\n"
        self.server.stdin.write(line)
        self.server.stdin.flush()
        reply = self.server.stdout.readline()
        self.sent, self.received = self.sent + len(line), self.received + len(reply)
        return json.loads(reply)["result"]

    def call(self, tool: str, **arguments: object) -> None:
        result = self.ask("tools/call", name=tool, arguments=arguments)
        if result.get("isError") or "exit_code: 1" in result["content"][0]["text"]:
            raise SystemExit(f"failed: {result}")

    def grep(self) -> None:
        self.call("shell_exec", command=GREP[0], args=GREP[1:])


@contextmanager
def session(bench: Bench) -> Iterator[Session]:
    pipe = subprocess.PIPE
    with subprocess.Popen([bench.sandbox, "mcp"], stdin=pipe, stdout=pipe) as server:
        client = Session(server)
        name = {"name": "benchmark", "version": "0"}
        client.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=name)
        client.sent = client.received = 0
        yield client


def overhead(bench: Bench) -> None:
    with session(bench) as client:
        commands = [GREP, bench.bubblewrap("/bin/true"), [bench.sandbox, "exec", "--", *GREP]]
        plain, peer, *times = interleave([*map(spawner, commands), client.grep], 300)
    for way, ours in zip(("sandbox exec", "shell_exec"), times, strict=True):
        report(f"added to grep by {way} / bubblewrap's start", ours - plain, peer, 1)


def edit(bench: Bench) -> None:
    file, changed = Path("config.py"), range(250, 255)
    new = [line.replace("ms", "s") if at in changed else line for at, line in enumerate(LINES)]
    hunk = [*(f" {it}" for it in LINES[248:250]), *(f"-{LINES[at]}" for at in changed)]
    hunk += [*(f"+{new[at]}" for at in changed), *(f" {it}" for it in LINES[255:257])]
    with session(bench) as ours:
        ours.grep()
        ours.call("patch_apply", path=file.name, patch="@@ -249,9 +249,9 @@\n" + "".join(hunk))
    assert file.read_text() == "".join(new)
    file.write_text("".join(LINES))
    with session(bench) as whole:
        whole.call("read_file", path=file.name)
        whole.call("write_file", path=file.name, content="".join(new))
    name = "for 5 lines of 500 / whole file"
    report(f"sent {name}", ours.sent / 1000, whole.sent / 1000, None, unit="kB")
    report(f"received {name}", ours.received / 1000, whole.received / 1000, None, unit="kB")


def main() -> None:
    bench = Bench()
    subprocess.run([installed("git"), "init", "-q"], check=True)
    Path(".env").write_text("TOKEN=decoy\n")
    Path("config.py").write_text("".join(LINES))
    overhead(bench)
    edit(bench)


if __name__ == "__main__":
    main()
