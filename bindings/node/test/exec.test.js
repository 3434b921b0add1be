import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";

import { exec, run, Workspace } from "sandbox";

import { installed, node, project, script } from "./fixture.js";

test("a whitelisted tool has input, output and an exit code", async (t) => {
  const { workspace } = project(t);
  const found = await exec("grep", ["t"], { workspace, input: "one\ntwo\n" });
  assert.deepEqual(found, {
    exitCode: 0,
    stdout: "two\n",
    stderr: "",
    truncated: false,
    timedOut: false,
  });
  assert.equal((await exec("grep", ["t"], { workspace })).exitCode, 1);
});

test("other programs and outside files are refused", async (t) => {
  const { workspace, decoy } = project(t);
  await assert.rejects(exec("sh", ["-c", "true"], { workspace }), { kind: "command_not_allowed" });
  assert.equal(execFileSync("cat", [decoy]).toString(), "secret");
  const { exitCode, stdout } = await exec("cat", [decoy], { workspace });
  assert.deepEqual([exitCode, stdout], [1, ""]);
});

test("a notice of a weak guard reaches stderr", (t) => {
  const { workspace } = project(t);
  fs.writeFileSync(`${workspace}/.env`, "KEY=secret\n");
  fs.linkSync(`${workspace}/.env`, `${workspace}/twin`);
  const words = script('await sandbox.exec("ls")');
  const { stderr } = spawnSync(node, words, { cwd: workspace, encoding: "utf8" });
  assert.match(stderr, /^sandbox: .*other hard links/);
});

test("a tool can be run from inside", async (t) => {
  const { workspace } = project(t);
  fs.writeFileSync(`${workspace}/a`, "one");
  const words = script(
    'console.log((await (await sandbox.Workspace.connect()).exec("cat", ["a"])).stdout)',
  );
  const { stdout, stderr } = await run(node, words, { workspace, read: [installed] });
  assert.equal(stdout, "one\n", stderr);
});

test("a tool holds up no other call, and an abort ends it alone", async (t) => {
  const { workspace } = project(t);
  execFileSync("mkfifo", ["one", "two"], { cwd: workspace });
  const files = await Workspace.open(workspace, { timeout: 6_000_000 });
  t.after(() => files.close());
  const controller = new AbortController();
  const aborted = files.exec("cat", ["one"], { signal: controller.signal });
  const spared = files.exec("cat", ["two"]);
  const one = await fs.promises.open(`${workspace}/one`, "w");
  const two = await fs.promises.open(`${workspace}/two`, "w");
  void files.write("a", "written");
  assert.equal((await files.exec("cat", ["a"])).stdout, "written");

  controller.abort();
  await assert.rejects(aborted, { name: "AbortError" });
  const writeOn = async () => {
    for (;;) await one.write("x");
  };
  await assert.rejects(writeOn, { code: "EPIPE" });
  await two.write("spared");
  await Promise.all([one.close(), two.close()]);
  assert.equal((await spared).stdout, "spared");
  await assert.rejects(exec("ls", [], { workspace, signal: controller.signal }), {
    name: "AbortError",
  });
});
