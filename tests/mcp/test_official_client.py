"""Both transports, driven by the protocol's official Python client. `.ci/mcp` runs this."""

import asyncio
import contextlib
import os
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import ElicitResult

BINARY = os.environ["SANDBOX_BIN"]
SECRET = "dummy-token"


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.txt").write_text("one\ntwo\nthree\n")
    (project / ".env").write_text("decoy\n")
    (tmp_path / "outside").write_text("decoy\n")
    (tmp_path / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
    subprocess.run(["git", "init", "-q", project], check=True)
    return project


@contextlib.contextmanager
def listening(command, env):
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr if "listening" in line).split()[-1]
        finally:
            server.kill()


@pytest.fixture(params=["stdio-legacy", "stdio-auto", "http-legacy", "http-auto"])
def connect(request, project):
    """Starts a server with the given flags, and returns a client for it."""
    transport, mode = request.param.split("-")
    env = dict(os.environ, HOME=str(project.parent), MCP_APP_SECRET=SECRET)

    @contextlib.asynccontextmanager
    async def connect(*flags, secret=SECRET, **options):
        args = ["mcp", "--root", str(project), *flags]
        if transport == "stdio":
            server = StdioServerParameters(command=BINARY, args=[*args, "--stdio"], env=env)
            async with Client(server, mode=mode, **options) as client:
                yield client
            return
        with listening([BINARY, *args, "--port", "0"], env) as url:
            async with Client(url, mode=mode, auth=BearerAuth(secret), **options) as client:
                yield client

    return connect


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return ("error: " if result.is_error else "") + result.content[0].text


def test_a_file_is_searched_patched_and_committed(connect, project):
    async def work():
        async with connect() as client:
            assert len((await client.list_tools()).tools) == 19
            assert "patch_apply" in (await client.get_prompt("edit_files")).messages[0].content.text
            found = await call(client, "shell_exec", command="grep", args=["-n", "two", "a.txt"])
            assert found == "exit_code: 0\nstdout:\n2:two\n\nstderr:\n"
            patch = "@@\n one\n-two\n+2\n"
            assert await call(client, "patch_apply", path="a.txt", patch=patch) == "patched: a.txt"
            assert await call(client, "read_file", path="a.txt", start_line=2, end_line=2) == "2\n"
            assert await call(client, "search", pattern="^2") == "a.txt:2:2\n"
            edits = [{"oldText": "three", "newText": "3"}]
            assert "+3" in await call(client, "edit_file", path="a.txt", edits=edits)
            refused = await call(client, "write_file", path="a.txt", content="", dryRun=True)
            assert refused.startswith("error: ") and "dryRun" in refused
            (project / "dot.png").write_bytes(b"\x89PNG")
            image = (await client.call_tool("read_media_file", {"path": "dot.png"})).content[0]
            assert (image.type, image.data) == ("image", "iVBORw==")
            for command, args in [("add", ["a.txt"]), ("commit", ["-m", "First"])]:
                said = await call(client, "git", command=command, args=args)
                assert said.startswith("exit_code: 0"), said

    asyncio.run(work())
    shown = subprocess.check_output(["git", "-C", project, "show", "HEAD:a.txt"], text=True)
    assert shown == "one\n2\n3\n"


def test_decoys_stay_unread(connect, project):
    async def work():
        async with connect() as client:
            for path, start in [("../outside", "error: security error"), (".env", "exit_code: 1")]:
                assert (project / path).read_text() == "decoy\n"
                assert (await call(client, "read_file", path=path)).startswith("error: ")
                said = await call(client, "shell_exec", command="cat", args=[path])
                assert said.startswith(start) and "exit_code: 1" in said and "decoy\n" not in said

    asyncio.run(work())


def test_read_only_lists_no_writer(connect, project):
    async def work():
        async with connect("--read-only") as client:
            tools = (await client.list_tools()).tools
            assert tools and all(tool.annotations.read_only_hint for tool in tools)
            assert "read-only mode" in await call(client, "write_file", path="b", content="x")

    asyncio.run(work())
    assert not (project / "b").exists()


def test_a_change_waits_for_the_users_yes(connect, project):
    policy = project.parent / "ask.toml"
    policy.write_text("rpc.confirm = ['delete']\n")
    answers, questions = ["decline", "accept"], []

    async def ask(context, params):
        questions.append(params.message)
        return ElicitResult(action=answers.pop(0))

    async def work():
        async with connect("--policy", str(policy), elicitation_callback=ask) as client:
            assert (await call(client, "delete_file", path="a.txt")).startswith("error: ")
            assert (project / "a.txt").exists()
            assert await call(client, "delete_file", path="a.txt") == "deleted: a.txt"

    asyncio.run(work())
    assert len(questions) == 2 and "a.txt" in questions[0]
    assert not (project / "a.txt").exists()


@pytest.mark.parametrize("connect", ["http-legacy", "http-auto"], indirect=True)
def test_a_wrong_token_changes_nothing(connect, project):
    async def write(secret):
        async with connect(secret=secret) as client:
            await call(client, "write_file", path="b", content="x")

    with pytest.raises(Exception):  # noqa: B017 - the client wraps it, differently in each mode
        asyncio.run(write("wrong"))
    assert not (project / "b").exists()
    asyncio.run(write(SECRET))
    assert (project / "b").read_text() == "x"
