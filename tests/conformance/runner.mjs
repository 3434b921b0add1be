// Runs the suite for the bindings that are tested from JavaScript. README.md describes its cases.

import assert from "node:assert/strict";
import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { describe, test } from "node:test";

const cases = fs
  .readdirSync(import.meta.dirname)
  .filter((name) => name.endsWith(".json"))
  .flatMap((name) => JSON.parse(fs.readFileSync(path.join(import.meta.dirname, name), "utf8")));

/** A new directory that lasts as long as the test `t`. */
export function scratch(t) {
  const directory = fs.realpathSync(fs.mkdtempSync(path.join(tmpdir(), "sandbox-test-")));
  t.after(() => fs.rmSync(directory, { recursive: true }));
  return directory;
}

/** Bytes as the RPC spells them. */
export function spell(bytes) {
  const encoding = isUtf8(bytes) ? "utf-8" : "base64";
  return { content: bytes.toString(encoding), encoding };
}

/** `open(root, options, t)` gives `call(method, params)`, whose errors have a `kind`. */
export function conformance(subject, open) {
  assert(cases.length > 0);
  describe(`${subject} conforms`, () => {
    for (const { name, options = {}, before = {}, steps, after = {} } of cases) {
      test(name, async (t) => {
        const root = path.join(scratch(t), "workspace");
        fs.mkdirSync(root);
        for (const [name, node] of Object.entries(before)) make(path.join(root, name), node);
        const call = await open(root, options, t);
        for (const step of steps) {
          await take(JSON.parse(JSON.stringify(step).replaceAll("$ROOT", root)), call);
        }
        const wanted = Object.entries({ ...before, ...after }).filter(([, node]) => node !== null);
        assert.deepEqual(
          Object.fromEntries(survey(root, path.dirname(root))),
          Object.fromEntries(wanted),
        );
      });
    }
  });
}

async function take({ method, params, result, error, message = "" }, call) {
  const attempt = async () => call(method, params);
  if (error) {
    const isWanted = (thrown) => thrown.kind === error && thrown.message.includes(message);
    return assert.rejects(attempt, isWanted, `${method} ${JSON.stringify(params)}`);
  }
  const found = await attempt();
  if (result) assert.deepEqual(narrow(found, result), result);
}

/** `found`, with only the keys that `wanted` has. */
function narrow(found, wanted) {
  if (!(found instanceof Object && wanted instanceof Object)) return found;
  if (Array.isArray(found)) return found.map((item, index) => narrow(item, wanted[index]));
  return Object.fromEntries(
    Object.keys(wanted).map((key) => [key, narrow(found[key], wanted[key])]),
  );
}

function make(file, node) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  if (typeof node === "string") fs.writeFileSync(file, node);
  else if ("base64" in node) fs.writeFileSync(file, node.base64, "base64");
  else if ("link" in node) fs.symlinkSync(node.link, file);
  else fs.mkdirSync(file);
}

function survey(root, file) {
  const [name, stat] = [path.relative(root, file), fs.lstatSync(file)];
  if (stat.isSymbolicLink()) return [[name, { link: fs.readlinkSync(file) }]];
  if (stat.isFile()) {
    const { content, encoding } = spell(fs.readFileSync(file));
    return [[name, encoding === "base64" ? { base64: content } : content]];
  }
  const inside = fs.readdirSync(file).flatMap((child) => survey(root, path.join(file, child)));
  return inside.length > 0 || file === root ? inside : [[name, {}]];
}
