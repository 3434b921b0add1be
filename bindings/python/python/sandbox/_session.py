"""One sandbox that stays alive for many commands."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from ._arguments import Args, CommandOptions, SessionRunOptions
from ._binary import GrantedOptions, as_list
from ._command import Command, Run, take_codec
from ._control import os_text
from ._errors import LaunchError
from ._process import Process
from ._questions import Answer, Questions, say
from ._report import CompletedProcess
from ._supervisor import Supervisor
from ._types import StrPath
from ._workspace import Workspace

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class SessionOptions(GrantedOptions, total=False):
    #: For `sandbox ps`, `enter`, `log` and `allow`. By default one is made up.
    name: str | None
    #: Variables to set for every command, on top of those that the policy passes.
    env: Mapping[str, str] | None


class GrantOptions(TypedDict, total=False):
    #: Paths that may be read and executed.
    read: StrPath | Sequence[StrPath]
    #: Paths that may be changed.
    write: StrPath | Sequence[StrPath]
    #: `PORT` or `HOST_PORT:PORT`. The host's port 0 is any free one.
    publish: int | str | Sequence[int | str]
    #: Also writes the grants into the policy.
    save: bool


class Session:
    """Its commands share files, `/tmp`, the loopback and limits. Threads may share it.

    It ends when it is closed or collected, or when this process ends in any way.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        ask: Callable[[str], Answer] | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        """Starts the sandbox. `ask` decides about each host that the policy does not list."""
        policy: dict[str, Any] = {"workspace": workspace, **options}
        name, env = policy.pop("name", None), policy.pop("env", None)
        flags = [] if name is None else [f"--name={name}"]
        if ask:
            flags.append("--ask")
        self._supervisor = Supervisor(policy, env, flags)
        weakref.finalize(self, self._supervisor.close)
        entry = self._supervisor.entry
        self.name: str = entry["name"]
        #: The level that is enforced.
        self.isolation: Literal["full", "basic"] = entry["isolation"]
        #: The host's port for each published port of the sandbox.
        self.published: dict[int, int] = _ports(entry)
        self._files: Workspace | str
        with contextlib.ExitStack() as unless_ready:
            unless_ready.callback(self._supervisor.close)
            try:
                # Now, before a command can change what the policy's paths lead to.
                self._files = Workspace._of_session(policy)
            except LaunchError as error:
                self._files = str(error)
            self._questions = Questions(self._supervisor, ask) if ask else None
            unless_ready.pop_all()

    @property
    def files(self) -> Workspace:
        """The file operations, under the policy that the session started with."""
        if isinstance(self._files, str):
            raise LaunchError(self._files)
        return self._files

    @overload
    def run(
        self,
        args: Args,
        *,
        input: bytes | None = None,
        text: Literal[False] = False,
        encoding: None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[bytes]: ...
    @overload
    def run(
        self,
        args: Args,
        *,
        input: str | None = None,
        text: Literal[True] = ...,
        encoding: str | None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[str]: ...
    @overload
    def run(
        self,
        args: Args,
        *,
        input: str | bytes | None = None,
        text: bool,
        encoding: str | None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[Any]: ...
    def run(self, args: Args, **options: Any) -> CompletedProcess[Any]:
        """Runs a command as `sandbox.run` does. What it leaves in the background goes on."""
        with contextlib.closing(Run(self._supervisor, args, options)) as run:
            run.drive()
        return run.completed()

    def popen(
        self,
        args: Args,
        *,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
        bufsize: int = -1,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command, for streaming. It raises as `run` does if the program cannot start."""
        codec = take_codec({"text": text, "encoding": encoding, "errors": errors})
        command = Command(self._supervisor, args, dict(options))
        command.drive(until_started=True)
        return Process(command, self, bufsize, codec)

    def allow(self, host: str | Sequence[str] = (), **grants: Unpack[GrantOptions]) -> None:
        """Grants hosts, paths or ports at once, also to the commands under way."""
        if unknown := grants.keys() - GrantOptions.__optional_keys__:
            fix = "`allow` takes host, read, write, publish and save"
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}; {fix}")
        request = {
            "op": "allow",
            "hosts": as_list(host),
            "read": _absolute(grants.get("read", ())),
            "write": _absolute(grants.get("write", ())),
            "publish": [str(port) for port in as_list(grants.get("publish", ()))],
            "save": grants.get("save", False),
        }
        granted = self._supervisor.call(request)
        self.published.update(_ports(granted))
        for warning in granted["warnings"]:
            say(warning)

    def revoke(self, host: str | Sequence[str]) -> None:
        """Takes hosts back, and closes the open connections to them."""
        self._supervisor.call({"op": "revoke", "hosts": as_list(host)})

    def close(self) -> None:
        """Ends every process of the sandbox, and waits for that."""
        self._supervisor.close()
        if isinstance(self._files, Workspace):
            self._files.close()
        if self._questions:
            self._questions.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _ports(message: Mapping[str, Any]) -> dict[int, int]:
    return {pair["port"]: pair["host_port"] for pair in message["published"]}


def _absolute(paths: StrPath | Sequence[StrPath]) -> list[str | list[int]]:
    return [os_text(os.path.join(os.getcwd(), os.path.expanduser(it))) for it in as_list(paths)]
