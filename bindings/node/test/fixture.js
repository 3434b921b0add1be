// Importing this makes the test process an unprivileged user with a throw-away home.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { Socket } from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";

import { binary } from "sandbox";

import { scratch } from "../../../tests/conformance/runner.mjs";

const TEST_UID = 61234;

const home = fs.mkdtempSync(path.join(tmpdir(), "sandbox-test-"));
process.on("exit", () => fs.rmSync(home, { recursive: true }));

/** A copy of the package and of Node that this user can reach; the checkout may be closed to them. */
export const installed = path.join(home, "installed");
export const node = `${installed}/node`;
fs.cpSync(path.join(import.meta.dirname, "../dist"), `${installed}/dist`, { recursive: true });
fs.writeFileSync(`${installed}/package.json`, '{"type": "module"}');
fs.mkdirSync(`${installed}/bin`);
fs.copyFileSync(binary(), `${installed}/bin/sandbox`);
fs.copyFileSync(process.execPath, node);

for (const name of Object.keys(process.env)) if (name.startsWith("XDG_")) delete process.env[name];
Object.assign(process.env, {
  HOME: home,
  PATH: "/usr/bin:/bin",
  SANDBOX_BIN: `${installed}/bin/sandbox`,
});
process.chdir(home);
if (process.getuid() === 0) {
  execFileSync("chown", ["-R", `${TEST_UID}:${TEST_UID}`, home]);
  process.setgroups([]);
  process.setgid(TEST_UID);
  process.setuid(TEST_UID);
}

/** A new workspace, and a file beside it that holds "secret". */
export function project(t) {
  const directory = scratch(t);
  const [workspace, decoy] = [`${directory}/workspace`, `${directory}/decoy`];
  fs.mkdirSync(workspace);
  fs.writeFileSync(decoy, "secret");
  return { workspace, decoy };
}

/** Node's arguments for a script that has the package as `sandbox`. */
export function script(text) {
  return [
    "--input-type=module",
    "--eval",
    `import * as sandbox from "${installed}/dist/index.js"; ${text}`,
  ];
}

/** A FIFO by which a command and its child show that they have started, and that both are gone. */
export function lifeline(t, workspace) {
  execFileSync("mkfifo", [`${workspace}/lifeline`]);
  const fd = fs.openSync(`${workspace}/lifeline`, fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
  const fifo = new Socket({ fd, writable: false });
  t.after(() => fifo.destroy());
  const script = "trap '' TERM; echo so far; exec 3>lifeline; sleep 6000 & echo >&3; wait";
  return { command: ["sh", ["-c", script]], started: once(fifo, "data"), ended: once(fifo, "end") };
}
