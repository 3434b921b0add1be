"""One command of a session. It moves in steps, so a thread or an event loop can drive it."""

import codecs
import contextlib
import locale
import math
import os
import select
import signal
from collections.abc import Callable
from functools import partial
from io import FileIO
from typing import Any

from ._arguments import Args, CommandOptions, take_command, take_input
from ._control import os_text
from ._report import CompletedProcess, Report, conclude
from ._streams import CHUNK, Output, Streams
from ._supervisor import Supervisor

_KILLED = {"status": 137, "exit_code": None, "signal": int(signal.SIGKILL), "timed_out": False}


class Command:
    """Call `step` whenever `events` is readable, until there is a `report`; then `close`."""

    def __init__(self, supervisor: Supervisor, args: Args, options: dict[str, Any]) -> None:
        if unknown := options.keys() - CommandOptions.__optional_keys__:
            fix = "the policy's options go to `Session`, and grants to `allow`"
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}; {fix}")
        cwd, timeout = options.get("cwd"), options.get("timeout")
        request = {
            "op": "run",
            "command": [os_text(word) for word in take_command(args, options)],
            "cwd": None if cwd is None else os_text(cwd),
            "env": {name: os_text(value) for name, value in (options.get("env") or {}).items()},
            # As for `subprocess`, a time that has run out is no error.
            "timeout": None if timeout is None or timeout == math.inf else max(timeout, 0.001),
        }
        self.args = args
        self.has_started = False
        self.report: Report | None = None
        self._timeout = timeout
        self._supervisor = supervisor
        #: Why the command's end says nothing about the command.
        self._failure: OSError | None = None
        self._is_killed = False
        self._handlers: dict[int, Callable[[], None]] = {}
        self._outputs: dict[int, Output] = {}
        self._kept: dict[int, tuple[bytes, bool]] = {}
        self._streams = Streams(options.get("stdin"), options.get("stdout"), options.get("stderr"))
        #: Our ends of the streams that were given as `PIPE`. Whoever takes one out must close it.
        self.pipes = self._streams.pipes
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(self._streams.close)
            self.events = unless_started.enter_context(select.epoll())
            self._connection = supervisor.connect(request, self._streams.descriptors)
            unless_started.pop_all()
        self._streams.close_theirs()
        self._watch(self._connection.fileno(), self._receive)
        for number, (pipe, file) in self._streams.relays.items():
            if number == 0:
                self._feed(pipe, b"", file)
            else:
                self._collect(number, Output(pipe, sink=file))

    def step(self, timeout: float | None = None) -> None:
        for fd, _ in self.events.poll(timeout, 4):
            if self.report is None and fd in self._handlers:
                self._handlers[fd]()

    def is_due(self, until_started: bool) -> bool:
        return self.report is None and not (until_started and self.has_started)

    def drive(self, until_started: bool = False) -> None:
        """Waits for the start or the end. An exception, such as Ctrl-C's, ends the command first."""
        try:
            while self.is_due(until_started):
                self.step()
        except BaseException as error:
            with contextlib.closing(self):
                self.abandon(error)
                while self.report is None:
                    self.step()
            raise

    def send_signal(self, number: int) -> None:
        if number == signal.SIGKILL:
            # So that what it started dies too.
            self._is_killed = True
            self._connection.hang_up()
        else:
            self._connection.send({"op": "signal", "number": number})

    def abandon(self, cause: BaseException) -> None:
        """Kills the command and leaves its streams alone. Only the report is still to come."""
        if isinstance(cause, OSError):
            # A relayed file failed, for instance on a full disk.
            self._failure = cause
        self.send_signal(signal.SIGKILL)
        for fd in self._handlers.keys() - {self._connection.fileno()}:
            self._unwatch(fd)
        self._outputs.clear()

    def close(self) -> None:
        if self.report is None:
            self._connection.hang_up()
        self._connection.close()
        self.events.close()
        # They refer to us, and a cycle would keep the output until the next collection.
        self._handlers.clear()
        self._streams.close()

    def result(
        self, stdout: Any = None, stderr: Any = None, check: bool = False
    ) -> CompletedProcess[Any]:
        if self._failure:
            raise self._failure
        assert self.report
        return conclude(self.args, self.report, self._timeout, stdout, stderr, check)

    def _watch(self, fd: int, handler: Callable[[], None], event: int = select.EPOLLIN) -> None:
        self.events.register(fd, event)
        self._handlers[fd] = handler

    def _unwatch(self, fd: int) -> None:
        del self._handlers[fd]
        self.events.unregister(fd)

    def _receive(self) -> None:
        replies = self._connection.receive()
        if replies is None:
            if not self._is_killed:
                self._failure = self._supervisor.gone()
            self._end(_KILLED)
        for reply in replies or ():
            match reply.pop("reply"):
                case "started":
                    self.has_started = True
                case "error":
                    self._end({"error": reply["message"], "status": reply["status"]})
                case "ended":
                    if self._supervisor.is_closed and reply["signal"]:
                        self._failure = self._supervisor.gone()
                    self._end(reply)

    def _end(self, report: Report) -> None:
        self.report = {**report, "isolation": self._supervisor.entry["isolation"]}
        for number, output in self._outputs.items():
            # What the command left in the background may hold the pipe, so its end is not awaited.
            is_held = not output.pipe.closed and output.read_rest()
            self._kept[number] = output.take()
            if is_held:
                self.pipes.pop(number, None)
                self._streams.relays.pop(number, None)
                self._supervisor.drain(output)

    def _collect(self, number: int, output: Output) -> None:
        self._outputs[number] = output
        self._watch(output.pipe.fileno(), partial(self._read, output))

    def _read(self, output: Output) -> None:
        if not output.read():
            self._unwatch(output.pipe.fileno())
            output.close()

    def _feed(self, pipe: FileIO, data: bytes | memoryview, source: FileIO | None = None) -> None:
        """Writes `data` to the command, and then all that `source` has."""
        os.set_blocking(pipe.fileno(), False)
        self._watch(pipe.fileno(), partial(self._write, pipe, data, source), select.EPOLLOUT)

    def _write(self, pipe: FileIO, data: bytes | memoryview, source: FileIO | None) -> None:
        self._unwatch(pipe.fileno())
        try:
            rest = memoryview(data)[pipe.write(data) or 0 :]
        except BrokenPipeError:
            # The command need not read its input.
            rest, source = memoryview(b""), None
        if rest:
            self._feed(pipe, rest, source)
        elif source is None:
            pipe.close()
        else:
            try:
                self._watch(source.fileno(), partial(self._fetch, pipe, source))
            except PermissionError:
                # A regular file cannot be watched, and never keeps us waiting.
                self._fetch(pipe, source)

    def _fetch(self, pipe: FileIO, source: FileIO) -> None:
        if source.fileno() in self._handlers:
            self._unwatch(source.fileno())
        data = source.read(CHUNK)
        self._feed(pipe, data or b"", None if data == b"" else source)


