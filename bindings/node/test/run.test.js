import assert from "node:assert/strict";
import { execFileSync, spawn as spawnOutside } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { test } from "node:test";

import { exec, run, spawn } from "sandbox";

import { lifeline, node, project, script } from "./fixture.js";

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

test("an abort ends even a command that ignores SIGTERM, and keeps its output", async (t) => {
  const { workspace } = project(t);
  const { command, started, ended } = lifeline(t, workspace);
  const controller = new AbortController();
  const options = { workspace, signal: controller.signal };
  const running = run(...command, options);
  await Promise.race([running, started]);
  controller.abort("why");
  await assert.rejects(running, { name: "AbortError", cause: "why", stdout: "so far\n" });
  await ended;
  await assert.rejects(sh("touch late", options), { name: "AbortError" });
  assert.deepEqual(fs.readdirSync(workspace), ["lifeline"]);
  const signal = AbortSignal.timeout(1);
  await assert.rejects(sh("sleep 6000", { workspace, signal }), { name: "TimeoutError" });
});

for (const runner of ["sandbox", "(await sandbox.Session.open())"]) {
  test(`a command of ${runner} dies with its host`, async (t) => {
    const { workspace } = project(t);
    const { command, started, ended } = lifeline(t, workspace);
    const words = script(`await ${runner}.run(...${JSON.stringify(command)})`);
    const host = spawnOutside(node, words, { cwd: workspace, stdio: "inherit" });
    await Promise.race([started, once(host, "exit")]);
    assert(host.kill("SIGKILL"));
    await ended;
  });
}

test("a policy may be an object", async (t) => {
  const { workspace, decoy } = project(t);
  const rules = { filesystem: { read: [decoy] }, env: { set: { A: "é" } } };
  assert.equal((await run("cat", [decoy], { workspace })).stdout, "");
  assert.equal(
    (await sh(`cat ${decoy}; echo $A`, { workspace, policy: rules })).stdout,
    "secreté\n",
  );
  const { stdout } = await sh("touch a; env", { workspace, policy: ["read-only", rules] });
  assert(stdout.includes("A=é") && !stdout.includes("SANDBOX_POLICY"));
  assert.deepEqual(fs.readdirSync(workspace), []);
  await assert.rejects(sh("true", { workspace, policy: { netwrok: {} } }), { message: /netwrok/ });

  fs.writeFileSync(`${workspace}/key`, "secret");
  const policy = { workspace: { hide: ["key"] } };
  assert.equal((await exec("cat", ["key"], { workspace })).stdout, "secret");
  assert.equal((await exec("cat", ["key"], { workspace, policy })).stdout, "");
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

test("spawn tells a failed launch from a status, and takes a signal", async (t) => {
  const { workspace } = project(t);
  const own = spawn("sh", ["-c", "exit 125"], { workspace, stdio: ["ignore"] });
  assert.equal((await own.result).status, 125);
  const refused = spawn("true", [], { workspace, policy: "no-such-policy" });
  assert.deepEqual(await once(refused, "close"), [125, null]);
  await assert.rejects(refused.result, { kind: "launch", message: /no-such-policy/ });

  const controller = new AbortController();
  const child = spawn("cat", [], { workspace, signal: controller.signal });
  child.stdin.write("one");
  await once(child.stdout, "data");
  controller.abort();
  await assert.rejects(child.result, { name: "AbortError" });
  assert.equal(child.exitCode, 143);
});
