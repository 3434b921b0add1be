// Starting `sandbox run` or `sandbox start`, and learning how it ended.

import { type ChildProcess, execFile, spawn, type StdioOptions } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { tmpdir } from "node:os";

import { binary, ended, type Invocation } from "./binary.js";
import { SandboxError } from "./error.js";
import type { Ending } from "./output.js";

type StatusFile =
  { error: string } | { status: number; timed_out: boolean; isolation: Ending["isolation"] };

/** The process ends with ours. `ending` settles when it exits, and rejects if nothing ran. */
export function startReporting(
  { words, ...place }: Invocation,
  command: readonly string[],
  { stdio = "pipe", detached }: { stdio?: StdioOptions; detached?: boolean },
): { child: ChildProcess; ending: Promise<Ending> } {
  const streams = typeof stdio === "string" ? [stdio, stdio, stdio] : [...stdio];
  while (streams.length < 3) streams.push("pipe");
  // A command can imitate any exit status or message of ours, but cannot write to this.
  const statusFile = openNameless();
  const flags = [`--owner=${process.pid}`, `--status-file=/dev/fd/${streams.length}`];
  let child: ChildProcess;
  try {
    const options = { ...place, detached, stdio: [...streams, statusFile] };
    child = spawn(binary(), [...words, ...flags, ...command], options);
  } catch (error) {
    fs.closeSync(statusFile);
    throw error;
  }
  const ending = ended(child, "exit")
    .then(() => fs.readFileSync(statusFile, "utf8"))
    .finally(() => fs.closeSync(statusFile))
    .then(async (report) => {
      if (!report) throw new SandboxError("launch", await unexplained(child, words));
      const outcome = JSON.parse(report) as StatusFile;
      if ("error" in outcome) throw new SandboxError("launch", outcome.error);
      return { status: outcome.status, timedOut: outcome.timed_out, isolation: outcome.isolation };
    });
  return { child, ending };
}

/** Node's pipes are sockets, which cannot be opened by way of /dev/fd. */
function openNameless(): number {
  const name = `${tmpdir()}/sandbox-${randomUUID()}`;
  const file = fs.openSync(name, "wx+", 0o600);
  fs.unlinkSync(name);
  return file;
}

async function unexplained(child: ChildProcess, words: string[]): Promise<string> {
  const end = `the binary ended with ${child.signalCode ?? child.exitCode} before it could report`;
  if (child.signalCode) return end;
  // A refused flag is named only on stderr, which may not be ours to read. With `--help` last, it
  // is named again and nothing can start.
  return new Promise((resolve) => {
    execFile(binary(), [...words, "--help"], (_error, _stdout, said) =>
      resolve(said.trim() || end),
    );
  });
}
