"""What the operations take and give."""

import os
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
#: A link that can be followed counts as its target.
EntryType: TypeAlias = Literal["file", "directory", "symlink", "other"]
EntryFields: TypeAlias = tuple[str, str, EntryType, int | None, float]


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or directory. `path` starts at the workspace's root."""

    name: str
    path: str
    type: EntryType
    #: In bytes; `None` except for files.
    size: int | None
    #: Seconds since the epoch, as `st_mtime`.
    modified: float


@dataclass(frozen=True, slots=True)
class Record:
    """An operation or a refusal, as the audit log has it."""

    time: datetime
    action: str
    success: bool
    error: str | None
    #: `None` unless the change needed a yes.
    approved: bool | None
    path: str | None = None
    destination: str | None = None
    command: str | None = None
    exit_code: int | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """A change that has passed every rule and waits for a yes."""

    operation: str
    #: With links resolved. A copy or move has its source and then its destination.
    paths: list[str]
    #: This and `diff` have their control characters escaped.
    summary: str
    diff: str


@dataclass(frozen=True, slots=True)
class ExecResult:
    """How a whitelisted tool ended."""

    exit_code: int
    stdout: str
    stderr: str
    #: Whether output past the policy's `limits.output` was dropped.
    truncated: bool
    timed_out: bool
