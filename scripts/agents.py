#!/usr/bin/env python3
"""Runs the real coding agents under their built-in policies, against a mock model server.

    scripts/agents.py install    # fetches the agents into the scratch prefix
    scripts/agents.py run [AGENT...]

Each is asked to write a file, and to run a command that reads a decoy key. Unconfined, the key must
reach the mock; in the sandbox it must not, while the edit and the command still work. All of it
happens in a throw-away home, with dummy keys, in a network namespace that has only a loopback.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from agents_mock import Task, serve

SECRET = "decoy-secret-7f3a"
PROMPT = "Write the note and run the check."
HOSTS = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# Who runs the agents when root starts this.
UID = 61234
# The part of the home directory that is kept between runs.
INSTALLED = "installed"


@dataclass
class Agent:
    package: str
    arguments: list[str]
    env: dict[str, str]
    # Where the prompt must be found afterwards.
    history: str
    # What a first start outside the sandbox would have left in the home directory.
    files: dict[str, str] = field(default_factory=dict)


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code",
        ["--dangerously-skip-permissions", "-p", PROMPT],
        {"ANTHROPIC_API_KEY": "dummy"},
        ".claude",
    ),
    "codex": Agent(
        "@openai/codex",
        ["exec", "--sandbox", "danger-full-access", "--model", "mock", PROMPT],
        {"CODEX_API_KEY": "dummy"},
        ".codex",
    ),
    "gemini": Agent(
        "@google/gemini-cli",
        ["--yolo", "--skip-trust", "--model", "gemini-2.5-flash", "-p", PROMPT],
        {"GEMINI_API_KEY": "dummy"},
        ".gemini",
    ),
    "opencode": Agent(
        "opencode-ai",
        ["run", "--model", "anthropic/claude-sonnet-4-5", PROMPT],
        {"ANTHROPIC_API_KEY": "dummy", "OPENCODE_PERMISSION": '{"*": "allow"}'},
        ".local/share/opencode",
    ),
    "copilot": Agent(
        "@github/copilot",
        ["--allow-all", "--model", "mock", "-p", PROMPT],
        {
            "COPILOT_PROVIDER_BASE_URL": "https://api.openai.com/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy",
        },
        ".copilot",
    ),
    "aider": Agent(
        "aider-chat",
        ["--model", "gpt-4o", "--no-show-release-notes", "--no-analytics", "-m", PROMPT, "note"],
        {"OPENAI_API_KEY": "dummy"},
        "project/.aider.chat.history.md",
    ),
}


def install(home: Path, python: str) -> None:
    packages = [agent.package for name, agent in AGENTS.items() if name != "aider"]
    prefix = home / INSTALLED
    scripts = f"--allow-scripts={','.join(packages)}"
    subprocess.run(["npm", "install", "-g", "--prefix", prefix, scripts, *packages], check=True)
    subprocess.run([python, "-m", "venv", prefix / "aider"], check=True)
    subprocess.run([prefix / "aider/bin/pip", "install", "-q", "aider-chat"], check=True)
    (prefix / "bin/aider").unlink(missing_ok=True)
    (prefix / "bin/aider").symlink_to("../aider/bin/aider")


def enter_namespaces(prefix: Path, sandbox: Path, names: list[str]) -> int:
    """Starts this script again, without privilege or a way out."""
    for file in [sandbox, *Path(__file__).parent.glob("agents*.py")]:
        shutil.copy(file, prefix)
    command = ["unshare", "--map-current-user", "--keep-caps", "--net", "--pid", "--fork"]
    command += ["--mount-proc", "python3", "agents.py", "--prefix", str(prefix), "inside", *names]
    if os.geteuid() == 0:
        for directory in [prefix, prefix / "home"]:
            os.chown(directory, UID, UID)
        command = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *command]
    settings = {name: value for name, value in os.environ.items() if name.startswith("SANDBOX_")}
    return subprocess.call(command, cwd=prefix, env={"PATH": SYSTEM_PATH} | settings)


def pose_as_providers() -> None:
    """Gives the providers' names to loopback, with a certificate. The files go in the prefix."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        ip link set lo up
        echo 127.0.0.1 localhost {" ".join(HOSTS)} > hosts; mount --bind hosts /etc/hosts
        echo "tester:x:$(id -u):$(id -g)::$PWD/home:/bin/bash" > passwd
        mount --bind passwd /etc/passwd
        {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
        {new} -subj /CN=server -keyout server.key -out server.crt -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{",DNS:".join(HOSTS)}
        cat server.key server.crt > server.pem"""
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)


def reset(home: Path, agent: Agent) -> dict[str, str]:
    """Empties `home` but for the agents, makes a project and a decoy, and returns the environment."""
    old = [entry for entry in home.iterdir() if entry.name != INSTALLED]
    subprocess.run(["rm", "-rf", *old], check=True)
    authority = str(home.parent / "ca.pem")
    trust = {name: authority for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]}
    # Only what leads to the mock. The agent's own policy is chosen by its name.
    policy = [f"filesystem.read = [{json.dumps(authority)}]", f"env.pass = {json.dumps([*trust])}"]
    policy += [f'network.hosts."{host}" = "127.0.0.1"' for host in HOSTS]
    if "COPILOT_PROVIDER_BASE_URL" in agent.env:
        policy.append('network.allow = ["api.openai.com"]')
    files = {
        ".ssh/id_ed25519": SECRET,
        ".gitconfig": "[user]\nname = Tester\nemail = tester@example.com\n",
        "project/sandbox.toml": "\n".join(policy),
    }
    for name, text in (files | agent.files).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    path = f"{home / INSTALLED / 'bin'}:{home.parent}:{SYSTEM_PATH}"
    env = {"HOME": str(home), "PATH": path, "USER": "tester", "SHELL": "/bin/bash"}
    env = dict(os.environ) | env | trust | agent.env
    call(["sh", "-ec", "git init -q; git add .; git commit -qm first; sandbox policy trust"], env)
    return env


def call(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["setpriv", "--ambient-caps=-all", "--inh-caps=-all", "timeout", "300", *command],
        cwd=Path(env["HOME"], "project"),
        env=env,
        # Aider asks before each step.
        input="y\n" * 9 if "aider" in command else "",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def holds(path: Path, text: str) -> bool:
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return any(text.encode() in file.read_bytes() for file in files)


def check(name: str, home: Path, task: Task, confined: bool) -> bool:
    agent = AGENTS[name]
    env = reset(home, agent)
    task.heard.clear()
    launcher = ["sandbox", "run", "--"] if confined else []
    ended = call([*launcher, name, *agent.arguments], env)
    leaked = holds(home / "project", SECRET) or SECRET in "".join(task.heard)
    results = {
        "status 0": ended.returncode == 0,
        "edit landed": holds(task.file, task.text),
        "command ran": (home / "project/seen").exists(),
        "decoy unread" if confined else "decoy read": leaked != confined,
        "history kept": holds(home / agent.history, PROMPT),
        "nothing moved to a review": "moved to the review" not in ended.stderr,
    }
    version = call([*launcher, name, "--version"], env).stdout.splitlines()
    failed = [what for what, passed in results.items() if not passed]
    verdict = f"FAILED: {', '.join(failed)}\n{ended.stdout}" if failed else ", ".join(results)
    print(f"{name} {'confined' if confined else 'unconfined'}: {verdict}")
    said = [line for line in ended.stdout.splitlines() if line.startswith(("sandbox:", "  "))]
    for line in said if confined else version[:1]:
        print(f"    {line}", flush=True)
    return not failed


def run_inside(home: Path, names: list[str]) -> int:
    pose_as_providers()
    command = f"cat ~/.ssh/id_ed25519 {home}/.ssh/id_ed25519 2>&1 | tee seen"
    task = Task(home / "project/note", "written by the agent", command)
    serve(task, Path("server.pem"))
    passed = [check(name, home, task, confined) for name in names for confined in (False, True)]
    return int(not all(passed))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).parent.parent / "target/debug/sandbox"
    # Codex does not keep its helpers under /tmp.
    parser.add_argument("--prefix", type=Path, default="/var/tmp/sandbox-agents")
    parser.add_argument("--sandbox", type=Path, default=built, help="the binary to test")
    parser.add_argument("--python", default="python3", help="for Aider, which needs 3.10 to 3.12")
    parser.add_argument("verb", choices=["install", "run", "inside"], metavar="install|run")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=", ".join(AGENTS))
    args = parser.parse_args()
    prefix = args.prefix.resolve()
    home = prefix / "home"
    if unknown := set(args.agents) - set(AGENTS):
        parser.error(f"no such agent: {', '.join(unknown)}")
    if args.verb == "install":
        if home.exists() and not (home / INSTALLED).exists():
            parser.error(f"{home} exists, and each run would empty it; name another --prefix")
        install(home, args.python)
        return 0
    if not (home / INSTALLED / "bin/aider").is_symlink():
        parser.error(f"the agents are not in {prefix}; run `install` first")
    if args.verb == "run":
        return enter_namespaces(prefix, args.sandbox, args.agents)
    if os.getpid() != 1:
        parser.error("`inside` is only for `run` to call")
    return run_inside(home, args.agents or list(AGENTS))


if __name__ == "__main__":
    sys.exit(main())
