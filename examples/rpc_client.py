"""Changes files from inside a sandbox, through the RPC.

sandbox run -p brokered -- python3 examples/rpc_client.py
"""

import json
import os
import socket
from typing import Any


class RpcError(Exception):
    """A refusal or failure. `kind` is its name, such as `not_found`."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error["message"])
        self.kind: str = error["data"]["kind"]


class Rpc:
    """One connection to the supervisor. Give each thread its own."""

    def __init__(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ["SANDBOX_RPC_SOCKET"])
        self._stream = connection.makefile("rwb")

    def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._stream.write(json.dumps(request).encode() + b"\n")
        self._stream.flush()
        response = json.loads(self._stream.readline())
        if "error" in response:
            raise RpcError(response["error"])
        return response["result"]


if __name__ == "__main__":
    rpc = Rpc()
    rpc.call("fs.write", path="greeting.txt", content="hello\n")
    rpc.call("fs.patch", path="greeting.txt", patch="@@\n-hello\n+hello from Python\n")
    print(rpc.call("fs.read", path="greeting.txt")["content"], end="")
    try:
        rpc.call("fs.read", path="../.ssh/id_ed25519")
    except RpcError as error:
        print("refused:", error.kind)
