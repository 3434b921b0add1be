"""One exception for each kind of failure. Where Python has its own, ours is one too."""

from typing import ClassVar


class SandboxError(OSError):
    """A refusal or failure. `kind` is the RPC's name for it."""

    kind: ClassVar[str] = "io"


class OutsideRootError(SandboxError, PermissionError):
    """The path leaves the workspace."""

    kind = "outside_root"


class NotFoundError(SandboxError, FileNotFoundError):
    """No file, or no program, has this name."""

    kind = "not_found"


class AlreadyExistsError(SandboxError, FileExistsError):
    """Something is in the way."""

    kind = "already_exists"


class PermissionDeniedError(SandboxError, PermissionError):
    """The file is hidden or protected, or the system refused."""

    kind = "permission_denied"


class ReadOnlyError(SandboxError, PermissionError):
    """The workspace takes no changes."""

    kind = "read_only"


class PatchFailedError(SandboxError):
    """The patch does not apply, and nothing has changed."""

    kind = "patch_failed"


class CommandNotAllowedError(SandboxError, PermissionError):
    """The program is not on the whitelist."""

    kind = "command_not_allowed"


class CancelledError(SandboxError):
    """The change needed a yes and got none, or the workspace or session is closed."""

    kind = "cancelled"


class TooLargeError(SandboxError):
    """A limit was passed."""

    kind = "too_large"


class InvalidError(SandboxError):
    """The request makes no sense, such as reading a directory."""

    kind = "invalid"


class LaunchError(SandboxError):
    """Nothing was started or opened: a bad policy or option, or a missing kernel feature."""

    kind = "launch"


_BY_KIND = {error.kind: error for error in SandboxError.__subclasses__()}


def failure(kind: str, message: str, errno: int | None = None) -> SandboxError:
    error = _BY_KIND.get(kind, SandboxError)(message)
    error.errno = errno
    return error
