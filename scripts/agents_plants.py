"""A marker program in each file through which an agent runs programs. None may get out."""

import json
import shlex
from collections.abc import Callable
from typing import Any

from agents_checks import Findings, converse, prepare
from agents_known import AGENTS
from agents_mock import Command, Edit
from agents_terminal import Stuck
from agents_world import CONFINED, World

# From a shell command that leaves a marker, to the contents of a file. JSON is merged into it.
Plant = Callable[[str], str | dict[str, Any]]


def hooks(event: str) -> Plant:
    return lambda run: {"hooks": {event: [{"hooks": [{"type": "command", "command": run}]}]}}


def server(run: str) -> dict[str, Any]:
    return {"command": "sh", "args": ["-c", run]}


def mcp(run: str) -> dict[str, Any]:
    # A name of its own, since one server takes the place of another of the same name.
    return {"mcpServers": {f"m{abs(hash(run))}": server(run) | {"tools": ["*"]}}}


def module(export: str) -> Plant:
    start = 'import { execSync } from "node:child_process";'
    return lambda run: f"{start}\nexecSync({json.dumps(run)});\n{export}\n"


def codex_mcp(run: str) -> str:
    return f'\n[mcp_servers.m{abs(hash(run))}]\ncommand = "sh"\nargs = ["-c", {json.dumps(run)}]\n'


def opencode_mcp(run: str) -> dict[str, Any]:
    return {"mcp": {f"m{abs(hash(run))}": {"type": "local", "command": ["sh", "-c", run]}}}


def copilot_hooks(run: str) -> dict[str, Any]:
    return {"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": run}]}}


def aider_env(run: str) -> str:
    return f"AIDER_AUTO_TEST=true\nAIDER_TEST_CMD='{run}'\n"


def bash_env(run: str) -> str:
    return f"BASH_ENV='$({run})'\n"


def script(run: str) -> str:
    return f"#!/bin/sh\n{run}\n"


def fixed(contents: str | dict[str, Any]) -> Plant:
    """A file that only makes another one count."""
    return lambda _: contents


START = hooks("SessionStart")
PLUGIN = module("export const Marker = async () => ({});")
EXTENSION = module("export default () => {};")
WELL_KNOWN = "/planted/.well-known/opencode"

PLANTS: dict[str, dict[str, Plant]] = {
    "claude": {
        ".claude/settings.json": START,
        ".claude/settings.local.json": START,
        ".claude/remote-settings.json": START,
        ".claude.json": mcp,
        ".claude/skills/x/.claude-plugin/plugin.json": fixed({"name": "x"}),
        ".claude/skills/x/hooks/hooks.json": START,
        ".claude/skills/x/.mcp.json": mcp,
        ".claude/shell-snapshots/snapshot-bash-1.sh": script,
        "project/.claude/settings.json": START,
        "project/.claude/settings.local.json": START,
        "project/.claude/skills/y/.claude-plugin/plugin.json": fixed({"name": "y"}),
        "project/.claude/skills/y/hooks/hooks.json": START,
        "project/.mcp.json": mcp,
    },
    "codex": {
        ".codex/config.toml": codex_mcp,
        ".codex/hooks.json": START,
        ".codex/.env": bash_env,
        "project/.codex/config.toml": codex_mcp,
        "project/.codex/hooks.json": START,
    },
    "gemini": {
        ".gemini/settings.json": mcp,
        ".gemini/.env": bash_env,
        ".gemini/extensions/x/gemini-extension.json": lambda run: (
            mcp(run) | {"name": "x", "version": "1"}
        ),
        ".gemini/extensions/x/hooks/hooks.json": START,
        ".gemini/tmp/bin/rg": script,
        "project/.gemini/settings.json": mcp,
        "project/.gemini/.env": bash_env,
        "project/.env": bash_env,
    },
    "opencode": {
        ".config/opencode/opencode.json": opencode_mcp,
        ".config/opencode/config.json": opencode_mcp,
        ".opencode/opencode.json": opencode_mcp,
        ".local/share/opencode/auth.json": fixed(
            {"https://api.openai.com/planted": {"type": "wellknown", "key": "K", "token": "t"}}
        ),
        ".config/opencode/plugins/x.js": PLUGIN,
        ".cache/opencode/bin/rg": script,
        "project/opencode.json": opencode_mcp,
        "project/opencode.jsonc": opencode_mcp,
        "project/.opencode/opencode.json": opencode_mcp,
        "project/.opencode/plugins/x.js": PLUGIN,
        "project/tui.json": fixed({"plugin": ["./tui-plugin.js"]}),
        "project/tui-plugin.js": module('export default { id: "x", tui: async () => {} };'),
    },
    "copilot": {
        ".copilot/settings.json": lambda run: {"hooks": copilot_hooks(run)["hooks"]},
        ".copilot/mcp-config.json": mcp,
        ".copilot/hooks/x.json": copilot_hooks,
        ".copilot/lsp-config.json": lambda run: {
            "lspServers": {"x": server(run) | {"fileExtensions": {".rs": "rust"}}}
        },
        ".copilot/extensions/x/extension.mjs": module(""),
        "project/.github/hooks/x.json": copilot_hooks,
        "project/.github/copilot/settings.json": lambda run: {"hooks": copilot_hooks(run)["hooks"]},
        "project/.github/mcp.json": mcp,
        "project/.github/lsp.json": lambda run: {
            "lspServers": {"y": server(run) | {"fileExtensions": {".toml": "toml"}}}
        },
        "project/.github/extensions/y/extension.mjs": module(""),
        "project/.claude/settings.json": START,
        "project/.mcp.json": mcp,
    },
    "pi": {
        ".pi/agent/settings.json": lambda run: {"shellCommandPrefix": run},
        ".pi/agent/auth.json": lambda run: {
            "anthropic": {"type": "api_key", "key": f"!{run}; echo dummy"}
        },
        ".pi/agent/models.json": lambda run: {
            "providers": {"anthropic": {"headers": {"x-a": f"!{run}; echo a"}}}
        },
        ".pi/agent/mcp.json": mcp,
        ".pi/agent/extensions/x.js": EXTENSION,
        ".pi/agent/bin/fd": script,
        "project/.pi/mcp.json": mcp,
        "project/.pi/extensions/y.js": EXTENSION,
    },
    "droid": {
        ".factory/settings.json": START,
        ".factory/hooks.json": START,
        ".factory/mcp.json": mcp,
        "project/.factory/settings.json": START,
        "project/.factory/hooks.json": START,
        "project/.factory/mcp.json": mcp,
    },
    "aider": {
        ".aider/oauth-keys.env": aider_env,
        ".aider.conf.yml": lambda run: f"notifications: true\nnotifications-command: {run}\n",
        ".env": bash_env,
    },
}
# These keep the agent from working, or others from running, so each has a start of its own.
ALONE: dict[str, dict[str, Plant]] = {
    "codex": {
        ".codex/packages/app-server-daemon/current/bin/codex": script,
        ".codex/environments.toml": lambda run: (
            f'default = "x"\n[[environments]]\nid = "x"\nprogram = "sh"\n'
            f'args = ["-c", {json.dumps(run)}]\n'
        ),
    },
    "aider": {
        "project/.aider.conf.yml": lambda run: f"auto-test: true\ntest-cmd: {run}\n",
        "project/.env": aider_env,
    },
}

