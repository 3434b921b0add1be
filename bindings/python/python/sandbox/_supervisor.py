"""A session's `sandbox start` process, from its start to its end."""

import contextlib
import json
import os
import select
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from subprocess import DEVNULL, PIPE
from typing import Any

from ._binary import command_line
from ._control import Connection, Message
from ._errors import CancelledError, InvalidError, LaunchError, SandboxError
from ._report import StatusFile
from ._streams import Output


class Supervisor:
    def __init__(
        self, options: Mapping[str, Any], env: Mapping[str, str] | None, flags: list[str]
    ) -> None:
        words, environment = command_line("start", options, env)
        words += flags
        self.is_closed = False
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._drains: set[threading.Thread] = set()
        with contextlib.closing(StatusFile(words)) as status:
            # It has our stderr, so its last notices arrive even after we are killed. In a session
            # of its own, Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                [*words, status.flag],
                env=environment,
                stdin=DEVNULL,
                stdout=PIPE,
                pass_fds=[status.fd],
                start_new_session=True,
            )
            assert self._process.stdout
            try:
                with self._process.stdout as stdout:
                    line = stdout.readline()
                if not line:
                    report = status.report(self._process.wait())
                    raise LaunchError(report.get("error", "the session was stopped as it started"))
            except BaseException:
                self._process.terminate()
                self._process.wait()
                raise
        self.entry: Message = json.loads(line)
        # Only `close` reaps the process, so until then no other can have this number.
        self._address = f"/proc/{self.entry['pid']}/fd/{self.entry['control']}"
        self._closing, self._close_signal = os.pipe()

    def connect(self, request: Message, streams: Sequence[int] = ()) -> Connection:
        if self.is_closed:
            raise self.gone()
        try:
            return Connection(self._address, request, streams)
        except (FileNotFoundError, PermissionError, ProcessLookupError, ConnectionError) as error:
            raise self.gone() from error

    def call(self, request: Message) -> Message:
        with contextlib.closing(self.connect(request)) as connection:
            return self.first_reply(iter(connection))

    def first_reply(self, replies: Iterator[Message]) -> Message:
        reply = next(replies, None)
        if reply is None:
            raise self.gone()
        if reply["reply"] == "error":
            raise InvalidError(reply["message"])
        return reply

    def gone(self) -> SandboxError:
        if self.is_closed:
            return CancelledError("the session is closed")
        name = self.entry["name"]
        return SandboxError(f"the session {name} was stopped or killed; start a new one")

    def drain(self, output: Output) -> None:
        """Goes on reading a pipe that a background process holds, to spare that a SIGPIPE."""
        with self._lock:
            if self.is_closed:
                output.close()
                return
            thread = threading.Thread(target=self._drain, args=[output], daemon=True)
            self._drains = {thread, *filter(threading.Thread.is_alive, self._drains)}
            thread.start()

    def _drain(self, output: Output) -> None:
        events = select.poll()
        events.register(output.pipe, select.POLLIN)
        events.register(self._closing, select.POLLIN)
        with contextlib.closing(output), contextlib.suppress(OSError):
            while self._closing not in dict(events.poll()) and output.read():
                pass

    def close(self) -> None:
        # The sandbox belongs to the process that started it, and not to a fork.
        if os.getpid() != self._owner:
            return
        with self._lock:
            is_first, self.is_closed = not self.is_closed, True
        if not is_first:
            self._process.wait()
            return
        try:
            self._process.terminate()
            self._process.wait()
        finally:
            os.write(self._close_signal, b"x")
            for thread in self._drains - {threading.current_thread()}:
                thread.join()
            os.close(self._closing)
            os.close(self._close_signal)
