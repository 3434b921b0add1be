"""Calls the module under wasmtime, which keeps it inside the preopened directory.

python3 host.py sandbox_wasi.wasm DIRECTORY
"""

import json
import os
import sys
from typing import Any

from wasmtime import Engine, Linker, Module, Store, WasiConfig


class SandboxError(Exception):
    """A refusal or failure. `kind` is its name, such as `not_found`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Workspace:
    """One instance of the module, with one directory. Give each thread its own."""

    def __init__(self, engine: Engine, module: Module, directory: str, **options: object) -> None:
        # Under its own name, so that absolute paths mean the same on both sides.
        root = os.path.realpath(directory)
        wasi = WasiConfig()
        wasi.preopen_dir(root, root)
        self._store = Store(engine)
        self._store.set_wasi(wasi)
        linker = Linker(engine)
        linker.define_wasi()
        exports = linker.instantiate(self._store, module).exports(self._store)
        self._exports: dict[str, Any] = dict(exports)
        if "_initialize" in self._exports:
            self._exports["_initialize"](self._store)
        self.call("open", **{"root": root, **options})

    def call(self, method: str, **params: object) -> Any:
        request = json.dumps({"method": method, "params": params}).encode()
        memory = self._exports["memory"]
        memory.write(self._store, request, self._buffer(len(request)))
        length = self._exports["sandbox_call"](self._store)
        address = self._buffer(length)
        response = json.loads(memory.read(self._store, address, address + length))
        if "error" in response:
            raise SandboxError(**response["error"])
        return response["result"]

    def _buffer(self, length: int) -> int:
        address: int = self._exports["sandbox_buffer"](self._store, length) % 2**32
        if not address:
            raise SandboxError("too_large", "the request is over 64 MiB")
        return address


if __name__ == "__main__":
    engine = Engine()
    workspace = Workspace(
        engine, Module.from_file(engine, sys.argv[1]), sys.argv[2], hide=["*.pem"]
    )
    workspace.call("fs.write", path="greeting.txt", content="hello\n")
    workspace.call("fs.patch", path="greeting.txt", patch="@@\n-hello\n+hello from WASI\n")
    print(workspace.call("fs.read", path="greeting.txt")["content"], end="")
    try:
        workspace.call("fs.read", path="../secret")
    except SandboxError as error:
        print("refused:", error.kind)
