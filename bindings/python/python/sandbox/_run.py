"""Commands in a sandbox, in the manner of `subprocess`."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from ._arguments import Args, Stream, take_command, take_input
from ._binary import PolicyOptions, command_line
from ._report import CompletedProcess, Report, StatusFile, conclude
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack


class StartOptions(PolicyOptions, total=False):
    """What `run` and `popen` share."""

    stdin: Stream
    stdout: Stream
    stderr: Stream
    #: Where the command starts, and where relative paths in these options do.
    cwd: StrPath | None
    #: Variables to set, on top of those that the policy passes.
    env: Mapping[str, str] | None
    #: Runs a string with the sandbox's `/bin/sh`.
    shell: bool
    errors: str | None
    bufsize: int


class RunOptions(StartOptions, total=False):
    capture_output: bool
    check: bool


class Popen(subprocess.Popen):  # type: ignore[type-arg]
    """A `sandbox run` process, which also tells how its command ended."""

    def __init__(self, args: Args, options: dict[str, Any]) -> None:
        names = ("stdin", "stdout", "stderr", "cwd", "text", "encoding", "errors", "bufsize")
        theirs = {name: options.pop(name) for name in names if name in options}
        command = take_command(args, options)
        variables = options.pop("env", None)
        words, env = command_line("run", options, variables)
        self._given = args
        self._timeout = options.get("timeout")
        self._status = StatusFile(words)
        words = [*words, self._status.flag, "--", *command]
        try:
            super().__init__(words, env=env, pass_fds=[self._status.fd], **theirs)
        except BaseException:
            self._status.close()
            raise

    @property
    def report(self) -> Report | None:
        """All that `--status-file` reports, with `error` if nothing ran. `None` until the end."""
        status = self.poll()
        return None if status is None else self._status.report(status)

    def result(self) -> CompletedProcess[Any]:
        """Waits for the end, and returns or raises as `run` does, without the output."""
        return conclude(self._given, self._status.report(self.wait()), self._timeout)

    def wait(self, timeout: float | None = None) -> int:
        status: int = super().wait(timeout)
        # A program may keep many of these, so one that has ended keeps no descriptor.
        self._status.close()
        return status

    def poll(self) -> int | None:
        status: int | None = super().poll()
        if status is not None:
            self._status.close()
        return status

    def _finish(self, input: str | bytes | None, check: bool) -> CompletedProcess[Any]:
        with self:
            try:
                stdout, stderr = self.communicate(input)
            except BaseException:
                self.kill()
                self.wait()
                raise
        report = self._status.report(self.wait())
        return conclude(self._given, report, self._timeout, stdout, stderr, check)


@overload
def run(
    args: Args,
    *,
    input: bytes | None = None,
    text: Literal[False] = False,
    encoding: None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[bytes]: ...
@overload
def run(
    args: Args,
    *,
    input: str | None = None,
    text: Literal[True] = ...,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[str]: ...
@overload
def run(
    args: Args,
    *,
    input: str | bytes | None = None,
    text: bool,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[Any]: ...
def run(args: Args, *, check: bool = False, **options: Any) -> CompletedProcess[Any]:
    """Runs a command in a sandbox, as `subprocess.run` would outside one.

    Raises `LaunchError` if the sandbox refused to start, `FileNotFoundError` or `PermissionError`
    if the program could not, and `subprocess.TimeoutExpired` after `timeout` or the policy's.
    """
    input = take_input(options)
    return Popen(args, options)._finish(input, check)


def popen(
    args: Args,
    *,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[StartOptions],
) -> Popen:
    """Starts a command in a sandbox, for streaming. The process is `sandbox run`."""
    return Popen(args, {"text": text, "encoding": encoding, **options})
