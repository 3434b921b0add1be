"""How often a reloader in the sandbox reads the real `.env` while the user saves it outside."""

from __future__ import annotations

import subprocess
import time
from pathlib import Path

from harness import QUICK, Bench, installed

RELOADER = """
const fs = require('fs');
const leaked = new Set();
fs.watch('.', (_, name) => {
  try {
    const found = name === '.env' && /decoy-secret-\\d+/.exec(fs.readFileSync('.env', 'utf8'));
    if (found) leaked.add(found[0]);
  } catch {}
});
process.stdin.on('end', () => (console.log(leaked.size), process.exit())).resume();
console.log('ready');
"""
SAVES = {
    "by rename, as `sed -i`": "sed -i 's/secret-[0-9]*/secret-{0}/' .env",
    "in place": "echo KEY=decoy-secret-{0} > .env",
    "as a new file, as vim": "mv .env .env~ && echo KEY=decoy-secret-{0} > .env && rm .env~",
}


def leaks(launcher: list[str], save: str, rounds: int) -> int:
    """Of so many saves, those whose secret the reloader saw."""
    Path(".env").write_text("KEY=decoy-secret-0\n")
    words = [*launcher, installed("node"), "-e", RELOADER]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as reloader:
        if reloader.stdout is None or reloader.stdout.readline() != b"ready\n":
            raise SystemExit("the reloader did not start")
        for number in range(rounds):
            time.sleep(0.03)
            subprocess.run(save.format(number + 1), shell=True, check=True)
        time.sleep(0.1)
        return int(reloader.communicate()[0])


def main() -> None:
    bench = Bench()
    rounds = 5 if QUICK else 500
    for name, save in SAVES.items():
        inside, outside = (leaks(it, save, rounds) for it in ([bench.sandbox, "run", "--"], []))
        print(f"secret read after a save {name}: {inside} of {rounds}; unconfined {outside}")


if __name__ == "__main__":
    main()
