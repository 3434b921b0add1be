#!/usr/bin/env python3
"""Runs the real coding agents under their built-in policies, against a mock model server.

    scripts/agents.py install                   # fetches the agents into the scratch prefix
    scripts/agents.py run [AGENT...]            # SANDBOX_ISOLATION=basic for the other level
    scripts/agents.py --only plants run codex

All of it happens in a throw-away home, with dummy keys, in a network namespace that has only a
loopback. It needs tmux, socat and bubblewrap; `install` needs cargo, and Node 22 or later in PATH.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from agents_checks import denials, on_a_terminal, own_sandbox
from agents_known import AGENTS, AMP
from agents_plants import plants
from agents_terminal import Stuck
from agents_world import CONFINED, INSTALLED, SYSTEM_PATH, World, enter

CHECKS = {"terminal": on_a_terminal, "denials": denials, "own": own_sandbox, "plants": plants}
NODE = 22
TOOLS = ["bwrap", "git", "ip", "openssl", "setpriv", "socat", "tmux", "unshare"]


def ask_node(expression: str) -> str:
    return subprocess.check_output(["node", "-p", expression], text=True).strip()


def copy_node(target: Path) -> None:
    """With the libraries beside it, which some builds find by their own place."""
    node = Path(ask_node("process.execPath"))
    linked = subprocess.run(["ldd", node], stdout=subprocess.PIPE, text=True, check=False).stdout
    beside = re.findall(rf"=> ({re.escape(str(node.parent))}/\.\./\S+)", linked)
    shutil.rmtree(target, ignore_errors=True)
    for file in [node, *map(Path, beside)]:
        copy = target / os.path.relpath(file, node.parent.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def install(prefix: Path, python: str) -> None:
    # With an older one, npm picks old releases of the agents, and does not say so.
    if int(ask_node("parseInt(process.versions.node)")) < NODE:
        sys.exit(f"put Node {NODE} or later first in PATH; this is {ask_node('process.version')}")
    packages = [agent.package for name, agent in AGENTS.items() if name != "aider"]
    scripts = f"--allow-scripts={','.join([*packages, AMP])}"
    # Amp's program is a package of its own. A mirror may lag with it, and npm then leaves it out.
    program = ["npm", "view", f"{AMP}-linux-{ask_node('process.arch')}", "version"]
    packages.append(f"{AMP}@{subprocess.check_output(program, text=True).strip()}")
    subprocess.run(["npm", "install", "-g", "--prefix", prefix, scripts, *packages], check=True)
    subprocess.run([python, "-m", "venv", prefix / "aider"], check=True)
    subprocess.run([prefix / "aider/bin/pip", "install", "-q", "aider-chat"], check=True)
    (prefix / "bin/aider").unlink(missing_ok=True)
    (prefix / "bin/aider").symlink_to("../aider/bin/aider")
    # Copies, so that they lie in the home as a user's do, and any user can reach them.
    copy_node(prefix / "node")
    rust = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    ignore = shutil.ignore_patterns("share", "src")
    shutil.copytree(rust, prefix / "rust", ignore=ignore, dirs_exist_ok=True)


def run(world: World, names: list[str], checks: list[str]) -> int:
    failures = 0
    for name in names:
        world.reset({}, {}, [])
        ended = world.call([*CONFINED, name, "--version"])
        said = [line for line in ended.stdout.splitlines() if not line.startswith("sandbox:")]
        print(name, next((line for line in said if "." in line), ""), flush=True)
        if ended.returncode != 0:
            print(f"  FAILED --version\n{ended.stdout}", flush=True)
            failures += 1
        for check in checks if name in AGENTS else []:
            try:
                for what, is_right in CHECKS[check](world, name):
                    print(f"  {'ok' if is_right else 'FAILED':6} {what}", flush=True)
                    failures += not is_right
            except Stuck as screen:
                print(f"  FAILED {check}: stuck at\n{screen}", flush=True)
                failures += 1
    return int(failures > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).parent.parent / "target/debug/sandbox"
    names = [*AGENTS, "amp"]
    # Codex does not keep its helpers under /tmp.
    parser.add_argument("--prefix", type=Path, default="/var/tmp/sandbox-agents")
    parser.add_argument("--sandbox", type=Path, default=built, help="the binary to test")
    parser.add_argument(
        "--python", default="/usr/bin/python3", help="for Aider, which needs 3.10 to 3.12"
    )
    parser.add_argument("--only", choices=CHECKS, action="append", help="run just this check")
    parser.add_argument("verb", choices=["install", "run", "inside"], metavar="install|run")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=", ".join(names))
    args = parser.parse_args()
    prefix = args.prefix.resolve()
    installed = prefix / "home" / INSTALLED
    if unknown := set(args.agents) - set(names):
        parser.error(f"no such agent: {', '.join(unknown)}")
    if args.verb == "install":
        install(installed, args.python)
        return 0
    if not (installed / "rust").exists():
        parser.error(f"the agents are not in {prefix}; run `install` first")
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=SYSTEM_PATH)]:
        parser.error(f"not in {SYSTEM_PATH}: {', '.join(missing)}")
    if args.verb == "inside":
        return run(World(prefix), args.agents or names, args.only or [*CHECKS])
    only = [f"--only={check}" for check in args.only or []]
    again = ["--prefix", str(prefix), *only, "inside", *args.agents]
    return enter(prefix, args.sandbox, Path(__file__), again)


if __name__ == "__main__":
    sys.exit(main())
