"""File operations and whitelisted tools, confined to one directory."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from os import fspath
from typing import TYPE_CHECKING, Any

from ._binary import FileOptions, to_overrides
from ._native import Cancel, Files
from ._rpc import Client, parse_time
from ._types import Entry, EntryType, ExecResult, Record, Request, StrPath

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Workspace:
    """A directory under its policy. Threads may share it, and its methods release the GIL.

    Paths are relative to the root, or absolute inside it. A failure is a `SandboxError`.
    """

    _files: Files | Client

    def __init__(
        self,
        root: StrPath | None = None,
        *,
        confirm: Sequence[str] = (),
        ask: Callable[[Request], bool] | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        """Opens `root`, or else the current directory, under the rules of `sandbox fs`.

        `confirm` adds to the operations that need a yes, such as `"delete"` or `"all"`. The yes
        comes from `ask`, or else from the policy's `confirm_command` or the terminal.
        """
        overrides = to_overrides(options)
        directory = None if root is None else fspath(root)
        operations = [confirm] if isinstance(confirm, str) else [*confirm]
        put = None if ask is None else lambda *fields: ask(Request(*fields))
        self._files = Files(directory, overrides, operations, put, warns=True)

    @classmethod
    def connect(cls) -> Self:
        """From inside a sandbox: its workspace, as the supervisor's RPC serves it."""
        workspace = cls.__new__(cls)
        workspace._files = Client()
        return workspace

    @classmethod
    def _of_session(cls, options: Mapping[str, Any]) -> Self:
        workspace = cls.__new__(cls)
        ours = {name: options[name] for name in options.keys() & FileOptions.__optional_keys__}
        root = options.get("workspace")
        # The session's binary has given the policy's warnings.
        workspace._files = Files(root and fspath(root), to_overrides(ours), [], None, warns=False)
        return workspace

    def read(self, path: StrPath, offset: int = 0, length: int | None = None) -> bytes:
        """The bytes of a file, or of a range of it."""
        return self._files.read(fspath(path), offset, length)

    def read_text(self, path: StrPath, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The text of a file, with its line endings as they are."""
        return self._files.read(fspath(path), 0, None).decode(encoding, errors)

    def write(self, path: StrPath, contents: str | bytes) -> None:
        """Creates or replaces a file in one step, making its parents. Text is saved as UTF-8."""
        self._files.write(fspath(path), _to_bytes(contents))

    def append(self, path: StrPath, contents: str | bytes) -> None:
        """Adds to the end of a file, which must exist. Text must suit the file's encoding."""
        if isinstance(contents, str):
            self._files.append_text(fspath(path), contents)
        else:
            self._files.append(fspath(path), _to_bytes(contents))

    def patch(self, patch: str, path: StrPath | None = None) -> builtins.list[str]:
        """Applies a diff to `path`, or to the files it names, and returns those that changed.

        All of them change, or none.
        """
        return self._files.patch(patch, None if path is None else fspath(path))

    def diff(self, old: StrPath, new: StrPath) -> str:
        """The unified diff from one file to another; empty if they are the same."""
        return self._files.diff(fspath(old), fspath(new))

    def list(self, path: StrPath = ".") -> builtins.list[Entry]:
        """The entries of a directory, by name. Hidden ones are left out."""
        return [Entry(*fields) for fields in self._files.entries(fspath(path))]

    def info(self, path: StrPath) -> Entry:
        """Describes what `path` leads to."""
        return Entry(*self._files.info(fspath(path)))

    def exists(self, path: StrPath, type: EntryType | None = None) -> bool:
        """Whether `path` leads to something, of `type` if given. Hidden or outside, it raises."""
        return self._files.exists(fspath(path), type)

    def mkdir(self, path: StrPath) -> None:
        """Makes a directory and its parents. One that exists is fine."""
        self._files.mkdir(fspath(path))

    def copy(self, source: StrPath, destination: StrPath) -> None:
        """Copies a file or a tree. A directory at `destination` receives the copy."""
        self._files.copy(fspath(source), fspath(destination))

    def move(self, source: StrPath, destination: StrPath) -> None:
        """Moves a file, a tree or a link itself. A directory at `destination` receives it."""
        self._files.move(fspath(source), fspath(destination))

    def delete(self, path: StrPath, recursive: bool = False) -> None:
        """Deletes a file, a link itself or an empty directory; with `recursive`, a full one too."""
        self._files.delete(fspath(path), recursive)

    def exec(self, args: Sequence[StrPath], input: str | bytes = "") -> ExecResult:
        """Runs a whitelisted tool in a strict sandbox. It returns whatever the exit code."""
        return self._exec(args, input, Cancel())

    def _exec(self, args: Sequence[StrPath], input: str | bytes, cancel: Cancel) -> ExecResult:
        if isinstance(args, str) or not args:
            raise ValueError(
                "`args` must be a list of a tool and its arguments; no shell splits it"
            )
        command, *rest = (fspath(word) for word in args)
        return ExecResult(**self._files.exec(command, rest, _to_bytes(input), cancel))

    def history(self) -> builtins.list[Record]:
        """The latest operations and refusals, oldest first."""
        return [_to_record(fields) for fields in self._files.history()]

    def close(self) -> None:
        """Ends the tools that are running, and refuses further tools and changes."""
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def exec(
    args: Sequence[StrPath],
    input: str | bytes = "",
    *,
    workspace: StrPath | None = None,
    **options: Unpack[FileOptions],
) -> ExecResult:
    """Runs one whitelisted tool. For several, keep a `Workspace`."""
    return Workspace(workspace, **options).exec(args, input)


def _to_record(fields: dict[str, Any]) -> Record:
    known = {name: fields[name] for name in fields.keys() & Record.__annotations__.keys()}
    known["time"] = parse_time(known["time"])
    return Record(**known)


def _to_bytes(contents: str | bytes) -> bytes:
    if isinstance(contents, str):
        return contents.encode()
    # By way of a view, since `bytes(3)` is three NULs.
    return contents if isinstance(contents, bytes) else bytes(memoryview(contents))
