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
