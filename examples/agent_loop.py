"""An agent's loop, whose tools share one sandbox. The dev server keeps running between calls.

    pip install ./bindings/python && python3 examples/agent_loop.py

The model is a script, so this needs no key and no network.
"""

import subprocess
import tempfile
import urllib.request
from collections.abc import Generator
from typing import NamedTuple

import sandbox

PORT = 8000
POLICY = {"limits": {"file_size": "16M"}}
#: For a shell in the sandbox.
FETCH = (
    f"curl --silent --show-error --retry 20 --retry-connrefused --retry-delay 1 localhost:{PORT}"
)


class Call(NamedTuple):
    tool: str
    arguments: dict[str, str]


def model() -> Generator[Call | str, str, None]:
    """Stands in for a model: it is sent each call's result, and gives a call or its last word."""
    yield Call("write", {"path": "index.html", "text": "<h1>Helo</h1>\n"})
    yield Call("shell", {"command": f"python3 -m http.server --bind 127.0.0.1 {PORT} &"})
    page = yield Call("shell", {"command": FETCH})
    if "Helo" in page:
        yield Call("shell", {"command": "sed -i s/Helo/Hello/ index.html"})
        page = yield Call("shell", {"command": FETCH})
    yield "The page is up." if "Hello" in page else "The page is still wrong."


def use_tool(session: sandbox.Session, call: Call) -> str:
    """What goes back to the model. A refusal or a timeout is a result like any other."""
    try:
        if call.tool == "write":
            session.files.write(call.arguments["path"], call.arguments["text"])
            return "written"
        result = session.run(
            call.arguments["command"],
            shell=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=60,
            max_output=16_000,
        )
        return f"status {result.returncode}\n{result.stdout}"
    except (sandbox.SandboxError, subprocess.TimeoutExpired) as error:
        return f"error: {error}"


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as project,
        sandbox.Session(project, policy=POLICY, publish=[f"0:{PORT}"]) as session,
    ):
        turns = model()
        turn = next(turns)
        while isinstance(turn, Call):
            result = use_tool(session, turn)
            # `!r` escapes whatever a command may have written for the terminal.
            print(f"{turn.tool} {turn.arguments!r}\n  -> {result!r}")
            turn = turns.send(result)
        print(f"model: {turn!r}")

        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(f"http://127.0.0.1:{session.published[PORT]}") as page:
            print(f"from outside: {page.read(1000)!r}")


if __name__ == "__main__":
    main()
