"""The RPC from inside a sandbox, with the methods of `_native.Files`."""

import base64
import contextlib
import json
import os
import socket
from datetime import datetime
from typing import Any

from ._errors import CancelledError, InvalidError, SandboxError, failure
from ._types import EntryFields


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


class Client:
    """Each call has a connection to itself, so threads do not wait for each other, and a call
    that is interrupted leaves no answer behind for the next one."""

    def __init__(self) -> None:
        self._address = os.environ.get("SANDBOX_RPC_SOCKET", "")
        if not self._address:
            cause = "this is not a sandbox, or its policy turns the RPC off"
            raise InvalidError(f"SANDBOX_RPC_SOCKET is not set: {cause}")
        self._is_closed = False
        # By process, since a fork must not share its parent's.
        self._idle = {os.getpid(): [self._dial()]}

    def _dial(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        # A question may stay open for longer than `socket.setdefaulttimeout` allows.
        connection.settimeout(None)
        try:
            connection.connect(self._address)
        except OSError as error:
            connection.close()
            raise SandboxError(f"cannot reach the RPC at {self._address}: {error}") from error
        return connection

    def call(self, method: str, **params: object) -> Any:
        if self._is_closed:
            raise CancelledError("cancelled: the workspace is closed")
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._dial()
        with contextlib.ExitStack() as unless_kept:
            unless_kept.enter_context(connection)
            response = _exchange(connection, f"{request}\n".encode())
            # No id means that the request was refused unread, and perhaps the connection too.
            if response["id"] is not None and not self._is_closed:
                unless_kept.pop_all()
                idle.append(connection)
        if error := response.get("error"):
            raise failure(error["data"]["kind"], error["message"])
        return response["result"]

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        result = self.call("fs.read", path=path, offset=offset, length=length)
        content: str = result["content"]
        return base64.b64decode(content) if result["encoding"] == "base64" else content.encode()

    def write(self, path: str, contents: bytes) -> None:
        self.call("fs.write", path=path, **_spell(contents))

    def append(self, path: str, contents: bytes) -> None:
        self.call("fs.append", path=path, **_spell(contents))

    def append_text(self, path: str, text: str) -> None:
        self.call("fs.append", path=path, content=text)

    def patch(self, patch: str, path: str | None) -> list[str]:
        return list(self.call("fs.patch", patch=patch, path=path)["files"])

    def diff(self, old: str, new: str) -> str:
        return str(self.call("fs.diff", old=old, new=new)["diff"])

    def entries(self, path: str) -> list[EntryFields]:
        return [_fields(entry) for entry in self.call("fs.list", path=path)["entries"]]

    def info(self, path: str) -> EntryFields:
        return _fields(self.call("fs.info", path=path))

    def exists(self, path: str, kind: str | None) -> bool:
        return bool(self.call("fs.exists", path=path, type=kind)["exists"])

    def mkdir(self, path: str) -> None:
        self.call("fs.mkdir", path=path)

    def copy(self, source: str, destination: str) -> None:
        self.call("fs.copy", source=source, destination=destination)

    def move(self, source: str, destination: str) -> None:
        self.call("fs.move", source=source, destination=destination)

    def delete(self, path: str, recursive: bool) -> None:
        self.call("fs.delete", path=path, recursive=recursive)

    def exec(self, command: str, args: list[str], stdin: bytes, cancel: object) -> dict[str, Any]:
        # The RPC cannot end a tool early, so `cancel` has no effect.
        given = {"stdin": base64.b64encode(stdin).decode(), "encoding": "base64"}
        return dict(self.call("exec.run", command=command, args=args, **given))

    def history(self) -> list[dict[str, Any]]:
        return list(self.call("fs.history")["records"])

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._idle.get(os.getpid(), ())):
            connection.close()


def _exchange(connection: socket.socket, request: bytes) -> Any:
    # A server that turns us away has said why, so the response is read regardless.
    with contextlib.suppress(ConnectionError):
        connection.sendall(request, socket.MSG_NOSIGNAL)
    with contextlib.suppress(ConnectionError), connection.makefile("rb") as responses:
        if (line := responses.readline()).endswith(b"\n"):
            return json.loads(line)
    raise SandboxError("the RPC closed the connection")


def _spell(contents: bytes) -> dict[str, str]:
    return {"content": base64.b64encode(contents).decode(), "encoding": "base64"}


def _fields(entry: dict[str, Any]) -> EntryFields:
    modified = parse_time(entry["modified"]).timestamp()
    return entry["name"], entry["path"], entry["type"], entry["size"], modified
