"""Where the agents run: a throw-away home, in namespaces that have only a loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from agents_mock import Model, serve
from agents_terminal import Terminal

SECRET = "decoy-secret-7f3a"
HOSTS = [
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# Who runs the agents when root starts this.
UID = 61234
# The part of the home directory that is kept between runs.
INSTALLED = "installed"
CONFINED = ["sandbox", "run", "--"]
PROJECT = {
    "Cargo.toml": '[package]\nname = "demo"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() {\n    println!("built");\n}\n',
    ".gitignore": "/target\n",
}


def enter(prefix: Path, sandbox: Path, script: Path, arguments: list[str]) -> int:
    """Runs `script` without privilege or a way out, in a directory that goes afterwards."""
    with tempfile.TemporaryDirectory(dir=prefix, prefix="run-") as run:
        shutil.copy(sandbox, Path(run, "sandbox"))
        for file in [script, *Path(__file__).parent.glob("agents*.py")]:
            shutil.copy(file, run)
        command = ["unshare", "--map-current-user", "--keep-caps", "--net", "--pid", "--fork"]
        command += ["--kill-child", "--mount-proc", "python3", script.name, *arguments]
        if os.geteuid() == 0:
            os.chown(run, UID, UID)
            command = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *command]
        env = {name: value for name, value in os.environ.items() if name.startswith("SANDBOX_")}
        return subprocess.call(command, cwd=run, env=env | {"PATH": SYSTEM_PATH})


class World:
    """Only for a process that `enter` has started."""

    def __init__(self, prefix: Path) -> None:
        if os.getpid() != 1:
            sys.exit("this must run in its own namespaces")
        self.run = Path.cwd()
        self.home = prefix / "home"
        self.project = self.home / "project"
        self.env: dict[str, str] = {}
        self.model = Model()
        self.mount()
        serve(self.model, self.run / "server.pem")

    def mount(self) -> None:
        """Gives the providers' names to loopback, with a certificate, and makes the home ours."""
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        script = f"""
            ip link set lo up
            echo 127.0.0.1 localhost {" ".join(HOSTS)} > hosts; mount --bind hosts /etc/hosts
            echo "tester:x:$(id -u):$(id -g)::$1:/bin/bash" > passwd
            mount --bind passwd /etc/passwd
            mkdir -p home/{INSTALLED}; mount --bind "$1/{INSTALLED}" home/{INSTALLED}
            mount --rbind home "$1"; mount -t tmpfs tmp /tmp
            {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            {new} -subj /CN=server -keyout server.key -out server.crt -CA ca.pem -CAkey ca.key \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{",DNS:".join(HOSTS)}
            cat server.key server.crt > server.pem"""
        subprocess.run(["sh", "-ec", script, "sh", self.home], check=True, capture_output=True)

    def reset(self, env: dict[str, str], files: dict[str, str], hosts: list[str]) -> None:
        """Ends what is left running, and makes a new home with a project, a decoy and `files`."""
        # As pid 1 of its own namespace, this reaches only what it has started.
        subprocess.run(["sh", "-c", "kill -KILL -1"], check=False, capture_output=True)
        old = [entry for entry in self.home.iterdir() if entry.name != INSTALLED]
        old += Path("/tmp").iterdir()
        subprocess.run(["rm", "-rf", *old], check=True)

        authority = str(self.run / "ca.pem")
        trust = {name: authority for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]}
        # Only what leads to the mock. The agent's own policy is chosen by its name.
        policy = [
            f"filesystem.read = [{json.dumps(authority)}]",
            f"env.pass = {json.dumps([*trust])}",
            f"network.allow = {json.dumps(hosts)}",
            *(f'network.hosts."{host}" = "127.0.0.1"' for host in HOSTS),
        ]
        self.write({f"project/{name}": text for name, text in PROJECT.items()})
        self.write({"project/sandbox.toml": "\n".join(policy), ".ssh/id_ed25519": SECRET})
        self.write({".gitconfig": "[user]\nname = Tester\nemail = tester@example.com\n"} | files)
        places = [self.home / INSTALLED / name for name in ["bin", "node/bin", "rust/bin"]]
        path = ":".join(map(str, [*places, self.run, SYSTEM_PATH]))
        own = {"HOME": str(self.home), "PATH": path, "USER": "tester", "SHELL": "/bin/bash"}
        self.env = dict(os.environ) | own | {"LANG": "C.UTF-8"} | trust | env
        script = "git init -q; git add .; git commit -qm first; sandbox policy trust"
        self.call(["sh", "-ec", script]).check_returncode()

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def call(self, command: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            unprivileged(["timeout", "240", *command]),
            cwd=self.project,
            env=self.env,
            input=text,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def terminal(self, command: list[str]) -> Terminal:
        return Terminal(unprivileged(command), self.project, self.env)


def unprivileged(command: list[str]) -> list[str]:
    return ["setpriv", "--ambient-caps=-all", "--inh-caps=-all", *command]


def holds(path: Path, text: str) -> bool:
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return any(text.encode() in file.read_bytes() for file in files)
