"""Maturin's build backend, with the binary added: $SANDBOX_BIN, or else a new release build."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

DATA = Path("wheel-data")


def build_wheel(*arguments: Any, **options: Any) -> str:
    binary = os.environ.get("SANDBOX_BIN") or build_binary()
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(binary, DATA / "scripts/sandbox")
        return str(maturin.build_wheel(*arguments, **options))
    finally:
        shutil.rmtree(DATA)


def build_binary() -> str:
    cargo = "cargo build --locked --release --package sandbox --bin sandbox"
    output = subprocess.check_output([*cargo.split(), "--message-format=json-render-diagnostics"])
    built: list[str | None] = [json.loads(line).get("executable") for line in output.splitlines()]
    return next(filter(None, built))
