"""Finding the binary, and spelling its flags. It holds every rule, and checks every value."""

import functools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import LaunchError
from ._types import StrPath

#: A name, a file, or a dict shaped like the TOML.
Policy: TypeAlias = StrPath | Mapping[str, Any]


class FileOptions(TypedDict, total=False):
    """The policy flags that bear on file operations and whitelisted tools."""

    #: Instead of the workspace's `sandbox.toml`.
    policy: Policy | Sequence[Policy] | None
    #: Makes the whole work tree of the git repository around the workspace the workspace.
    repo: bool
    read_only: bool
    #: gitignore patterns for what is read but never changed.
    protect: Sequence[str]
    #: gitignore patterns for what is neither read nor changed.
    hide: Sequence[str]
    #: gitignore patterns for what is read with its secret values replaced.
    mask: Sequence[str]
    #: gitignore patterns for what a command changes only its own version of.
    hold: Sequence[str]
    isolation: Literal["auto", "full", "basic"] | None
    audit_log: StrPath | None
    #: Seconds, after which a command ends with all that it started.
    timeout: float | None


class GrantedOptions(FileOptions, total=False):
    """Those, and the flags that bear only on commands."""

    #: Paths that may be read and executed.
    read: Sequence[StrPath]
    #: Paths that may be changed.
    write: Sequence[StrPath]
    #: `HOST` or `HOST:PORT`.
    allow_host: Sequence[str]
    #: The command's ports, offered on the host's loopback: `PORT` or `HOST_PORT:PORT`.
    publish: Sequence[int | str]


class PolicyOptions(GrantedOptions, total=False):
    """The policy flags of `sandbox run`. Lists add to the policy."""

    #: The default is the directory that the command starts in.
    workspace: StrPath | None


def binary() -> str:
    """The path of the `sandbox` binary: `$SANDBOX_BIN`, or else the one from this wheel."""
    return os.path.abspath(os.environ.get("SANDBOX_BIN") or _installed())


@functools.cache
def _installed() -> str:
    # Imported late: it takes longer than several runs.
    from importlib import metadata

    site = os.path.dirname(os.path.dirname(__file__))
    for wheel in metadata.distributions(name="sandbox", path=[site]):
        for file in wheel.files or ():
            if file.name == "sandbox" and os.path.isfile(path := str(file.locate())):
                return path
    raise LaunchError("the wheel's `sandbox` binary is missing; reinstall it, or set SANDBOX_BIN")


def command_line(
    subcommand: str, options: Mapping[str, object], env: Mapping[str, str] | None
) -> tuple[list[str], dict[str, str] | None]:
    """The words and the environment that start the binary, as a process that ends with ours."""
    # What the user has answered for their own runs does not widen a program's. `--repo` wins.
    words = [binary(), subcommand, "--no-repo", f"--owner={os.getpid()}"]
    # So a value neither shows in the process list nor, like LD_PRELOAD, acts on the binary.
    variables = {}
    for name, text in (env or {}).items():
        words.append(f"--env={name}")
        variables[f"SANDBOX_VALUE_OF_{name}"] = text
    for name, values in _listed(options, PolicyOptions.__optional_keys__).items():
        flag = f"--{name.replace('_', '-')}"
        for index, value in enumerate(values):
            if name == "policy" and isinstance(value, str) and value.startswith("json:{"):
                variables[f"SANDBOX_POLICY_{index}"] = value.removeprefix("json:")
                value = f"json:SANDBOX_POLICY_{index}"
            words.append(flag if value is True else f"{flag}={value}")
    return words, os.environ | variables if variables else None


def to_overrides(options: Mapping[str, object]) -> dict[str, object]:
    """Every one of `FileOptions`, as the native module takes it."""
    listed = _listed(options, FileOptions.__optional_keys__)
    overrides: dict[str, object] = {name: bool(listed.get(name)) for name in ("repo", "read_only")}
    for name in ("policy", "protect", "hide", "mask", "hold"):
        overrides[name] = listed.get(name, [])
    for name in ("isolation", "audit_log", "timeout"):
        overrides[name] = listed[name][-1] if listed.get(name) else None
    return overrides


def _listed(options: Mapping[str, object], known: Iterable[str]) -> dict[str, list[str | bool]]:
    """Each option as a list of its values, without `None` and `False`."""
    if unknown := options.keys() - known:
        names = ", ".join(sorted(known))
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; the policy takes {names}")
    listed: dict[str, list[str | bool]] = {}
    for name, given in options.items():
        if name == "timeout" and isinstance(given, int | float):
            # As for `subprocess`, a time that has run out is no error.
            given = str(max(given, 0.001))
        values = listed[name] = []
        for value in as_list(given):
            if value is True:
                values.append(value)
            elif name == "policy" and isinstance(value, Mapping):
                values.append(f"json:{json.dumps(value, default=_to_json)}")
            elif value is not None and value is not False:
                values.append(str(value) if isinstance(value, int) else os.fsdecode(value))
    return listed


def as_list(given: Any) -> list[Any]:
    """The values of an option that takes one or many."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | os.PathLike | Mapping):
        return list(given)
    return [given]


def _to_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a policy holds what TOML can, and paths; not {type(value).__name__}")
