"""A session's command that is under way, in the manner of `subprocess.Popen`."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent import futures
from typing import IO, TYPE_CHECKING, Any, TypeVar

from ._command import Command
from ._report import CompletedProcess, Report, to_returncode

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class Running:
    """What is the same with threads and with asyncio."""

    def __init__(self, command: Command, session: object) -> None:
        if not command.has_started:
            command.close()
            command.result()
        self.args = command.args
        self._command = command
        # A session that nobody refers to is closed.
        self._session = session
        self._has_ended = threading.Event()

    @property
    def report(self) -> Report | None:
        """How the command ended; `None` until then."""
        return self._command.report if self._has_ended.is_set() else None

    @property
    def returncode(self) -> int | None:
        """-N after signal N; `None` until the end."""
        report = self.report
        return None if report is None else to_returncode(report)

    def send_signal(self, number: int) -> None:
        self._command.send_signal(number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Kills the command and all that it started."""
        self.send_signal(signal.SIGKILL)


class Process(Running):
    """What `Session.popen` returns. An exception that leaves its `with` kills the command."""

    def __init__(
        self, command: Command, session: object, bufsize: int, codec: tuple[str, str] | None
    ) -> None:
        super().__init__(command, session)
        encoding, errors = codec or (None, None)
        streams: dict[int, IO[Any]] = {}
        for number in list(command.pipes):
            mode = ("r" if number else "w") + ("" if codec else "b")
            # Text cannot go without a buffer, but it can be passed on at each line.
            buffering = 1 if codec and bufsize == 0 else bufsize
            with command.pipes.pop(number) as pipe:
                streams[number] = open(os.dup(pipe.fileno()), mode, buffering, encoding, errors)  # noqa: SIM115
        self.stdin, self.stdout, self.stderr = streams.get(0), streams.get(1), streams.get(2)
        self._transfers: list[futures.Future[Any]] = []
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        try:
            # `result` raises it.
            with contextlib.closing(self._command), contextlib.suppress(OSError):
                self._command.drive()
        finally:
            self._has_ended.set()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Returns `returncode`. If `timeout` passes first, the command goes on."""
        if not self._has_ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        assert self.returncode is not None
        return self.returncode

    def result(self) -> CompletedProcess[Any]:
        """Waits for the end, and returns or raises as `run` does, without the output."""
        self.wait()
        return self._command.result()

    def communicate(
        self, input: str | bytes | None = None, timeout: float | None = None
    ) -> tuple[Any, Any]:
        """Sends `input`, reads both streams to their end, and waits."""
        if not self._transfers:
            self._transfers = [
                in_thread(lambda: self._send(input)),
                in_thread(lambda: _read(self.stdout)),
                in_thread(lambda: _read(self.stderr)),
                in_thread(self.wait),
            ]
        if futures.wait(self._transfers, timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        _, stdout, stderr, _ = (transfer.result() for transfer in self._transfers)
        return stdout, stderr

    def _send(self, input: str | bytes | None) -> None:
        if self.stdin and not self.stdin.closed:
            # The command need not read its input.
            with contextlib.suppress(BrokenPipeError), self.stdin:
                if input:
                    self.stdin.write(input)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            self.kill()
        try:
            # Otherwise the threads of `communicate` have the streams, and close them.
            if not self._transfers:
                for stream in filter(None, [self.stdout, self.stderr]):
                    stream.close()
                self._send(None)
            self.wait()
        finally:
            self.kill()


def in_thread(work: Callable[[], T]) -> futures.Future[T]:
    """Unlike with a pool, no call waits for another to end, and none holds up the program's end."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return future


def _read(stream: IO[Any] | None) -> Any:
    if stream is None or stream.closed:
        return None
    with stream:
        return stream.read()
