"""The command line of TinyFS, with its words and exit statuses. As there, no policy applies."""

import argparse
import datetime
import json
import logging
import sys
from collections.abc import Sequence

from .._native import plain
from .client import TinyFSClient
from .exceptions import OperationCancelledError, SecurityError, TinyFSError

#: The prefix and the exit status of each kind of failure. The first that fits counts.
_FAILURES: list[tuple[type[Exception], str, int]] = [
    (FileNotFoundError, "Error", 1),
    (SecurityError, "Security Error", 2),
    (OperationCancelledError, "Operation Cancelled", 3),
    (TinyFSError, "TinyFS Error", 4),
    (Exception, "Unexpected Error", 5),
]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 1
    try:
        level = logging.DEBUG if args.verbose else logging.INFO
        return int(not args.run(TinyFSClient(args.workspace, args.auto_confirm, level), args))
    except Exception as error:  # noqa: BLE001 - TinyFS gives every failure a status
        prefix, status = next(it[1:] for it in _FAILURES if isinstance(error, it[0]))
        _say(f"{prefix}: {error}")
        return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m sandbox.tinyfs", description="File operations confined to one directory."
    )
    parser.add_argument("-w", "--workspace", default=".", help="the directory; made if missing")
    parser.add_argument("-y", "--auto-confirm", action="store_true", help="do not ask")
    parser.add_argument("-v", "--verbose", action="store_true", help="log more")
    commands = parser.add_subparsers(dest="command")
    verbs = {}
    for name, run, summary, operands in [
        ("read", _read, "print a file", ["path"]),
        ("write", _write, "create or replace a file", ["path"]),
        ("list", _list, "list a directory", []),
        ("mkdir", _mkdir, "make a directory", ["path"]),
        ("delete", _delete, "delete a file", ["path"]),
        ("move", _move, "move a file", ["source", "destination"]),
        ("copy", _copy, "copy a file", ["source", "destination"]),
        ("exists", _exists, "say whether a path exists", ["path"]),
        ("info", _info, "describe a path", ["path"]),
    ]:
        verbs[name] = commands.add_parser(name, help=summary)
        verbs[name].set_defaults(run=run)
        for operand in operands:
            verbs[name].add_argument(operand)
    content = verbs["write"].add_mutually_exclusive_group()
    content.add_argument("text", nargs="?", help="what to write; by default stdin")
    content.add_argument("-c", "--content", help="the same as text")
    verbs["list"].add_argument("path", nargs="?", default=".")
    verbs["list"].add_argument("-j", "--json", action="store_true")
    verbs["exists"].add_argument("-t", "--type", choices=["file", "directory"])
    return parser


def _say(line: str) -> bool:
    print(plain(line))
    return True


def _read(client: TinyFSClient, args: argparse.Namespace) -> bool:
    text = client.read_file(args.path)
    if sys.stdout.isatty():
        text = "\n".join("\t".join(map(plain, line.split("\t"))) for line in text.split("\n"))
    sys.stdout.write(text)
    return True


def _write(client: TinyFSClient, args: argparse.Namespace) -> bool:
    given = args.text if args.content is None else args.content
    client.write_file(args.path, sys.stdin.read() if given is None else given)
    return _say(f"Successfully wrote to {args.path}")


def _list(client: TinyFSClient, args: argparse.Namespace) -> bool:
    entries = client.list_directory(args.path)
    if args.json:
        kinds = {True: "directory", False: "file"}
        rows = [
            {"name": it.name, "path": it.path, "type": kinds[it.is_directory], "size": it.size}
            for it in entries
        ]
        print(json.dumps(rows, indent=2))
        return True
    _say(f"Contents of {args.path}:")
    for it in sorted(entries, key=lambda it: (not it.is_directory, it.name)):
        _say(f"📁 {it.name}/" if it.is_directory else f"📄 {it.name} ({it.size or 0} bytes)")
    return True


def _mkdir(client: TinyFSClient, args: argparse.Namespace) -> bool:
    client.create_directory(args.path)
    return _say(f"Successfully created directory {args.path}")


def _delete(client: TinyFSClient, args: argparse.Namespace) -> bool:
    client.delete_file(args.path)
    return _say(f"Successfully deleted {args.path}")


def _move(client: TinyFSClient, args: argparse.Namespace) -> bool:
    client.move_file(args.source, args.destination)
    return _say(f"Successfully moved {args.source} to {args.destination}")


def _copy(client: TinyFSClient, args: argparse.Namespace) -> bool:
    client.copy_file(args.source, args.destination)
    return _say(f"Successfully copied {args.source} to {args.destination}")


def _exists(client: TinyFSClient, args: argparse.Namespace) -> bool:
    is_file = args.type != "directory" and client.file_exists(args.path)
    found = is_file or (args.type != "file" and client.directory_exists(args.path))
    _say(f"The {args.type or 'path'} {args.path} {'exists' if found else 'does not exist'}.")
    return found


def _info(client: TinyFSClient, args: argparse.Namespace) -> bool:
    info = client.get_file_info(args.path)
    if info is None:
        _say(f"No information available for {args.path}")
        return False
    _say(f"Information for {args.path}:")
    _say(f"  Name: {info.name}")
    _say(f"  Type: {'Directory' if info.is_directory else 'File'}")
    if info.size is not None:
        _say(f"  Size: {info.size} bytes")
    return _say(f"  Modified: {datetime.datetime.fromtimestamp(info.modified_time or 0)}")


if __name__ == "__main__":
    sys.exit(main())
