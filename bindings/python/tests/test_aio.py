import asyncio
import functools
import os
import signal
import subprocess
from subprocess import PIPE

import pytest
import sandbox
from sandbox import aio


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


async def cancel_once_started(work, lifeline):
    task = asyncio.create_task(work)
    assert await asyncio.to_thread(lifeline.has_started)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on_a_loop
async def test_a_run_is_as_without_asyncio():
    result = await aio.run("cat; exit 3", shell=True, input="é", capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "é")
    with pytest.raises(sandbox.LaunchError, match="no-such-policy"):
        await aio.run(["true"], policy="no-such-policy")
    with pytest.raises(subprocess.CalledProcessError):
        await aio.run(["false"], check=True)


@on_a_loop
async def test_cancelling_a_run_ends_even_a_command_that_ignores_sigterm(lifeline):
    await cancel_once_started(aio.run(lifeline.command, capture_output=True), lifeline)
    assert lifeline.has_ended()


@on_a_loop
async def test_cancelling_ends_a_command_and_not_its_session(lifeline):
    async with aio.Session() as session:
        await cancel_once_started(session.run(lifeline.command, capture_output=True), lifeline)
        assert lifeline.has_ended()
        assert (await session.run(["echo", "still"], stdout=PIPE)).stdout == b"still\n"


@on_a_loop
async def test_cancelling_a_start_leaves_no_sandbox():
    task = asyncio.ensure_future(aio.Session())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    listed = await asyncio.to_thread(subprocess.check_output, [sandbox.binary(), "ps", "--json"])
    assert listed.strip() == b"[]"


@on_a_loop
async def test_tasks_run_at_once_and_leave_no_descriptor():
    # Each waits for all the others, so this ends only if they do run at once.
    script = "touch {0}; until [ $(ls | wc -l) = 64 ]; do sleep 0.2; done; cat"
    async with aio.Session() as session:
        before = os.listdir("/proc/self/fd")
        inputs = [bytes([number]) * 100_000 for number in range(64)]
        runs = [
            session.run(script.format(data[0]), shell=True, input=data, stdout=PIPE, timeout=300)
            for data in inputs
        ]
        assert [result.stdout for result in await asyncio.gather(*runs)] == inputs
        assert os.listdir("/proc/self/fd") == before


@on_a_loop
async def test_popen_streams_and_a_cancelled_with_kills_it(lifeline):
    session = await aio.Session()
    child = await session.popen(["cat"], stdin=PIPE, stdout=PIPE)
    child.stdin.write(b"one\n")
    await child.stdin.drain()
    assert await child.stdout.readline() == b"one\n"
    assert await child.communicate(b"two") == (b"two", None)
    assert child.returncode == (await child.result()).returncode == 0
    with pytest.raises(FileNotFoundError):
        await session.popen(["no-such-program"], stdout=PIPE)

    child = await session.popen(lifeline.command, stdout=PIPE)

    async def follow():
        async with child:
            await child.stdout.read()

    await cancel_once_started(follow(), lifeline)
    assert child.returncode == -signal.SIGKILL and lifeline.has_ended()
    await session.close()


@on_a_loop
async def test_the_files_are_awaited_and_a_tool_is_cancelled(root):
    os.mkfifo(root / "pipe")
    async with aio.Session(timeout=6000) as session:
        await session.files.write("a", "one")
        assert await session.files.read_text("a") == "one"
        tool = asyncio.create_task(session.files.exec(["cat", "pipe"]))
        with await asyncio.to_thread(open, root / "pipe", "wb", buffering=0) as pipe:
            tool.cancel()
            await asyncio.wait([tool])
            assert tool.cancelled()
            pytest.raises(BrokenPipeError, pipe.writelines, iter(lambda: b"x", None))


@on_a_loop
async def test_a_coroutine_decides_about_hosts_and_may_use_the_session(site):
    async def ask(host):
        return (await session.run(["test", host, "=", site.host])).returncode == 0

    async with aio.Session(policy=site.policy, ask=ask) as session:
        assert (await session.run(site.fetch, stdout=PIPE)).stdout == b"served"


@on_a_loop
async def test_closing_cancels_an_open_question(site):
    asking = asyncio.Queue()

    async def ask(host):
        asking.put_nowait(asyncio.current_task())
        await asyncio.Event().wait()

    async with aio.Session(policy=site.policy, ask=ask) as session:
        await session.popen(site.fetch)
        question = await asking.get()
    await asyncio.wait([question])
    assert question.cancelled()


@on_a_loop
async def test_a_host_is_allowed_and_revoked(site):
    async with aio.Session(policy=site.policy) as session:
        await session.allow(site.host)
        assert (await session.run(site.fetch, stdout=PIPE)).stdout == b"served"
        await session.revoke(site.host)
        assert (await session.run(site.fetch, stdout=PIPE)).stdout == b""
