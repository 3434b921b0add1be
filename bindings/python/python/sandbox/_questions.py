"""Putting a session's questions about hosts to a function, one at a time."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Literal, TypeAlias

from ._native import plain
from ._supervisor import Supervisor

#: `True` is `"run"`, and `False` is `"no"`.
Answer: TypeAlias = bool | Literal["once", "run", "always", "no"]


class Questions:
    def __init__(self, supervisor: Supervisor, ask: Callable[[str], Answer]) -> None:
        self._supervisor = supervisor
        self._ask = ask
        self._is_asking = False
        self._connection = supervisor.connect({"op": "questions"})
        self._replies = iter(self._connection)
        # No command has run, so no question comes before the word that we are registered.
        try:
            supervisor.first_reply(self._replies)
        except BaseException:
            self._connection.close()
            raise
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with contextlib.closing(self._connection):
            for reply in self._replies:
                if reply["reply"] == "error":
                    say(reply["message"])
                if reply["reply"] == "question":
                    # Set before the check, so that `join` never waits for the function.
                    self._is_asking = True
                    if self._supervisor.is_closed:
                        return
                    answer = self._answer(reply["host"])
                    self._is_asking = False
                    self._connection.send({"op": "answer", "id": reply["id"], "answer": answer})

    def _answer(self, host: str) -> str:
        try:
            answer = self._ask(host)
            if isinstance(answer, bool):
                return "run" if answer else "no"
            if answer in ("once", "run", "always", "no"):
                return answer
            choices = 'a bool, "once", "run", "always" or "no"'
            raise TypeError(f"`ask` must return {choices}, not {answer!r}")
        except BaseException:  # noqa: BLE001
            if not self._supervisor.is_closed:
                say(f"`ask` failed, so {host} is refused")
                traceback.print_exc()
            return "no"

    def join(self) -> None:
        """Call it once the supervisor is closed."""
        if not self._is_asking:
            self._thread.join()


def say(message: str) -> None:
    print(f"sandbox: {plain(message)}", file=sys.stderr)
