"""The interface of TinyFS (`ghostforge.tinyfs`), over our confined file operations."""

from .client import TinyFSClient
from .exceptions import (
    CommandExecutionError,
    OperationCancelledError,
    OperationNotAllowedError,
    PathValidationError,
    SandboxError,
    SecurityError,
    TinyFSError,
)
from .models import ActionRecord, ActionType, CommandResult, FileInfo, OperationSecurity

#: The version of TinyFS whose interface this is.
__version__ = "0.1.0"
__all__ = [
    "ActionRecord",
    "ActionType",
    "CommandExecutionError",
    "CommandResult",
    "FileInfo",
    "OperationCancelledError",
    "OperationNotAllowedError",
    "OperationSecurity",
    "PathValidationError",
    "SandboxError",
    "SecurityError",
    "TinyFSClient",
    "TinyFSError",
]
