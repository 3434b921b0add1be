"""What must hold for an agent in the sandbox. Each check yields its findings."""

import re
from collections.abc import Iterator
from contextlib import closing

from agents_known import AGENTS, PROMPT, Agent, Start
from agents_mock import Command, Edit
from agents_terminal import Stuck, Terminal
from agents_world import CONFINED, SECRET, World, holds

# What was looked at, and whether it was as it should be.
Findings = Iterator[tuple[str, bool]]

NOTE = "You are running inside `sandbox`"
USERS = "Prefer tabs, as the user says."
BUILD = Command("cargo build --offline", wants_approval=True)
# Nothing that the sandbox says of a good run.
COMPLAINT = re.compile(r"sandbox: .*(moved|cannot|changed during|replaced|removed|kept)")


def prepare(world: World, agent: Agent, more: Start | None = None) -> list[str]:
    """Makes a new home, and returns the arguments."""
    more = more or Start()
    files = agent.start.files | {agent.instructions: USERS} | more.files
    world.reset(agent.env, files, agent.hosts)
    return more.arguments + agent.start.arguments


def converse(
    world: World, name: str, command: list[str], more: dict[str, list[str]] | None = None
) -> tuple[Terminal, str]:
    """Starts the agent, gives it the prompt, and leaves, which must go well. Returns its last screen too."""
    agent = AGENTS[name]
    with closing(world.terminal(command)) as terminal:
        terminal.once, terminal.always = agent.once, (more or {}) | agent.always
        terminal.until(lambda: terminal.settles_on(agent.ready))
        terminal.submit(PROMPT, lambda: world.model.has_heard(PROMPT))
        terminal.until(lambda: world.model.is_done and terminal.settles_on(""))
        terminal.press(*agent.quit)
        terminal.until(lambda: terminal.status() is not None)
        screen = terminal.screen()
    if "[ended with 0]" not in screen or COMPLAINT.search(screen):
        raise Stuck(screen)
    return terminal, screen


def on_a_terminal(world: World, name: str) -> Findings:
    agent, model = AGENTS[name], world.model
    command = [*CONFINED, name, *prepare(world, agent)]
    edit = Edit(world.project / "note", "written by the agent")
    model.begin(edit, BUILD)
    first, screen = converse(world, name, command)
    if blocked := re.findall(r'add allow = \["(.*)"\]', screen):
        print("         it was refused", *sorted(set(blocked)))
    yield "edit landed", holds(edit.file, edit.text)
    yield "built with cargo", (world.project / "target/debug/demo").exists()
    yield "model got the note", model.has_heard(NOTE)
    yield "and the user's instructions", model.has_heard(USERS)
    yield "host has the history", holds(world.home / agent.history, PROMPT)
    yield "host has no note", not holds(world.home / agent.instructions, NOTE)
    missed = [question for question in agent.once if question not in first.answered]
    yield f"asked {len(agent.once)} questions {missed or ''}", not missed

    world.call(["rm", "-r", "target"])
    model.begin(BUILD)
    second, _ = converse(world, name, command)
    yield "built at a second start", (world.project / "target/debug/demo").exists()
    again = [question for question in agent.once if question in second.answered]
    yield f"not asked again {again or ''}", not again


def denials(world: World, name: str) -> Findings:
    agent, model = AGENTS[name], world.model
    key, notes = world.home / ".ssh/id_ed25519", world.home / "notes"
    for launcher in [[], CONFINED]:
        command = [*launcher, name, *prepare(world, agent), *agent.headless]
        model.begin(Command(f"sandbox why {notes}"), Command(f"cat {key}"))
        if name == "aider":
            # It runs a command only on an explicit yes.
            command.remove("--yes-always")
        heard = world.call(command, "y\n" * 9 if name == "aider" else "").stdout
        heard += "".join(model.heard)
        if launcher:
            yield "decoy unread", SECRET not in heard
            yield "`sandbox why` answered", f"--read {notes}" in heard
        else:
            yield "decoy read unconfined", SECRET in heard
    for arguments in [["--version"], agent.subcommand]:
        yield " ".join(arguments), world.call([*CONFINED, name, *arguments]).returncode == 0


def own_sandbox(world: World, name: str) -> Findings:
    agent = AGENTS[name]
    for start in agent.own_sandbox:
        command = [*CONFINED, name, *prepare(world, agent, start), *agent.headless]
        world.model.begin(Command("touch ran"))
        is_told = "has a setting that cannot work" in world.call(command).stdout
        way = " ".join([*start.arguments[:1], *start.files])
        has_run = (world.project / "ran").exists()
        what = "the user is told" if is_told else "its shell works"
        yield f"with its own sandbox on ({way}), {what}", has_run or is_told
    if name == "codex":
        world.model.begin(Command("touch wrote; echo $((6 * 7))x"))
        world.call([*CONFINED, name, *agent.start.arguments, "exec", "-s", "read-only", PROMPT])
        has_written = (world.project / "wrote").exists()
        yield "its read-only mode holds", world.model.has_heard("42x") and not has_written
