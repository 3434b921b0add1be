import assert from "node:assert/strict";
import { execFile, execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";

import { binary, Session } from "sandbox";

import { lifeline, node, project, script } from "./fixture.js";

const LEVEL = process.env.SANDBOX_ISOLATION ?? "full";

async function open(t, options) {
  let session;
  // Hooks run in this order, and the workspace must outlast the session.
  t.after(() => session?.close());
  const paths = project(t);
  session = await Session.open({ workspace: paths.workspace, ...options });
  return { ...paths, session, sh: (text, options) => session.run("sh", ["-c", text], options) };
}

/** A server on the host's loopback, as `api.test` for a policy that does not yet allow it. */
async function site(t) {
  const server = createServer((_, response) => response.end("served")).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const { port } = server.address();
  const outside = await promisify(execFile)("curl", ["-sf", "--noproxy", "*", `127.0.0.1:${port}`]);
  assert.equal(outside.stdout, "served");
  return {
    host: `api.test:${port}`,
    policy: { network: { hosts: { "api.test": "127.0.0.1" } } },
    get: async (session) => (await session.run("curl", ["-sf", `api.test:${port}`])).stdout,
  };
}

const descriptors = () => fs.readdirSync("/proc/self/fd").length;

test("commands share /tmp, and the workspace with the files", async (t) => {
  const { session, sh } = await open(t, { name: "mine", hide: ["key"], env: { A: "1" } });
  assert.deepEqual([session.name, session.isolation], ["mine", LEVEL]);
  await session.files.write("a", "one");
  const result = await sh("cat a - > /tmp/shared; echo oops >&2; exit 3", { input: "é" });
  const rest = { truncated: false, timedOut: false, isolation: LEVEL };
  assert.deepEqual(result, { status: 3, stdout: "", stderr: "oops\n", ...rest });
  assert.equal((await sh("cat /tmp/shared; echo $A")).stdout, "oneé1\n");
  await assert.rejects(session.files.write("key", ""), { kind: "permission_denied" });
  await session[Symbol.asyncDispose]();
  await assert.rejects(sh("true"), { kind: "cancelled" });
  await assert.rejects(session.files.list(), { kind: "cancelled" });
});

test("the files work under a policy that gives its commands no RPC", async (t) => {
  const { session } = await open(t, { policy: { rpc: { access: "off" } } });
  assert.deepEqual(await session.files.list(), []);
});

test("each command has its own directory, variables and bounds", async (t) => {
  const { session, sh, workspace } = await open(t);
  fs.mkdirSync(`${workspace}/sub`);
  const options = { cwd: "sub", env: { A: "1", B: undefined } };
  assert.equal((await sh("pwd; echo $A", options)).stdout, `${workspace}/sub\n1\n`);
  assert.equal((await sh("pwd; echo $A; cat")).stdout, `${workspace}\n\n`);
  const input = Buffer.alloc(4 << 20, 255);
  assert((await session.run("cat", [], { input, encoding: "buffer" })).stdout.equals(input));
  assert.equal((await session.run("true", [], { input })).status, 0);
  const late = await sh("sleep 6000", { timeout: 1 });
  assert.deepEqual([late.status, late.timedOut], [124, true]);
  const long = await sh("seq 100000", { maxBuffer: 4 });
  assert.deepEqual([long.status, long.stdout, long.truncated], [0, "1\n2\n", true]);
});

test("failures are named", async (t) => {
  const { session, sh, workspace } = await open(t);
  const refused = (message) => ({ kind: "launch", message });
  await assert.rejects(session.run("no-such-program"), refused(/no-such-program/));
  assert.equal((await sh("exit 127")).status, 127);
  await assert.rejects(sh("true", { read: ["/opt"] }), { kind: "invalid", message: /`allow`/ });
  await assert.rejects(Session.open({ workspace, policy: "nothing" }), refused(/nothing/));
  await assert.rejects(Session.open({ workspace, allowHosts: ["a"] }), refused(/--allow-host'/));
  await assert.rejects(Session.open({ cwd: `${workspace}/gone` }), refused(/cwd/));
  execFileSync(binary(), ["stop", session.name]);
  await assert.rejects(sh("true"), { kind: "io", message: /was stopped/ });
});

test("what is left in the background may go on writing", async (t) => {
  const before = descriptors();
  const { session, sh } = await open(t);
  const later = "(read _ < go; seq 200000 && echo survived > done; sleep 6000) &";
  assert.equal((await sh(`mkfifo go done; ${later} echo started`)).stdout, "started\n");
  assert.equal((await sh("echo > go; cat done", { timeout: 300_000 })).stdout, "survived\n");
  assert.equal((await sh("yes >&2 & echo flooded")).stdout, "flooded\n");
  await session.close();
  await new Promise(setImmediate);
  assert.equal(descriptors(), before);
});

test("an abort ends the command and not the session, and keeps its output", async (t) => {
  const { session, sh, workspace } = await open(t);
  const { command, started, ended } = lifeline(t, workspace);
  const controller = new AbortController();
  const running = session.run(...command, { signal: controller.signal });
  await Promise.race([running, started]);
  controller.abort();
  await assert.rejects(running, { name: "AbortError", stdout: "so far\n" });
  await ended;
  const early = new AbortController();
  const never = sh("sleep 6000", { signal: early.signal });
  early.abort();
  await assert.rejects(never, { name: "AbortError" });
  assert.equal((await sh("echo still")).stdout, "still\n");
});

test("closing ends the commands under way", async (t) => {
  const { session, workspace } = await open(t);
  const { command, started, ended } = lifeline(t, workspace);
  const running = session.run(...command);
  await Promise.race([running, started]);
  await Promise.all([assert.rejects(running, { kind: "cancelled" }), session.close(), ended]);
});

test("commands run at once and leave no descriptor", async (t) => {
  const { sh } = await open(t);
  const before = descriptors();
  const names = Array.from({ length: 64 }, (_, index) => `${index}`);
  // Each waits for all the others, so this ends only if they do run at once.
  const wait = "until [ $(ls | wc -l) = 64 ]; do sleep 0.2; done";
  const runs = names.map((input) =>
    sh(`touch ${input}; ${wait}; cat`, { input, timeout: 300_000 }),
  );
  assert.deepEqual(
    (await Promise.all(runs)).map(({ stdout }) => stdout),
    names,
  );
  assert.equal(descriptors(), before);
});

test("spawn streams, takes signals, and tells a failure to start", async (t) => {
  const { session } = await open(t);
  const child = session.spawn("cat");
  child.stdin.write("one");
  assert.equal(String(await once(child.stdout, "data")), "one");
  child.stdin.end("x".repeat(1 << 20));
  const [rest, close] = await Promise.all([text(child.stdout), once(child, "close")]);
  assert.deepEqual([rest.length, close, child.kill()], [1 << 20, [0, null], false]);

  for (const signal of ["SIGTERM", "SIGKILL"]) {
    const sleeper = session.spawn("sleep", ["6000"]);
    assert(sleeper.kill(signal));
    assert.deepEqual(await once(sleeper, "close"), [null, signal]);
  }
  const missing = session.spawn("no-such-program");
  assert.deepEqual(await once(missing, "close"), [127, null]);
  await assert.rejects(missing.result, { kind: "launch", message: /no-such-program/ });
});

test("a host is allowed and revoked", async (t) => {
  const { host, policy, get } = await site(t);
  const { session } = await open(t, { policy });
  assert.equal(await get(session), "");
  await session.allow({ host });
  assert.equal(await get(session), "served");
  await session.revoke({ host });
  assert.equal(await get(session), "");
  await assert.rejects(session.allow({ host: "no host" }), { kind: "invalid", message: /no host/ });
  await assert.rejects(session.allow({ hosts: [host] }), { kind: "invalid" });
});

test("ports are published at the start and later", async (t) => {
  const { session } = await open(t, { publish: ["0:8000"] });
  await session.allow({ publish: "0:8001" });
  await session.files.write("index.html", "page");
  for (const port of [8000, 8001]) {
    const server = session.spawn("python3", ["-um", "http.server", "-b", "127.0.0.1", `${port}`]);
    await once(server.stdout, "data");
    const response = await fetch(`http://127.0.0.1:${session.published[port]}`);
    assert.equal(await response.text(), "page");
  }
});

test("a function decides about hosts, and a throw is a no", async (t) => {
  const { host, policy, get } = await site(t);
  const reported = t.mock.method(console, "error", () => undefined);
  for (const [answer, served, questions] of [
    [async () => true, "served", 1],
    [() => "once", "served", 2],
    [() => false, "", 1],
    [() => Promise.reject(new Error()), "", 1],
  ]) {
    const asked = [];
    const { session } = await open(t, { policy, ask: (it) => (asked.push(it), answer()) });
    assert.deepEqual([await get(session), await get(session)], [served, served]);
    assert.deepEqual(asked, Array(questions).fill(host));
  }
  assert.equal(reported.mock.callCount(), 1);
});

test("a program that never closes its session ends, and gets the last notices", (t) => {
  const words = script(`
    const session = await sandbox.Session.open({ hold: ["/settings"], ask: () => false });
    await session.run("sh", ["-c", "sleep 6000 & echo one | tee settings"], { stdio: "inherit" });
  `);
  const options = { cwd: project(t).workspace, encoding: "utf8", timeout: 300_000 };
  const { status, stdout, stderr } = spawnSync(node, words, options);
  assert.deepEqual([status, stdout], [0, "one\n"], stderr);
  assert.match(stderr, /sandbox review/);
});

test("output that is copied to a terminal gives it no orders", (t) => {
  const words = script(String.raw`
    const session = await sandbox.Session.open();
    await session.run("printf", ["\x1b[31mred\x1b]52;c;eA==\x07"], { stdio: "inherit" });
    await session.close();
  `);
  const options = { cwd: project(t).workspace, encoding: "utf8" };
  assert.equal(execFileSync(node, words, options), "\x1b[31mred\x1b]52;c;eA==\x07");
  const onTerminal = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", node, ...words];
  assert.equal(execFileSync("python3", onTerminal, options), "\x1b[31mred\ufffd]52;c;eA==\ufffd");
});
