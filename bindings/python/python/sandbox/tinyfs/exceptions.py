"""The exceptions of TinyFS. As there, only two are raised; the rest exist to be imported."""


class TinyFSError(Exception):
    """The base of them all."""


class SecurityError(TinyFSError):
    """A rule refused the operation."""


class PathValidationError(SecurityError):
    """The path leaves the workspace."""


class OperationNotAllowedError(SecurityError):
    """Never raised."""


class SandboxError(TinyFSError):
    """Never raised."""


class CommandExecutionError(TinyFSError):
    """Never raised."""


class OperationCancelledError(TinyFSError):
    """The change needed a yes and got none."""
