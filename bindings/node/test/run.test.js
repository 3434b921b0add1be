import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { run, spawn } from "sandbox";

import { node, project, script } from "./fixture.js";

const sh = (text, options) => run("sh", ["-c", text], options);

test("a run has input, output and a status", async (t) => {
  const { workspace } = project(t);
  const result = await sh("tee a; echo oops >&2; exit 3", {
    workspace,
    input: "é",
    isolation: "full",
  });
  const rest = { truncated: false, timedOut: false, isolation: "full" };
  assert.deepEqual(result, { status: 3, stdout: "é", stderr: "oops\n", ...rest });
  assert.equal(fs.readFileSync(`${workspace}/a`, "utf8"), "é");
  const input = Buffer.alloc(1 << 20, 255);
  assert((await run("cat", [], { workspace, input, encoding: "buffer" })).stdout.equals(input));
  assert.equal((await run("true", [], { workspace, input })).status, 0);
  assert.equal((await run("cat", [], { cwd: workspace })).stdout, "");
});

test("a file outside is out of reach until it is granted", async (t) => {
  const { workspace, decoy } = project(t);
  assert.equal(execFileSync("cat", [decoy]).toString(), "secret");
  assert.equal((await sh(`cat ${decoy}; echo x > ${decoy}`, { workspace })).stdout, "");
  assert.equal((await run("cat", [decoy], { workspace, read: [decoy] })).stdout, "secret");
});

test("only the variables that are given arrive", async (t) => {
  const { workspace } = project(t);
  process.env.TOKEN = "secret";
  const env = { GIVEN: "a b=c", TOKEN: undefined };
  assert.equal((await sh('echo "$GIVEN,$TOKEN"', { workspace, env })).stdout, "a b=c,\n");
});

test("a failure to launch rejects, and a command cannot imitate one", async (t) => {
  const { workspace } = project(t);
  const refused = (message) => ({ name: "SandboxError", kind: "launch", message });
  await assert.rejects(run("no-such-program", [], { workspace }), refused(/no-such-program/));
  await assert.rejects(
    run("true", [], { workspace, policy: "no-such-policy" }),
    refused(/no-such-policy/),
  );
  await assert.rejects(
    run("true", [], { workspace, allowHosts: ["a.test"] }),
    refused(/--allow-host'/),
  );
  const forged = await sh(`echo '{"error": "forged"}' >&3; exit 125`, { workspace });
  assert.equal(forged.status, 125);
  assert.equal((await sh("exit 124", { workspace })).timedOut, false);
});

test("time and output are bounded", async (t) => {
  const { workspace } = project(t);
  const late = await run("sleep", ["600"], { workspace, timeout: 50 });
  assert.deepEqual([late.status, late.timedOut], [124, true]);
  const long = await run("seq", ["100000"], { workspace, maxBuffer: 4 });
  assert.deepEqual([long.status, long.stdout, long.truncated], [0, "1\n2\n", true]);
});

test("an abort ends even a command that ignores SIGTERM", async (t) => {
  const { workspace } = project(t);
  const controller = new AbortController();
  const options = { workspace, signal: controller.signal };
  const running = sh("trap '' TERM; touch started; sleep 6000", options);
  while (!fs.existsSync(`${workspace}/started`)) await Promise.race([running, setTimeout(5)]);
  controller.abort();
  await assert.rejects(running, { name: "AbortError" });
  await assert.rejects(sh("touch late", options), { name: "AbortError" });
  assert.deepEqual(fs.readdirSync(workspace), ["started"]);
});

test("a command can inherit our streams", (t) => {
  const words = script('await sandbox.run("cat", [], { stdio: "inherit" })');
  assert.equal(
    execFileSync(node, words, { cwd: project(t).workspace, input: "one" }).toString(),
    "one",
  );
});

test("spawn streams", async (t) => {
  const child = spawn("cat", [], { workspace: project(t).workspace });
  child.stdin.write("one");
  assert.equal(String(await once(child.stdout, "data")), "one");
  child.stdin.end();
  assert.deepEqual(await once(child, "close"), [0, null]);
});
