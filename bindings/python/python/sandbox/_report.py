"""How a command ended: the binary's report, and the result or exception that it stands for."""

import json
import os
import subprocess
import threading
import weakref
from typing import Any, AnyStr, Literal, TypeAlias

from ._arguments import Args
from ._errors import LaunchError, NotFoundError, PermissionDeniedError
from ._native import memory_file

Report: TypeAlias = dict[str, Any]


class CompletedProcess(subprocess.CompletedProcess[AnyStr]):
    """A command that has ended. `returncode` is -N after signal N."""

    #: The level that was enforced.
    isolation: Literal["full", "basic"]
    #: All that the binary reports, such as times.
    report: Report
    #: Whether output past a session's `max_output` was dropped.
    truncated: bool = False


class StatusFile:
    """A command can imitate any exit status or message of ours, but cannot write to this."""

    def __init__(self, words: list[str]) -> None:
        """`words` are the binary's command line, up to its last flag."""
        self.fd = memory_file()
        self.flag = f"--status-file=/dev/fd/{self.fd}"
        self._words = words
        self._text = b""
        self._lock = threading.RLock()
        self._release = weakref.finalize(self, os.close, self.fd)
        self._release.atexit = False

    def close(self) -> None:
        """Keeps the text, and gives the descriptor back."""
        with self._lock:
            if self._release.alive:
                self._text = os.pread(self.fd, os.fstat(self.fd).st_size, 0)
                self._release()

    def report(self, status: int) -> Report:
        """The report of a binary that has ended with `status`."""
        self.close()
        self._text = self._text or json.dumps(self._unexplained(status)).encode()
        return dict(json.loads(self._text))

    def _unexplained(self, status: int) -> Report:
        if status < 0:
            error = f"signal {-status} killed the `sandbox` binary before it could report"
            return {"error": error, "status": 128 - status}
        # A refused flag is named only on stderr, which may not be ours to read. With `--help`
        # last, it is named again and nothing can start.
        again = subprocess.run([*self._words, "--help"], capture_output=True, check=False)
        said = os.fsdecode(again.stderr).strip()
        return {"error": said or f"the `sandbox` binary ended with status {status}", "status": 125}


def to_returncode(report: Report) -> int:
    return int(-report["signal"] if report.get("signal") else report["status"])


def conclude(
    args: Args,
    report: Report,
    timeout: float | None,
    stdout: Any = None,
    stderr: Any = None,
    check: bool = False,
) -> CompletedProcess[Any]:
    if "error" in report:
        errors = {126: PermissionDeniedError, 127: NotFoundError}
        raise errors.get(report["status"], LaunchError)(report["error"])
    if report["timed_out"]:
        limit = report["wall_seconds"] if timeout is None else timeout
        raise subprocess.TimeoutExpired(args, limit, stdout, stderr)
    result = CompletedProcess(args, to_returncode(report), stdout, stderr)
    result.isolation, result.report = report["isolation"], report
    if check:
        result.check_returncode()
    return result
