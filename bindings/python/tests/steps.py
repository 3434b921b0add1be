"""Takes the conformance suite's steps, and spells the answers as the RPC does."""

import base64
import dataclasses

import sandbox


def spell(data):
    try:
        return {"content": data.decode(), "encoding": "utf-8"}
    except UnicodeDecodeError:
        return {"content": base64.b64encode(data).decode(), "encoding": "base64"}


def call(workspace, name, params):
    method = getattr(workspace, name)
    if name in ("write", "append"):
        content = params["content"]
        is_base64 = params.get("encoding") == "base64"
        method(params["path"], base64.b64decode(content) if is_base64 else content)
        return {"bytes": len(base64.b64decode(content) if is_base64 else content.encode())}
    result = method(**params)
    match name:
        case "read":
            return spell(result)
        case "patch":
            return {"files": result}
        case "diff" | "exists":
            return {name: result}
        case "info":
            return dataclasses.asdict(result)
        case "list":
            return {"entries": [dataclasses.asdict(entry) for entry in result]}
        case "history":
            return {"records": [dataclasses.asdict(it) | {"time": None} for it in result]}
    return {}


def take(workspace, step):
    try:
        return {"result": call(workspace, step["method"].removeprefix("fs."), step["params"])}
    except sandbox.SandboxError as error:
        return {"error": error.kind, "message": str(error)}
