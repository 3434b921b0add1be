"""What a user's type checker sees. It is checked with mypy, and never run."""

import sandbox
from sandbox.tinyfs import TinyFSClient
from typing_extensions import assert_type

assert_type(sandbox.run(["true"], capture_output=True, policy="strict").stdout, bytes)
assert_type(sandbox.run(["cat"], text=True, input="one", timeout=1).stdout, str)
assert_type(sandbox.run(["cat"], encoding="latin-1").stdout, str)
assert_type(sandbox.Workspace(".", hide=["*.pem"]).list(), list[sandbox.Entry])
assert_type(TinyFSClient(".").read_file("a"), str)
sandbox.run(["true"], allow_hosts=[])  # type: ignore[call-overload]

with sandbox.Session(".", policy={"network": {"allow": []}}, ask=lambda host: "once") as session:
    assert_type(session.run(["true"], capture_output=True).stdout, bytes)
    assert_type(session.run("true", shell=True, text=True).stdout, str)
    session.run(["true"], read=["/opt"])  # type: ignore[call-overload]


async def use() -> None:
    assert_type((await sandbox.aio.run(["true"], text=True)).stdout, str)
    async with sandbox.aio.Session(".", name="one") as session:
        assert_type((await session.run(["true"])).stdout, bytes)
        assert_type(await session.files.read_text("a"), str)
