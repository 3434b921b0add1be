"""The conformance suite. Its README.md describes the cases."""

import base64
import json
import os
from pathlib import Path

import pytest
import sandbox
from steps import spell, take

SUITE = Path(__file__).parents[3] / "tests/conformance"
CASES = [case for file in sorted(SUITE.glob("*.json")) for case in json.loads(file.read_bytes())]
assert CASES
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


@each_case
def test_the_workspace_conforms(case, root):
    def answers(steps, options):
        workspace = sandbox.Workspace(root, **options)
        return [take(workspace, step) for step in steps]

    check(case, root, answers)


@each_case
def test_the_client_conforms(case, root, inside):
    def answers(steps, options):
        script = (
            "import json, steps\n"
            "workspace = sandbox.Workspace.connect()\n"
            "print(json.dumps([steps.take(workspace, step) for step in json.loads(input())]))"
        )
        # Only `full` isolation can keep hidden files from the command itself.
        return json.loads(inside(script, input=json.dumps(steps), isolation="full", **options))

    check(case, root, answers)


def check(case, root, answers):
    before = case.get("before", {})
    for name, node in before.items():
        make(Path(os.path.normpath(root / name)), node)
    steps = json.loads(json.dumps(case["steps"]).replace("$ROOT", str(root)))
    for step, answer in zip(steps, answers(steps, case.get("options", {})), strict=True):
        assert answer.get("error") == step.get("error"), (step, answer)
        assert step.get("message", "") in answer.get("message", "")
        if "result" in step:
            assert narrow(answer["result"], step["result"]) == step["result"]
    wanted = before | case.get("after", {})
    assert dict(survey(root, root.parent)) == {k: v for k, v in wanted.items() if v is not None}


def narrow(found, wanted):
    """`found`, with only the keys that `wanted` has."""
    if isinstance(wanted, dict):
        return {key: narrow(found[key], value) for key, value in wanted.items()}
    if isinstance(wanted, list):
        return [narrow(*pair) for pair in zip(found, wanted, strict=True)]
    return found


def make(path, node):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(node, str):
        path.write_bytes(node.encode())
    elif "base64" in node:
        path.write_bytes(base64.b64decode(node["base64"]))
    elif "link" in node:
        path.symlink_to(node["link"])
    else:
        path.mkdir()


def survey(root, path):
    name = os.path.relpath(path, root)
    if path.is_symlink():
        yield name, {"link": os.readlink(path)}
    elif path.is_file():
        content, encoding = spell(path.read_bytes()).values()
        yield name, {"base64": content} if encoding == "base64" else content
    elif children := list(path.iterdir()):
        for child in children:
            yield from survey(root, child)
    elif path != root:
        yield name, {}
