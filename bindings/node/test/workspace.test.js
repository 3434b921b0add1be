import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";

import { Workspace, run } from "sandbox";

import { conformance, spell } from "../../../tests/conformance/runner.mjs";
import { installed, node, project, script } from "./fixture.js";

async function open(t, root, options) {
  const workspace = await Workspace.open(root, options);
  t.after(() => workspace.close());
  return workspace;
}

conformance("Workspace", async (root, { read_only: readOnly, ...patterns }, t) => {
  const files = await open(t, root, { readOnly, ...patterns });
  const put = async (method, { path, content, encoding }) => {
    const contents = encoding ? Buffer.from(content, encoding) : content;
    await files[method](path, contents);
    return { bytes: Buffer.byteLength(contents) };
  };
  const methods = {
    "fs.read": async ({ path, ...range }) => spell(await files.read(path, range)),
    "fs.write": (params) => put("write", params),
    "fs.append": (params) => put("append", params),
    "fs.patch": async ({ patch, path }) => ({ files: await files.patch(patch, path) }),
    "fs.diff": async (params) => ({ diff: await files.diff(params.old, params.new) }),
    "fs.list": async ({ path }) => ({ entries: await files.list(path) }),
    "fs.info": ({ path }) => files.info(path),
    "fs.exists": async ({ path, type }) => ({ exists: await files.exists(path, type) }),
    "fs.mkdir": ({ path }) => files.mkdir(path),
    "fs.copy": ({ source, destination }) => files.copy(source, destination),
    "fs.move": ({ source, destination }) => files.move(source, destination),
    "fs.delete": ({ path, recursive }) => files.delete(path, { recursive }),
    "fs.history": async () => ({ records: await files.history() }),
  };
  return (method, params) => methods[method](params);
});

test("text and times come as JavaScript has them", async (t) => {
  const { workspace } = project(t);
  const files = await open(t, workspace);
  const text = "\ufeffé😀\u2028\r\n".repeat(100_000);
  await files.write("text", text);
  assert((await files.readText("text")) === text);
  await files.write("bytes", new Uint8Array([1, 255, 2]).subarray(1));
  assert.deepEqual(await files.read("bytes"), Buffer.from([255, 2]));
  await assert.rejects(files.readText("bytes"), { kind: "invalid", message: /not UTF-8/ });
  fs.utimesSync(`${workspace}/text`, 1000, 1000);
  assert.deepEqual((await files.info("text")).modified, new Date(1_000_000));
});

test("each of many calls gets its own answer, around one that is refused unread", async (t) => {
  const files = await open(t, project(t).workspace);
  const names = Array.from({ length: 50 }, (_, index) => `${index}`);
  const writes = names.map((name) => files.write(name, name));
  const huge = assert.rejects(files.write("huge", Buffer.alloc(49 << 20)), { kind: "too_large" });
  assert.deepEqual(await Promise.all(names.map((name) => files.readText(name))), names);
  await Promise.all([...writes, huge]);
});

test("closing finishes the calls under way and refuses later ones", async (t) => {
  const { workspace } = project(t);
  const files = await Workspace.open(workspace);
  await Promise.all([files.write("a", "one"), files.close()]);
  assert.equal(fs.readFileSync(`${workspace}/a`, "utf8"), "one");
  await assert.rejects(files.read("a"), { kind: "cancelled" });
  await files[Symbol.asyncDispose]();
});

test("`ask` decides, may read meanwhile, and can be left by an abort", async (t) => {
  const { workspace } = project(t);
  let decide;
  const files = await open(t, workspace, { confirm: ["write"], ask: (it) => decide(it) });
  fs.writeFileSync(`${workspace}/a`, "one\n");
  const write = (ask) => ((decide = ask), files.write("a", "two\n"));
  await assert.rejects(
    write(() => false),
    { kind: "cancelled" },
  );
  await assert.rejects(
    write(() => "yes"),
    TypeError,
  );
  await assert.rejects(
    write(() => Promise.reject(new RangeError())),
    RangeError,
  );
  await assert.rejects(
    write(() => files.mkdir("b")),
    { kind: "invalid", message: /may read/ },
  );
  assert.equal(await files.readText("a"), "one\n");

  await write(async ({ operation, paths, diff }) => {
    assert.deepEqual([operation, paths, await files.readText("a")], ["write", ["a"], "one\n"]);
    return diff.includes("+two");
  });
  const writes = (await files.history()).filter(({ action }) => action === "write");
  assert.deepEqual(
    writes.map(({ approved }) => approved),
    [false, false, false, false, true],
  );

  const controller = new AbortController();
  decide = () => new Promise(() => controller.abort());
  const edit = files.exec("sed", ["-i", "s/two/three/", "a"], { signal: controller.signal });
  await assert.rejects(edit, { name: "AbortError" });
  assert.equal(await files.readText("a"), "two\n");
  await assert.rejects(Workspace.open(workspace, { confirm: ["remove"] }), { message: /delete/ });
});

test("calls reject once the server has died", async (t) => {
  const files = await open(t, project(t).workspace);
  const children = fs.readFileSync(`/proc/self/task/${process.pid}/children`, "utf8");
  process.kill(Number(children), "SIGKILL");
  await assert.rejects(files.list(), { kind: "io", message: /SIGKILL/ });
  await assert.rejects(files.list(), { kind: "io" });
});

test("opening names what is wrong", async (t) => {
  const { workspace } = project(t);
  await assert.rejects(Workspace.open(`${workspace}/gone`), { kind: "launch", message: /gone/ });
  await assert.rejects(Workspace.open(workspace, { readonly: true }), { message: /--read-only/ });
  await assert.rejects(Workspace.open(workspace, { cwd: `${workspace}/gone` }), { message: /cwd/ });
  delete process.env.SANDBOX_RPC_SOCKET;
  await assert.rejects(Workspace.connect(), { kind: "invalid", message: /not a sandbox/ });
});

test("a program that never closes its workspace still ends, with the package's own binary", (t) => {
  const { workspace } = project(t);
  const words = script('(await sandbox.Workspace.open()).write("a", "one")');
  execFileSync(node, words, { cwd: workspace, env: { HOME: process.env.HOME }, timeout: 60_000 });
  assert.equal(fs.readFileSync(`${workspace}/a`, "utf8"), "one");
});

test("from inside, the RPC changes what the command itself cannot", async (t) => {
  const { workspace, decoy } = project(t);
  const words = script(`
    const fs = await import("node:fs/promises");
    console.log(await fs.writeFile("direct", "").then(() => "written", () => "refused"));
    const files = await sandbox.Workspace.connect();
    await files.write("brokered", "one");
    console.log(await files.read("${decoy}").catch((error) => error.kind));
    await (await sandbox.Workspace.connect()).close();
  `);
  const options = { workspace, read: [installed] };
  const brokered = await run(node, words, { ...options, policy: "brokered" });
  assert.deepEqual(
    [brokered.status, brokered.stdout],
    [0, "refused\noutside_root\n"],
    brokered.stderr,
  );
  assert.deepEqual(fs.readdirSync(workspace), ["brokered"]);
  assert.equal((await run(node, words, options)).stdout, "written\noutside_root\n");
});
