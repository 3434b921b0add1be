"""The records of TinyFS."""

from __future__ import annotations

import stat
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class ActionType(Enum):
    READ = "read"
    WRITE = "write"
    EXECUTE = "execute"
    GIT = "git"
    ENV = "env"


class OperationSecurity(Enum):
    READ_ONLY = 1
    WRITE = 2
    EXECUTE = 3


@dataclass
class FileInfo:
    """A file or directory. `path` starts at the workspace, and the time at the epoch."""

    name: str
    path: str
    is_directory: bool
    size: int | None = None
    modified_time: float | None = None

    @classmethod
    def from_path(cls, path_obj: Path, relative_to: Path | None = None) -> FileInfo:
        """Describes any path. It belongs to no workspace, so nothing confines it."""
        found = path_obj.stat()
        is_directory = stat.S_ISDIR(found.st_mode)
        path = path_obj.relative_to(relative_to) if relative_to else path_obj
        size = None if is_directory else found.st_size
        return cls(path_obj.name, str(path), is_directory, size, found.st_mtime)


@dataclass
class ActionRecord:
    """One item of a client's history."""

    action_type: ActionType
    timestamp: float
    path: str | None = None
    command: str | None = None
    success: bool = True
    error_message: str | None = None
    user_approved: bool = False

    @classmethod
    def create(
        cls,
        action_type: ActionType,
        path: str | None = None,
        command: str | None = None,
        success: bool = True,
        error_message: str | None = None,
        user_approved: bool = False,
    ) -> ActionRecord:
        """A record of this moment."""
        return cls(action_type, time.time(), path, command, success, error_message, user_approved)


@dataclass
class CommandResult:
    """Never returned."""

    stdout: str
    stderr: str
    return_code: int
    success: bool
    duration: float
