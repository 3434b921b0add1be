"""One connection to a session's control socket: lines of JSON, with one first request."""

import array
import contextlib
import json
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ._types import StrPath

Message: TypeAlias = dict[str, Any]


class Connection:
    """One thread reads. Any may send, hang up or close."""

    def __init__(self, address: str, request: Message, streams: Sequence[int] = ()) -> None:
        self._unread = b""
        # Keeps a sender from using a descriptor that has just been closed and given out again.
        self._lock = threading.RLock()
        line = _to_line(request)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", streams))]
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            # A command may run for longer than `socket.setdefaulttimeout` allows.
            self._socket.settimeout(None)
            self._socket.connect(address)
            # A server that turns us away has said why, so the reply is read regardless.
            with contextlib.suppress(ConnectionError):
                sent = self._socket.sendmsg([line], rights if streams else [], socket.MSG_NOSIGNAL)
                if sent < len(line):
                    self._socket.sendall(line[sent:], socket.MSG_NOSIGNAL)
        except BaseException:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, request: Message) -> None:
        """Does nothing once the connection has ended, which the reader learns."""
        with self._lock, contextlib.suppress(OSError):
            self._socket.sendall(_to_line(request), socket.MSG_NOSIGNAL)

    def receive(self) -> list[Message] | None:
        """The replies that one read completes, or `None` at the end."""
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line.decode()) for line in lines] if data else None

    def __iter__(self) -> Iterator[Message]:
        while (replies := self.receive()) is not None:
            yield from replies

    def hang_up(self) -> None:
        """Replies can still be read. Unlike `close`, it works while a fork holds a copy."""
        with self._lock, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with self._lock:
            self._socket.close()


def os_text(word: StrPath) -> str | list[int]:
    """A name as JSON carries it: a string, or the bytes of one that is not UTF-8."""
    raw = os.fsencode(word)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)


def _to_line(request: Message) -> bytes:
    return f"{json.dumps(request)}\n".encode()
