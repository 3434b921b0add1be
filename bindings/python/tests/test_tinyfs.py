import json
import logging
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sandbox.tinyfs import SecurityError, TinyFSClient
from sandbox.tinyfs.exceptions import OperationCancelledError, PathValidationError
from sandbox.tinyfs.models import ActionType, FileInfo


@pytest.fixture
def client(root):
    (root / "dir").mkdir()
    (root / "a").write_bytes(b"one\r\n")
    return TinyFSClient(root, auto_confirm=True)


def summary(client):
    return [(it.action_type.value, it.path, it.success) for it in client.get_history()]


def test_each_operation_works_and_is_recorded(client, root):
    assert client.read_file(root / "a") == "one\n"
    assert client.write_file("new/.env", "é") is True
    assert client.create_directory("dir/sub") is True
    assert client.copy_file("new/.env", "dir") is True
    assert client.move_file("a", "dir/sub/b") is True
    assert client.delete_file("new/.env") is True
    listed = client.list_directory("dir")
    for entry, name in zip(listed, [".env", "sub"], strict=True):
        wanted = FileInfo.from_path(root / "dir" / name, relative_to=root)
        wanted.modified_time = pytest.approx(wanted.modified_time, abs=1e-3)
        assert entry == wanted == client.get_file_info(f"dir/{name}")
    assert [client.file_exists(it) for it in ("dir/sub/b", "dir", "a")] == [True, False, False]
    assert [client.directory_exists(it) for it in ("dir", "dir/.env")] == [True, False]
    assert client.get_file_info("gone") is None
    changed = ["new/.env", "dir/sub", "new/.env -> dir", "a -> dir/sub/b", "new/.env"]
    changes = [("write", path, True) for path in changed]
    assert summary(client) == [("read", "a", True), *changes, ("read", "dir", True)]
    assert not any(record.user_approved for record in client.get_history())


def test_failures_are_pythons_own(client, root):
    for method in (client.read_file, client.delete_file, client.list_directory):
        with pytest.raises(FileNotFoundError, match=f"Path not found: {root}/gone"):
            method("gone")
    for method in (client.read_file, client.delete_file):
        pytest.raises(IsADirectoryError, method, "dir")
    for method in (client.move_file, client.copy_file):
        pytest.raises(IsADirectoryError, method, "dir", "b")
    pytest.raises(NotADirectoryError, client.list_directory, "a")
    assert summary(client) == []
    (root / "binary").write_bytes(b"\xff")
    pytest.raises(UnicodeDecodeError, client.read_file, "binary")
    pytest.raises(FileExistsError, client.create_directory, "a")
    pytest.raises(IsADirectoryError, client.write_file, "dir", "")
    assert [success for *_, success in summary(client)] == [False] * 3


def test_nothing_leaves_the_workspace(client, root, decoy):
    sibling = Path(f"{root}2")
    (root / "link").symlink_to(decoy)
    for path in ("../decoy", str(decoy), decoy, "link", sibling / "new/file"):
        message = re.escape(f"Path '{path}' is outside workspace '{root}'")
        pytest.raises(PathValidationError, client.read_file, path).match(message)
        pytest.raises(SecurityError, client.write_file, path, "x")
        pytest.raises(SecurityError, client.move_file, "a", path)
        assert (client.file_exists(path), client.get_file_info(path)) == (False, None)
    assert decoy.read_text() == "secret" and not sibling.exists()
    assert summary(client)[0] == ("read", "../decoy", False)


def test_a_link_that_appears_during_the_question_leads_nowhere(client, root, decoy):
    client.auto_confirm = False
    client._request_confirmation = lambda *_: (root / "late").symlink_to(decoy) or True
    pytest.raises(PathValidationError, client.write_file, "late", "x")
    assert decoy.read_text() == "secret"


def test_a_link_is_moved_and_deleted_itself(client, root):
    (root / "link").symlink_to("a")
    (root / "dangling").symlink_to("gone")
    client.move_file("link", "moved")
    client.delete_file("moved")
    assert [entry.name for entry in client.list_directory()] == ["a", "dangling", "dir"]


def test_a_relative_path_object_starts_at_the_current_directory(root):
    client = TinyFSClient("made/deep", auto_confirm=True)
    client.write_file(Path("made/deep/a"), "one")
    assert (client.workspace_dir, client.read_file("a")) == (root / "made/deep", "one")


def test_the_history_is_bounded_and_the_log_is_plain(root, caplog):
    client = TinyFSClient(root, True, logging.INFO, 2)
    for name in ("a", "b", "c\n\x1b"):
        client.write_file(name, "")
    assert [record.path for record in client.action_history] == ["b", "c\n\x1b"]
    assert client.action_history[0].action_type is ActionType.WRITE
    assert caplog.records[-1].name == "tinyfs"
    assert caplog.messages[-1].startswith("Write File: c") and caplog.messages[-1].isprintable()


