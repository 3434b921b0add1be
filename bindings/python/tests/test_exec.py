import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandbox
from sandbox import Workspace


def test_a_tool_has_input_output_and_an_exit_code(root):
    found = sandbox.exec(["grep", "t"], input="one\ntwo\n")
    assert found == sandbox.ExecResult(0, "two\n", "", truncated=False, timed_out=False)
    assert sandbox.exec(["wc", "-c"], input=b"\xff\0").stdout == "2\n"
    assert sandbox.exec(["grep", "t"], workspace=root).exit_code == 1


def test_other_programs_and_outside_files_are_refused(decoy):
    with pytest.raises(sandbox.CommandNotAllowedError, match="grep"):
        sandbox.exec(["sh", "-c", "true"])
    with pytest.raises(ValueError, match="no shell"):
        sandbox.exec("ls -l")
    refused = sandbox.exec(["cat", decoy])
    assert (refused.exit_code, refused.stdout) == (1, "")


def test_the_policy_sets_the_whitelist_and_the_limits(root, policy):
    rules = policy('exec.allow = ["sleep", "yes"]\nlimits.output = "4"')
    assert sandbox.exec(["sleep", "6000"], policy=rules, timeout=0.05).timed_out
    flood = sandbox.exec(["yes"], policy=rules)
    assert (flood.stdout, flood.truncated) == ("y\ny\n", True)


def test_a_tool_is_no_way_round_the_rules_or_the_question(root):
    (root / "a").write_text("one")
    edit, answers = ["sed", "-i", "s/one/two/", "a"], [True, False]
    assert Workspace(read_only=True).exec(edit).exit_code != 0
    workspace = Workspace(confirm=["write"], ask=lambda _: answers.pop())
    pytest.raises(sandbox.CancelledError, workspace.exec, edit)
    assert (root / "a").read_text() == "one"
    workspace.exec(edit)
    assert (root / "a").read_text() == "two"
    assert [(it.action, it.approved) for it in workspace.history()] == [
        ("exec", False),
        ("exec", True),
    ]


def test_closing_ends_a_tool_that_another_thread_runs(root):
    os.mkfifo(root / "pipe")
    workspace = Workspace(timeout=6000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(workspace.exec, ["cat", "pipe"])
        with open(root / "pipe", "w"):
            workspace.close()
            pytest.raises(sandbox.CancelledError, running.result)


def test_a_tool_can_be_run_from_inside(inside):
    script = 'print(sandbox.Workspace.connect().exec(["tr", "a", "b"], "a").stdout)'
    assert inside(script) == "b\n"
