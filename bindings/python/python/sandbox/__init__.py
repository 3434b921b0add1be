"""A rootless Linux sandbox for AI agents: confined commands and file operations."""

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
from ._run import CompletedProcess, popen, run
from ._types import Entry, EntryType, ExecResult, Record, Request
from ._workspace import Workspace, exec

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
    "ReadOnlyError",
    "Record",
    "Request",
    "SandboxError",
    "TooLargeError",
    "Workspace",
    "binary",
    "exec",
    "popen",
    "run",
]