def test_the_hook_decides(root):
    class Picky(TinyFSClient):
        def _request_confirmation(self, operation, details):
            asked.append((operation, details))
            return "yes" in details

    asked, client = [], Picky(root)
    client.write_file("yes", "x" * 101)
    pytest.raises(OperationCancelledError, client.write_file, "dir/no", "")
    client.write_file("unasked", "", confirm=False)
    details = f"Write File: yes (101 characters)\nPreview: {'x' * 100}..."
    assert asked[0] == ("Write File", details) and len(asked) == 2
    assert sorted(os.listdir(root)) == ["unasked", "yes"]
    records = [(it.user_approved, it.error_message) for it in client.get_history()]
    assert records == [(True, None), (False, "Operation cancelled by user"), (False, None)]


SCRIPT = """
from sandbox.tinyfs import *
client = TinyFSClient(".")
for name in "abcd":
    try:
        client.write_file(name, "\\x1b[2J")
    except OperationCancelledError as error:
        print(error)
"""


def start(stdin):
    words = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(words, stdin=stdin, stdout=subprocess.PIPE, start_new_session=True)


def test_with_no_terminal_a_change_is_cancelled(root):
    output, _ = start(subprocess.PIPE).communicate(b"y\n" * 4)
    assert output.count(b"auto_confirm=True") == 4
    assert os.listdir(root) == []


def test_the_terminal_is_asked(root):
    ours, theirs = pty.openpty()
    with start(theirs) as child, open(ours, "r+b", buffering=0) as terminal:
        os.close(theirs)
        for name, answer in (b"ay", b"bn", b"ca"):
            shown = b""
            while not shown.endswith(b"in this run: "):
                shown += terminal.read(4096)
            assert b"Write File: %c" % name in shown and b"\x1b[2J" not in shown
            terminal.write(b"%c\n" % answer)
        assert child.stdout.read() == b"Operation cancelled by user\n"
    assert sorted(os.listdir(root)) == ["a", "c", "d"]


@pytest.mark.parametrize("module", ["sandbox.tinyfs", "sandbox.tinyfs.cli"])
def test_the_command_line_has_its_words_and_statuses(module, root, decoy):
    def run(*words, text=""):
        words = [sys.executable, "-m", module, "-w", "new/dir", *words]
        done = subprocess.run(
            words, input=text, capture_output=True, text=True, cwd=root, check=False
        )
        return done.returncode, done.stdout

    (root / "sandbox.toml").write_text("this is not even TOML")
    assert run("-y", "write", "a", "-c", "one") == (0, "Successfully wrote to a\n")
    (root / "new/dir/sandbox.toml").write_text("")
    assert run("-y", "write", "d/b", "two")[0] == run("-y", "write", "d/c", text="three\n")[0] == 0
    assert [run("read", path)[1] for path in ("a", "d/b", "d/c")] == ["one", "two", "three\n"]
    assert run("-y", "mkdir", "e") == (0, "Successfully created directory e\n")
    assert run("-y", "copy", "a", "e") == (0, "Successfully copied a to e\n")
    assert run("-y", "move", "a", "z") == (0, "Successfully moved a to z\n")
    assert run("-y", "delete", "sandbox.toml") == (0, "Successfully deleted sandbox.toml\n")
    assert run("list") == (0, "Contents of .:\n📁 d/\n📁 e/\n📄 z (3 bytes)\n")
    listed = [{"name": "a", "path": "e/a", "type": "file", "size": 3}]
    assert json.loads(run("list", "e", "--json")[1]) == listed
    info = "Information for z:\n  Name: z\n  Type: File\n  Size: 3 bytes\n  Modified: 2"
    assert run("info", "z")[1].startswith(info)
    assert run("exists", "e", "-t", "directory") == (0, "The directory e exists.\n")
    assert run("exists", "e", "-t", "file") == (1, "The file e does not exist.\n")
    assert run("exists", str(decoy)) == (1, f"The path {decoy} does not exist.\n")
    assert run("info", "../x") == (1, "No information available for ../x\n")
    for words, status, prefix in [
        (["read", "gone"], 1, "Error: Path not found"),
        (["read", str(decoy)], 2, "Security Error: Path"),
        (["read", "e"], 5, "Unexpected Error: "),
        ([], 1, "usage: "),
    ]:
        code, said = run(*words)
        assert (code, said[: len(prefix)]) == (status, prefix)
