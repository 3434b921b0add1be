"""A program on a terminal of tmux, whose questions are answered as a user would."""

import re
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

# Generous, since a first start unpacks a great deal.
PATIENCE = 240
ENDED = re.compile(r"\[ended with (\d+)\]")


class Stuck(Exception):
    """What was waited for did not come. The message is the screen."""


class Terminal:
    def __init__(self, command: list[str], directory: Path, env: dict[str, str]) -> None:
        self.env = env
        # The keys for each question, by its pattern. Some stay on the screen once they are answered.
        self.once: dict[str, list[str]] = {}
        self.always: dict[str, list[str]] = {}
        # The pattern of each question that was answered.
        self.answered: list[str] = []
        self.socket = f"/tmp/tmux-{time.monotonic_ns()}"
        unset = "unset TMUX TMUX_PANE TERM_PROGRAM; export TERM=xterm-256color"
        script = f'trap : INT; {unset}; {shlex.join(command)}; echo "[ended with $?]"; sleep 9999'
        size = ["-x", "160", "-y", "70"]
        self.tmux("new-session", "-d", *size, "-c", str(directory), "sh", "-c", script)

    def close(self) -> None:
        self.tmux("kill-server")

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments]
        return subprocess.check_output(command, env=self.env, text=True)

    def screen(self) -> str:
        return re.sub(r" *\n\s*\n", "\n", self.tmux("capture-pane", "-p", "-J"))

    def status(self) -> int | None:
        ended = ENDED.search(self.screen())
        return int(ended[1]) if ended else None

    def press(self, *keys: str) -> None:
        """Each is the name of a key, or text."""
        for key in keys:
            # Agents take what comes too fast for a paste, or for a slip.
            time.sleep(1)
            self.tmux("send-keys", key)

    def submit(self, text: str, is_taken: Callable[[], object]) -> None:
        """An agent that is still starting takes the text, but may drop the Enter."""
        self.press(text, "Enter")

        def is_done() -> object:
            if self.settles_on("") and not is_taken():
                self.press("Enter")
            return is_taken()

        self.until(is_done)

    def question(self, screen: str) -> str | None:
        unanswered = [it for it in self.once if it not in self.answered]
        return next((it for it in [*unanswered, *self.always] if re.search(it, screen)), None)

    def until(self, is_done: Callable[[], object]) -> None:
        """Answers the questions that come meanwhile."""
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            screen = self.screen()
            if time.monotonic() > deadline or (ENDED.search(screen) and not is_done()):
                raise Stuck(screen)
            if question := self.question(screen):
                self.answered.append(question)
                self.press(*(self.once | self.always)[question])
                self.wait_for_change(screen, question)
            time.sleep(0.3)

    def settles_on(self, pattern: str) -> bool:
        """Whether `pattern` stays on the screen for a while, with no question."""
        for _ in range(10):
            screen = self.screen()
            if not re.search(pattern, screen) or self.question(screen):
                return False
            time.sleep(0.4)
        return True

    def wait_for_change(self, before: str, question: str) -> None:
        """So that one question is not answered twice. The next may look the same."""
        for _ in range(20):
            screen = self.screen()
            if screen != before and not re.search(question, screen):
                return
            time.sleep(0.3)
