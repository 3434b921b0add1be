// Needs SANDBOX_WASM, the built module, and a python3 on PATH that has wasmtime.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import { conformance, scratch } from "../../../tests/conformance/runner.mjs";
import { SandboxError, open } from "../examples/host.mjs";

const file = process.env.SANDBOX_WASM;
const module = new WebAssembly.Module(fs.readFileSync(file));
const examples = path.join(import.meta.dirname, "../examples");

const python = spawn("python3", [path.join(import.meta.dirname, "serve.py"), file], {
  env: { ...process.env, PYTHONPATH: examples },
  stdio: ["pipe", "pipe", "inherit"],
});
const responses = createInterface(python.stdout)[Symbol.asyncIterator]();
after(() => python.stdin.end());

async function callPython(method, params = {}) {
  python.stdin.write(`${JSON.stringify([method, params])}\n`);
  const { result, error } = JSON.parse((await responses.next()).value);
  if (error) throw new SandboxError(error);
  return result;
}

const hosts = {
  Node: async (directory, options) => {
    const call = open(module, directory, options);
    return async (method, params) => call(method, params);
  },
  wasmtime: (directory, options) =>
    callPython("new", { directory, ...options }).then(() => callPython),
};

test("the module imports only WASI, and nothing from env", () => {
  const sources = new Set(WebAssembly.Module.imports(module).map((item) => item.module));
  assert.deepEqual([...sources], ["wasi_snapshot_preview1"]);
});

test("calls do not make the module's memory grow", (t) => {
  const instances = t.mock.method(WebAssembly, "Instance");
  const call = open(module, scratch(t));
  const sizeAfter = (calls) => {
    for (let done = 0; done < calls; done++) call("fs.exists", { path: "a" });
    return instances.mock.calls[0].result.exports.memory.buffer.byteLength;
  };
  assert.equal(sizeAfter(500), sizeAfter(5000));
});

for (const [program, example] of [
  [process.execPath, "host.mjs"],
  ["python3", "host.py"],
]) {
  test(`the example ${example} runs`, (t) => {
    const root = scratch(t);
    const output = execFileSync(program, [path.join(examples, example), file, root], {
      stdio: "pipe",
    });
    assert.equal(output.toString(), "hello from WASI\nrefused: outside_root\n");
    assert.equal(fs.readFileSync(`${root}/greeting.txt`, "utf8"), "hello from WASI\n");
  });
}

test("under wasmtime only the preopened directory can be opened", async (t) => {
  const [given, other] = [scratch(t), scratch(t)];
  await hosts.wasmtime(other);
  await assert.rejects(hosts.wasmtime(given, { root: other }), SandboxError);
  fs.symlinkSync(path.relative(given, other), `${given}/door`);
  await assert.rejects(hosts.wasmtime(given, { root: `${given}/door` }), {
    kind: "permission_denied",
  });
});

for (const [host, open] of Object.entries(hosts)) {
  conformance(`WASI under ${host}`, open);

  test(`${host}: a bad request is named, and the instance lives on`, async (t) => {
    const root = scratch(t);
    await assert.rejects(open(root, { readonly: true }), { kind: "invalid", message: /read_only/ });
    await assert.rejects(open(root, { root: "." }), /absolute/);
    const call = await open(root, { read_only: true });
    await assert.rejects(call("open", { root }), /already open/);
    await assert.rejects(call("fs.reed"), { kind: "invalid", message: /fs\.read/ });
    await assert.rejects(call("fs.read"), { kind: "invalid", message: /path/ });
    await assert.rejects(call("fs.mkdir", { path: "a" }), { kind: "read_only" });
  });

  test(`${host}: large files pass, up to the limit`, async (t) => {
    const root = scratch(t);
    const call = await open(root);
    const content = "0123456789abcde\n".repeat(1 << 19);
    await call("fs.write", { path: "a", content });
    assert((await call("fs.read", { path: "a" })).content === content);
    await assert.rejects(call("fs.write", { path: "a", content: content.repeat(8) }), {
      kind: "too_large",
    });
    fs.truncateSync(`${root}/a`, 5 * 2 ** 30);
    await assert.rejects(call("fs.read", { path: "a" }), { kind: "too_large" });
    assert.equal((await call("fs.read", { path: "a", offset: 5 * 2 ** 30 - 1 })).content, "\0");
  });

  test(`${host}: a large directory is listed, copied and deleted whole`, async (t) => {
    const root = scratch(t);
    const names = Array.from({ length: 500 }, (_, index) => `file-${index}`).sort();
    fs.mkdirSync(`${root}/a`);
    for (const name of names) fs.writeFileSync(`${root}/a/${name}`, "");
    const call = await open(root);
    await call("fs.copy", { source: "a", destination: "b" });
    await call("fs.delete", { path: "a", recursive: true });
    assert.deepEqual(
      (await call("fs.list", { path: "b" })).entries.map(({ name }) => name),
      names,
    );
    assert.deepEqual(fs.readdirSync(root), ["b"]);
  });

  test(`${host}: an append spares another name of the file`, async (t) => {
    const root = scratch(t);
    fs.writeFileSync(`${root}/kept`, "one");
    fs.linkSync(`${root}/kept`, `${root}/twin`);
    const call = await open(root, { protect: ["kept"] });
    await call("fs.append", { path: "twin", content: "two" });
    assert.equal(fs.readFileSync(`${root}/kept`, "utf8"), "one");
  });

  test(`${host}: a patch that sets the executable bit is refused`, async (t) => {
    const root = scratch(t);
    const call = await open(root);
    const patch =
      "diff --git a/x b/x\nnew file mode 100755\n--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+x\n";
    await assert.rejects(call("fs.patch", { patch }), /executable/);
    assert.deepEqual(fs.readdirSync(root), []);
  });
}
