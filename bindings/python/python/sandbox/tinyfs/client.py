"""`TinyFSClient`. It names and records operations; the library confines and performs them."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import OutsideRootError, SandboxError
from .._native import Files, ask_on_terminal, plain
from .._types import EntryFields, StrPath
from .exceptions import OperationCancelledError, PathValidationError
from .models import ActionRecord, ActionType, FileInfo

#: Our name for each operation that `_request_confirmation` is asked about.
_VERBS = {
    "Write File": "write",
    "Create Directory": "mkdir",
    "Delete File": "delete",
    "Move File": "move",
    "Copy File": "copy",
}
_PREVIEW_LENGTH = 100


class TinyFSClient:
    """File operations in one directory, which is made if it is missing.

    A relative string starts at the workspace, but a relative `Path` at the current directory.
    Methods that change something return `True` or raise.
    """

    def __init__(
        self,
        workspace_dir: StrPath,
        auto_confirm: bool = False,
        log_level: int = logging.INFO,
        history_size: int = 100,
    ) -> None:
        self.workspace_dir = Path(workspace_dir).resolve()
        self.auto_confirm = auto_confirm
        self.logger = _logger(log_level)
        self.history_size = history_size
        self.action_history: list[ActionRecord] = []
        self._always: set[str] = set()
        self._asking = threading.Lock()
        self._recording = threading.Lock()
        self.workspace_dir.mkdir(parents=True, exist_ok=True)
        self._files = Files.without_policy(str(self.workspace_dir))
        self.logger.info("Workspace: %s", plain(str(self.workspace_dir)))

    def read_file(self, path: StrPath) -> str:
        """The text of a UTF-8 file, with every line ending as LF."""
        name = self._file(path, ActionType.READ)
        with self._recorded(ActionType.READ, "Read File", name):
            text = self._files.read(name, 0, None).decode()
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def write_file(self, path: StrPath, content: str, confirm: bool = True) -> bool:
        """Creates or replaces a file in one step, making its parents."""
        name = self._name(path, ActionType.WRITE)
        preview = content[:_PREVIEW_LENGTH] + ("..." if len(content) > _PREVIEW_LENGTH else "")
        more = f" ({len(content)} characters)\nPreview: {preview}"
        with self._change("Write File", confirm, [name], more):
            self._refuse_directory(name)
            self._files.write(name, content.encode())
        return True

    def list_directory(self, path: StrPath = ".") -> list[FileInfo]:
        """The entries of a directory, by name."""
        name = self._name(path, ActionType.READ, must_exist=True)
        if not self._files.exists(name, "directory"):
            raise NotADirectoryError(f"Not a directory: {self._show(name)}")
        with self._recorded(ActionType.READ, "List Directory", name):
            return [_file_info(entry) for entry in self._files.entries(name)]

    def create_directory(self, path: StrPath, confirm: bool = True) -> bool:
        """Makes a directory and its parents. One that exists is fine."""
        name = self._name(path, ActionType.WRITE)
        with self._change("Create Directory", confirm, [name]):
            self._files.mkdir(name)
        return True

    def delete_file(self, path: StrPath, confirm: bool = True) -> bool:
        """Deletes a file, or a link itself."""
        name = self._file(path, ActionType.WRITE, keep_link=True)
        with self._change("Delete File", confirm, [name]):
            self._files.delete(name, False)
        return True

    def move_file(self, source: StrPath, destination: StrPath, confirm: bool = True) -> bool:
        """Moves a file, or a link itself. A directory at `destination` receives it."""
        name = self._file(source, ActionType.WRITE, keep_link=True)
        return self._transfer("Move File", self._files.move, name, destination, confirm)

    def copy_file(self, source: StrPath, destination: StrPath, confirm: bool = True) -> bool:
        """Copies a file with its mode and time. A directory at `destination` receives it."""
        name = self._file(source, ActionType.WRITE)
        return self._transfer("Copy File", self._files.copy, name, destination, confirm)

    def file_exists(self, path: StrPath) -> bool:
        """Whether `path` leads to a file inside the workspace."""
        entry = self._find(path)
        return entry is not None and entry[2] == "file"

    def directory_exists(self, path: StrPath) -> bool:
        """Whether `path` leads to a directory inside the workspace."""
        entry = self._find(path)
        return entry is not None and entry[2] == "directory"

    def get_file_info(self, path: StrPath) -> FileInfo | None:
        """What `path` leads to; `None` if that is missing or outside."""
        entry = self._find(path)
        return None if entry is None else _file_info(entry)

    def get_history(self) -> list[ActionRecord]:
        """A copy of the history, oldest first."""
        return list(self.action_history)

    def _request_confirmation(self, operation: str, details: str) -> bool:
        """Asks on the terminal whether to make a change. Override it to ask another way."""
        with self._asking:
            if self.auto_confirm or operation in self._always:
                return True
            # What the question is about is its first line, and all the rest is the preview.
            subject, _, preview = details.partition("\n")
            answer = ask_on_terminal(_VERBS.get(operation, "write"), subject, preview)
            if answer == "always":
                self._always.add(operation)
        if answer == "nobody":
            raise OperationCancelledError(
                f"{operation} needs a yes, and there is no terminal to ask on;"
                " pass auto_confirm=True, or override _request_confirmation"
            )
        return answer != "no"

    def _validate_path(self, path: StrPath, must_exist: bool = True) -> Path:
        """The absolute path, with its links resolved, if that is inside the workspace."""
        target = os.path.realpath(self._absolute(path))
        try:
            exists = self._files.exists(target, None)
        except OutsideRootError:
            raise self._outside(path) from None
        if must_exist and not exists:
            raise FileNotFoundError(f"Path not found: {plain(target)}")
        return Path(target)

    def _absolute(self, path: StrPath) -> Path:
        return self.workspace_dir / path if isinstance(path, str) else Path(path).absolute()

    def _outside(self, path: StrPath) -> PathValidationError:
        given, root = plain(os.fspath(path)), plain(str(self.workspace_dir))
        return PathValidationError(f"Path '{given}' is outside workspace '{root}'")

    def _show(self, name: str) -> str:
        return plain(str(self.workspace_dir / name))

    def _name(self, path: StrPath, action: ActionType, must_exist: bool = False) -> str:
        """The path from the workspace. An attempt to leave it goes into the history."""
        try:
            return str(self._validate_path(path, must_exist).relative_to(self.workspace_dir))
        except PathValidationError:
            with self._recorded(action, "Refused", os.fspath(path)):
                raise

    def _file(self, path: StrPath, action: ActionType, keep_link: bool = False) -> str:
        """As `_name`, for what must exist and be no directory."""
        name = self._name(path, action, must_exist=True)
        self._refuse_directory(name)
        if keep_link and (link := self._absolute(path)).is_symlink():
            return str(Path(self._name(link.parent, action), link.name))
        return name

    def _refuse_directory(self, name: str) -> None:
        if self._files.exists(name, "directory"):
            raise IsADirectoryError(f"Is a directory: {self._show(name)}")

    def _find(self, path: StrPath) -> EntryFields | None:
        try:
            return self._files.info(str(self._validate_path(path)))
        except (PathValidationError, FileNotFoundError, SandboxError):
            return None

    def _transfer(
        self, operation: str, act: Callable[[str, str], None], name: str, to: StrPath, confirm: bool
    ) -> bool:
        destination = self._name(to, ActionType.WRITE)
        with self._change(operation, confirm, [name, destination]):
            act(name, destination)
        return True

    @contextlib.contextmanager
    def _change(
        self, operation: str, confirm: bool, names: list[str], more: str = ""
    ) -> Iterator[None]:
        """Runs its body once the change has the yes that it needs, and records it."""
        subject = " -> ".join(names)
        with self._recorded(ActionType.WRITE, operation, subject) as record:
            if confirm and not self.auto_confirm:
                details = f"{operation}: {plain(subject)}{more}"
                record.user_approved = bool(self._request_confirmation(operation, details))
                if not record.user_approved:
                    raise OperationCancelledError("Operation cancelled by user")
            yield

    @contextlib.contextmanager
    def _recorded(self, action: ActionType, operation: str, subject: str) -> Iterator[ActionRecord]:
        record = ActionRecord.create(action, subject, success=False)
        try:
            try:
                yield record
            except OutsideRootError:
                # A link has appeared on the way since the path was named.
                raise self._outside(subject) from None
        except BaseException as error:
            record.error_message = str(error)
            self.logger.error("%s: %s: %s", operation, plain(subject), plain(str(error)))
            raise
        else:
            record.success = True
            self.logger.info("%s: %s", operation, plain(subject))
        finally:
            with self._recording:
                self.action_history.append(record)
                del self.action_history[: max(0, len(self.action_history) - self.history_size)]


def _logger(level: int) -> logging.Logger:
    logger = logging.getLogger("tinyfs")
    logger.setLevel(level)
    if not logger.handlers:
        fields = ("asctime", "name", "levelname", "message")
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(" - ".join(f"%({field})s" for field in fields)))
        logger.addHandler(handler)
    return logger


def _file_info(entry: EntryFields) -> FileInfo:
    name, path, kind, size, modified = entry
    return FileInfo(name, path, kind == "directory", size, modified)