class Run(Command):
    """A command that is given its `input`, and whose output is captured."""

    def __init__(self, supervisor: Supervisor, args: Args, options: dict[str, Any]) -> None:
        input = take_input(options)
        self._check = options.pop("check", False)
        self._codec = take_codec(options)
        room = options.pop("max_output", 64 << 20)
        if isinstance(input, str):
            if not self._codec:
                raise TypeError("`input` is a str; give bytes, or `text=True`")
            input = input.encode(*self._codec)
        data = memoryview(b"" if input is None else input).cast("B")
        super().__init__(supervisor, args, options)
        self._captured = [number for number in self.pipes if number]
        for number in self._captured:
            self._collect(number, Output(self.pipes[number], room=room))
        if 0 in self.pipes:
            self._feed(self.pipes[0], data)

    def completed(self) -> CompletedProcess[Any]:
        output: dict[int, str | bytes] = {}
        for number in self._captured:
            output[number] = self._decode(*self._kept.get(number, (b"", False)))
        result = self.result(output.get(1), output.get(2), self._check)
        result.truncated = any(is_truncated for _, is_truncated in self._kept.values())
        return result

    def _decode(self, data: bytes, is_truncated: bool) -> str | bytes:
        if not self._codec:
            return data
        encoding, errors = self._codec
        # The limit or the timeout may have cut a character in two.
        is_whole = not is_truncated and not (self.report or {}).get("timed_out")
        text = codecs.getincrementaldecoder(encoding)(errors).decode(data, final=is_whole)
        return text.replace("\r\n", "\n").replace("\r", "\n")


def take_codec(options: dict[str, Any]) -> tuple[str, str] | None:
    """The encoding and the way with errors, or `None` for bytes."""
    text, encoding, errors = (options.pop(name, None) for name in ("text", "encoding", "errors"))
    if text or encoding or errors:
        return encoding or locale.getpreferredencoding(False), errors or "strict"
    return None
