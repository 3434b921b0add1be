"""Commands in a sandbox, in the manner of `subprocess`."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, AnyStr, Literal, TypeAlias, overload

from ._binary import PolicyOptions, binary, to_flags
from ._errors import LaunchError, NotFoundError, PermissionDeniedError
from ._native import memory_file
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

Args: TypeAlias = StrPath | Sequence[StrPath]
Stream: TypeAlias = int | IO[Any] | None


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


class RunOptions(StartOptions, total=False):
    capture_output: bool
    check: bool


class CompletedProcess(subprocess.CompletedProcess[AnyStr]):
    """A run that has ended. `returncode` is -N after signal N."""

    #: The level that was enforced.
    isolation: Literal["full", "basic"]
    #: All that `--status-file` reports, such as times and peak memory.
    report: dict[str, Any]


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
    timeout = options.get("timeout")
    ours = {name: options.pop(name) for name in ("input", "capture_output") if name in options}
    # A command can imitate any exit status or message of ours, but cannot write to this.
    with open(memory_file(), "rb", buffering=0) as status:
        words, theirs = _prepare(args, options, f"--status-file=/dev/fd/{status.fileno()}")
        ended = subprocess.run(words, check=False, pass_fds=[status.fileno()], **ours, **theirs)
        report = json.loads(status.read() or _unexplained(ended))
    if "error" in report:
        errors = {126: PermissionDeniedError, 127: NotFoundError}
        raise errors.get(report["status"], LaunchError)(report["error"])
    if report["timed_out"]:
        limit = report["wall_seconds"] if timeout is None else timeout
        raise subprocess.TimeoutExpired(args, limit, ended.stdout, ended.stderr)
    code = -report["signal"] if report["signal"] else report["status"]
    result = CompletedProcess(args, code, ended.stdout, ended.stderr)
    result.isolation, result.report = report["isolation"], report
    if check:
        result.check_returncode()
    return result


def popen(
    args: Args,
    *,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[StartOptions],
) -> subprocess.Popen[Any]:
    """Starts a command in a sandbox, for streaming. The process is `sandbox run`."""
    words, theirs = _prepare(args, dict(options))
    return subprocess.Popen(words, text=text, encoding=encoding, **theirs)


def _prepare(args: Args, options: dict[str, Any], *flags: str) -> tuple[list[Any], dict[str, Any]]:
    """The binary's command line, and the options that are `subprocess`'s own."""
    names = ("stdin", "stdout", "stderr", "cwd", "text", "encoding", "errors")
    theirs = {name: options.pop(name) for name in names if name in options}
    command = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    if options.pop("shell", False):
        command = ["/bin/sh", "-c", *command]
    if not command:
        raise ValueError("`args` is empty; it needs a program")
    if env := options.pop("env", None):
        flags += tuple(f"--env={name}" for name in env)
        # So a value neither shows in the process list nor, like LD_PRELOAD, acts on the binary.
        theirs["env"] = os.environ | {f"SANDBOX_VALUE_OF_{name}": env[name] for name in env}
    policy = to_flags(options, PolicyOptions.__optional_keys__)
    # What the user has answered for their own runs does not widen a program's. `--repo` wins.
    return [binary(), "run", "--no-repo", *flags, *policy, "--", *command], theirs


def _unexplained(ended: subprocess.CompletedProcess[Any]) -> str:
    """The report of a binary that wrote none: it refused a flag, or was killed."""
    said = ended.stderr and ended.returncode > 0 and os.fsdecode(ended.stderr).strip()
    error = said or f"the `sandbox` binary ended with status {ended.returncode}"
    return json.dumps({"error": error, "status": 125})
