"""What a confined `grep` adds to a plain one, and the bytes that an edit costs over MCP."""

from __future__ import annotations

import subprocess
from pathlib import Path

from harness import Bench, installed, interleave, report, spawner
from mcp_client import Session, session

GREP = ["grep", "-n", "-C2", "limit_25[0-4]", "config.py"]
LINES = [f"limit_{number} = compute(settings, {number})  # ms\n" for number in range(500)]


def grep(client: Session) -> None:
    client.call("shell_exec", command=GREP[0], args=GREP[1:])


def overhead(bench: Bench) -> None:
    with session(bench) as client:
        commands = [GREP, bench.bubblewrap("/bin/true"), [bench.sandbox, "exec", "--", *GREP]]
        plain, peer, *times = interleave([*map(spawner, commands), lambda: grep(client)], 300)
    for way, ours in zip(("sandbox exec", "shell_exec"), times, strict=True):
        report(f"added to grep by {way} / bubblewrap's start", ours - plain, peer, 1)


def edit(bench: Bench) -> None:
    file, changed = Path("config.py"), range(250, 255)
    new = [line.replace("ms", "s") if at in changed else line for at, line in enumerate(LINES)]
    hunk = [*(f" {it}" for it in LINES[248:250]), *(f"-{LINES[at]}" for at in changed)]
    hunk += [*(f"+{new[at]}" for at in changed), *(f" {it}" for it in LINES[255:257])]
    with session(bench) as ours:
        grep(ours)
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
