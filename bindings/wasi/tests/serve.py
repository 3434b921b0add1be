"""Lets the tests call the Python example: one request a line. `new` starts a new instance."""

import json
import sys

from host import SandboxError, Workspace
from wasmtime import Engine, Module

engine = Engine()
module = Module.from_file(engine, sys.argv[1])
for line in sys.stdin:
    method, params = json.loads(line)
    try:
        if method == "new":
            workspace = Workspace(engine, module, **params)
            response = {}
        else:
            response = {"result": workspace.call(method, **params)}
    except SandboxError as error:
        response = {"error": {"kind": error.kind, "message": str(error)}}
    print(json.dumps(response), flush=True)
