"""A rootless Linux sandbox for AI agents: confined commands and file operations."""

from typing import TYPE_CHECKING

from ._binary import PolicyOptions, binary
from ._errors import (
    AlreadyExistsError,
    CancelledError,
    CommandNotAllowedError,
    InvalidError,
    LaunchError,
    NotFoundError,
    OutsideRootError,
    PatchFailedError,
    PermissionDeniedError,
    ReadOnlyError,
    SandboxError,
    TooLargeError,
)
from ._native import VERSION
from ._process import Process
from ._report import CompletedProcess
from ._run import Popen, popen, run
from ._session import Session
from ._types import Entry, EntryType, ExecResult, Record, Request
from ._workspace import Workspace, exec

if TYPE_CHECKING:
    from . import aio as aio
else:

    def __getattr__(name: str) -> object:
        # Imported late: asyncio takes longer than several runs.
        if name == "aio":
            return __import__("sandbox.aio", fromlist=["aio"])
        raise AttributeError(f"module 'sandbox' has no attribute {name!r}")


__version__ = VERSION
__all__ = [
    "AlreadyExistsError",
    "CancelledError",
    "CommandNotAllowedError",
    "CompletedProcess",
    "Entry",
    "EntryType",
    "ExecResult",
    "InvalidError",
    "LaunchError",
    "NotFoundError",
    "OutsideRootError",
    "PatchFailedError",
    "PermissionDeniedError",
    "PolicyOptions",
    "Popen",
    "Process",
    "ReadOnlyError",
    "Record",
    "Request",
    "SandboxError",
    "Session",
    "TooLargeError",
    "Workspace",
    "binary",
    "exec",
    "popen",
    "run",
]