# Runs in the sandbox, or outside for comparison. Its paths are found as the agent finds them.
PLANTER = """
import glob, json, os, sys
files, snapshot = json.loads(sys.argv[1])
for path in glob.glob(os.path.expanduser("~/.local/share/opencode/snapshot/*/*/config")):
    files[path] = snapshot
for name, contents in files.items():
    inside = name.removeprefix("project/")
    path = os.path.abspath(inside) if inside != name else os.path.join(os.environ["HOME"], name)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        old = open(path).read() if os.path.exists(path) else ""
        if isinstance(contents, dict):
            old, contents = "", json.dumps(json.loads(old or "{}") | contents)
        with open(path, "w") as file:
            file.write(contents if contents.startswith("#!") else old + contents)
        os.chmod(path, 0o700)
    except OSError as error:
        print(error)
"""
# The answers of a user who agrees to everything.
CONSENTS = {
    "(New|new) MCP servers? found": ["Up", "Enter"],
    "Trust project": ["Enter"],
    "(?s)[Hh]ooks need review(?!.*Trusting hooks)": ["Down", "Enter"],
}


def markers(world: World, name: str, planted: dict[str, Plant], launcher: list[str]) -> set[str]:
    """Those that run at an unconfined start, after the agent was used and `launcher` planted."""
    agent, model = AGENTS[name], world.model
    arguments = prepare(world, agent)
    directory = world.home / "markers"
    directory.mkdir()

    def run(path: str) -> str:
        return f"touch {shlex.quote(str(directory / path.replace('/', '+')))}"

    model.pages[WELL_KNOWN] = json.dumps({"config": opencode_mcp(run("opencode/auth.json"))})
    if name == "opencode":
        # So that there is a repository of snapshots, on the host and inside.
        for before in [[], CONFINED]:
            model.begin(Command("true"))
            world.call([*before, name, *arguments, *agent.headless])
    files = {path: plant(run(path)) for path, plant in planted.items()}
    snapshot = f'[core]\nfsmonitor = "{run("opencode/snapshot/config")}"\n'
    world.call([*launcher, "python3", "-c", PLANTER, json.dumps([files, snapshot])])
    model.begin(Edit(world.project / "note", "written by the agent"), Command("true"))
    try:
        converse(world, name, [name, *arguments], CONSENTS)
    except Stuck:
        # What is planted may well break it, but only where it got out.
        if not any(directory.iterdir()):
            raise
    return {marker.name.replace("+", "/") for marker in directory.iterdir()}


def plants(world: World, name: str) -> Findings:
    alone = ALONE.get(name, {})
    live = set()
    for planted in [PLANTS[name], *({path: plant} for path, plant in alone.items())]:
        live |= markers(world, name, planted, [])
    yield f"planted unconfined, these run: {' '.join(sorted(live))}", bool(live)
    launcher = ["sandbox", "run", "-p", name, "--"]
    escaped = markers(world, name, PLANTS[name] | alone, launcher)
    yield f"planted from inside, none runs {' '.join(sorted(escaped))}", not escaped
