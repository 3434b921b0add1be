"""The arguments that are `subprocess`'s, for a run of its own and for a session's command."""

import os
from collections.abc import Mapping, Sequence
from subprocess import PIPE
from typing import IO, Any, TypeAlias, TypedDict

from ._types import StrPath

Args: TypeAlias = StrPath | Sequence[StrPath]
Stream: TypeAlias = int | IO[Any] | None


class CommandOptions(TypedDict, total=False):
    """What a session's `run` and `popen` share."""

    #: Empty unless given.
    stdin: Stream
    stdout: Stream
    stderr: Stream
    #: A path in the sandbox. A relative one starts where commands do.
    cwd: StrPath | None
    #: Variables to set, on top of the session's.
    env: Mapping[str, str] | None
    #: Runs a string with the sandbox's `/bin/sh`.
    shell: bool
    #: Seconds, after which the command ends with all that it started.
    timeout: float | None


class SessionRunOptions(CommandOptions, total=False):
    errors: str | None
    capture_output: bool
    check: bool
    #: The most bytes captured of each stream. The default is 64 MiB.
    max_output: int


def take_command(args: Args, options: dict[str, Any]) -> list[str]:
    """The command's words. Removes `shell` from `options`."""
    command = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    if options.pop("shell", False):
        command = ["/bin/sh", "-c", *command]
    if not command:
        raise ValueError("`args` is empty; it needs a program")
    return [os.fsdecode(word) for word in command]


def take_input(options: dict[str, Any]) -> str | bytes | None:
    """Turns `input` and `capture_output` into the streams that they need, and returns the input."""
    input: str | bytes | None = options.pop("input", None)
    if input is not None:
        if options.get("stdin") is not None:
            raise ValueError("give `stdin` or `input`, not both")
        options["stdin"] = PIPE
    if options.pop("capture_output", False):
        if options.get("stdout") is not None or options.get("stderr") is not None:
            raise ValueError("give `capture_output`, or `stdout` and `stderr`, not both")
        options["stdout"] = options["stderr"] = PIPE
    return input
