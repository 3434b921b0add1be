"""The package for asyncio. Cancelling a call ends its command before the cancellation goes on."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from . import _session, _workspace
from ._arguments import Args, CommandOptions, SessionRunOptions, take_input
from ._command import Command, Run
from ._errors import InvalidError
from ._native import Cancel
from ._process import Running, in_thread
from ._questions import Answer
from ._report import CompletedProcess
from ._run import Popen, RunOptions
from ._session import GrantOptions, SessionOptions
from ._types import ExecResult, StrPath

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Process", "Session", "Workspace", "run"]

P = ParamSpec("P")
T = TypeVar("T")

#: How long a cancelled `run` has between SIGTERM and SIGKILL.
_GRACE_SECONDS = 2


@overload
async def run(
    args: Args,
    *,
    input: bytes | None = None,
    text: Literal[False] = False,
    encoding: None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[bytes]: ...
@overload
async def run(
    args: Args,
    *,
    input: str | None = None,
    text: Literal[True] = ...,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[str]: ...
@overload
async def run(
    args: Args,
    *,
    input: str | bytes | None = None,
    text: bool,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> CompletedProcess[Any]: ...
async def run(args: Args, *, check: bool = False, **options: Any) -> CompletedProcess[Any]:
    """Runs a command in a sandbox of its own, as `sandbox.run` does."""
    input = take_input(options)
    process = Popen(args, options)

    def end() -> None:
        process.terminate()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, process.kill)

    try:
        return await _blocking(lambda: process._finish(input, check), end)
    finally:
        # After a second cancellation, which does not wait.
        process.kill()


class Session:
    """`sandbox.Session` for asyncio. It starts with `async with`, or with `await`."""

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        ask: Callable[[str], Answer | Awaitable[Answer]] | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        self._open = functools.partial(_session.Session, workspace, **options)
        self._ask = ask
        self._questions: set[asyncio.Task[Any]] = set()
        self._started: _session.Session | None = None

    @property
    def _sync(self) -> _session.Session:
        if self._started is None:
            raise InvalidError("the session has not started; use `async with`, or `await` it")
        return self._started

    @property
    def name(self) -> str:
        return self._sync.name

    @property
    def isolation(self) -> Literal["full", "basic"]:
        return self._sync.isolation

    @property
    def published(self) -> dict[int, int]:
        """The host's port for each published port of the sandbox."""
        return self._sync.published

    @property
    def files(self) -> Workspace:
        """The file operations, under the policy that the session started with."""
        return Workspace(self._sync.files)

    @overload
    async def run(
        self,
        args: Args,
        *,
        input: bytes | None = None,
        text: Literal[False] = False,
        encoding: None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[bytes]: ...
    @overload
    async def run(
        self,
        args: Args,
        *,
        input: str | None = None,
        text: Literal[True] = ...,
        encoding: str | None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[str]: ...
    @overload
    async def run(
        self,
        args: Args,
        *,
        input: str | bytes | None = None,
        text: bool,
        encoding: str | None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[Any]: ...
    async def run(self, args: Args, **options: Any) -> CompletedProcess[Any]:
        """Runs a command as `sandbox.run` does. What it leaves in the background goes on."""
        with contextlib.closing(Run(self._sync._supervisor, args, options)) as run:
            await _drive(run)
        return run.completed()

    async def popen(self, args: Args, **options: Unpack[CommandOptions]) -> Process:
        """Starts a command, for streaming. It raises as `run` does if the program cannot start."""
        command = Command(self._sync._supervisor, args, dict(options))
        await _drive(command, until_started=True)
        process = Process(command, self._sync)
        try:
            await process._connect()
        except BaseException:
            command.close()
            raise
        return process

    async def allow(self, host: str | Sequence[str] = (), **grants: Unpack[GrantOptions]) -> None:
        """Grants hosts, paths or ports at once, also to the commands under way."""
        await _blocking(lambda: self._sync.allow(host, **grants))

    async def revoke(self, host: str | Sequence[str]) -> None:
        """Takes hosts back, and closes the open connections to them."""
        await _blocking(lambda: self._sync.revoke(host))

    async def close(self) -> None:
        """Ends every process of the sandbox, and waits for that. An open question is cancelled."""
        if self._started:
            try:
                await _blocking(self._started.close)
            finally:
                for task in self._questions - {asyncio.current_task()}:
                    task.cancel()

    async def __aenter__(self) -> Self:
        ask = self._ask and _on_loop(self._ask, self._questions)

        def start() -> None:
            self._started = self._started or self._open(ask=ask)

        try:
            await _blocking(start)
        except asyncio.CancelledError:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


class Process(Running):
    """What `Session.popen` returns, in the manner of `asyncio.subprocess.Process`.

    An exception or a cancellation that leaves its `async with` kills the command.
    """

    stdin: asyncio.StreamWriter | None = None
    stdout: asyncio.StreamReader | None = None
    stderr: asyncio.StreamReader | None = None

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._transports: list[asyncio.BaseTransport] = []
        for number in list(self._command.pipes):
            pipe = self._command.pipes.pop(number)
            reader = asyncio.StreamReader()
            protocol = functools.partial(asyncio.StreamReaderProtocol, reader)
            if number == 0:
                writing, flow = await loop.connect_write_pipe(protocol, pipe)
                self.stdin = asyncio.StreamWriter(writing, flow, reader, loop)
            else:
                reading, _ = await loop.connect_read_pipe(protocol, pipe)
                self._transports.append(reading)
                setattr(self, "stdout" if number == 1 else "stderr", reader)
        self._following = loop.create_task(self._follow())
        _FOLLOWED.add(self._following)
        self._following.add_done_callback(_FOLLOWED.discard)

    async def _follow(self) -> None:
        try:
            # `result` raises it.
            with contextlib.closing(self._command), contextlib.suppress(OSError):
                await _drive(self._command)
        finally:
            self._has_ended.set()

    async def wait(self) -> int:
        """Returns `returncode`. If this is cancelled, the command goes on."""
        await asyncio.shield(self._following)
        assert self.returncode is not None
        return self.returncode

    async def result(self) -> CompletedProcess[Any]:
        """Waits for the end, and returns or raises as `run` does, without the output."""
        await self.wait()
        return self._command.result()

    async def communicate(self, input: bytes = b"") -> tuple[bytes | None, bytes | None]:
        """Sends `input`, reads both streams to their end, and waits."""
        if self.stdin and not self.stdin.is_closing():
            self.stdin.write(input or b"")
            self.stdin.close()
        stdout, stderr = await asyncio.gather(_read(self.stdout), _read(self.stderr))
        await self.wait()
        return stdout, stderr

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            self.kill()
        try:
            for stream in filter(None, [self.stdin, *self._transports]):
                stream.close()
            await self.wait()
        finally:
            self.kill()


#: The loop keeps only weak references to its tasks.
_FOLLOWED: set[asyncio.Task[None]] = set()


def _awaitable(
    method: Callable[Concatenate[_workspace.Workspace, P], T],
) -> Callable[Concatenate[Workspace, P], Coroutine[Any, Any, T]]:
    async def call(self: Workspace, /, *args: P.args, **options: P.kwargs) -> T:
        return await _blocking(lambda: method(self._files, *args, **options))

    functools.update_wrapper(call, method)
    return call


class Workspace:
    """A `sandbox.Workspace` whose methods are awaited. A cancelled change is still finished."""

    def __init__(self, files: _workspace.Workspace) -> None:
        self._files = files

    read = _awaitable(_workspace.Workspace.read)
    read_text = _awaitable(_workspace.Workspace.read_text)
    write = _awaitable(_workspace.Workspace.write)
    append = _awaitable(_workspace.Workspace.append)
    patch = _awaitable(_workspace.Workspace.patch)
    diff = _awaitable(_workspace.Workspace.diff)
    list = _awaitable(_workspace.Workspace.list)
    info = _awaitable(_workspace.Workspace.info)
    exists = _awaitable(_workspace.Workspace.exists)
    mkdir = _awaitable(_workspace.Workspace.mkdir)
    copy = _awaitable(_workspace.Workspace.copy)
    move = _awaitable(_workspace.Workspace.move)
    delete = _awaitable(_workspace.Workspace.delete)
    history = _awaitable(_workspace.Workspace.history)
    close = _awaitable(_workspace.Workspace.close)

    async def exec(self, args: Sequence[StrPath], input: str | bytes = "") -> ExecResult:
        """Runs a whitelisted tool in a strict sandbox. It returns whatever the exit code."""
        cancel = Cancel()
        return await _blocking(lambda: self._files._exec(args, input, cancel), cancel.cancel)


async def _blocking(work: Callable[[], T], end: Callable[[], None] = lambda: None) -> T:
    """Runs `work` on a thread. If cancelled, it calls `end` and still waits for the work."""
    future = asyncio.wrap_future(in_thread(work))
    # Nobody else looks at the failure of work that was cancelled, and asyncio would report that.
    future.add_done_callback(asyncio.Future.exception)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        end()
        await asyncio.wait([future])
        raise
    return future.result()


async def _drive(command: Command, until_started: bool = False) -> None:
    """`Command.drive` on the event loop."""
    try:
        await _step(command, until_started)
    except BaseException as error:
        with contextlib.closing(command):
            command.abandon(error)
            if not isinstance(error, GeneratorExit):
                await _step(command, until_started=False)
        raise


async def _step(command: Command, until_started: bool) -> None:
    loop = asyncio.get_running_loop()
    is_ready = asyncio.Event()
    loop.add_reader(command.events, is_ready.set)
    try:
        while command.is_due(until_started):
            await is_ready.wait()
            is_ready.clear()
            command.step(timeout=0)
    finally:
        loop.remove_reader(command.events)


async def _read(stream: asyncio.StreamReader | None) -> bytes | None:
    return await stream.read() if stream else None


def _on_loop(
    ask: Callable[[str], Answer | Awaitable[Answer]], tasks: set[asyncio.Task[Any]]
) -> Callable[[str], Answer]:
    """`ask` for another thread to call. It runs on this loop, as one of `tasks`."""
    loop = asyncio.get_running_loop()

    async def answer(host: str) -> Answer:
        task = asyncio.current_task()
        assert task
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        given = ask(host)
        return await given if inspect.isawaitable(given) else given

    return lambda host: asyncio.run_coroutine_threadsafe(answer(host), loop).result()
