import type { ChildProcess, StdioOptions } from "node:child_process";
import { randomUUID } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";

import { Capture, ended, type PolicyOptions, start } from "./binary.js";
import { SandboxError } from "./error.js";

/** How long an aborted command has between SIGTERM and SIGKILL. */
const GRACE_MS = 2000;

export interface SpawnOptions extends PolicyOptions {
  /** As for `child_process.spawn`. */
  stdio?: StdioOptions;
}

export interface RunOptions extends PolicyOptions {
  /** The command's stdin. */
  input?: string | Uint8Array;
  /** With `inherit` the command has this process's streams, and nothing is captured. */
  stdio?: "pipe" | "inherit";
  /** How output is decoded; `buffer` keeps the bytes. The default is UTF-8. */
  encoding?: BufferEncoding | "buffer";
  /** The most bytes kept of each stream. The default is 64 MiB. */
  maxBuffer?: number;
  /** Ends the run, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface RunResult<Output = string> {
  /** As `sandbox run` exits: the command's own code, 128+N for signal N, 124 after a timeout. */
  status: number;
  stdout: Output;
  stderr: Output;
  /** Whether output past `maxBuffer` was dropped. */
  truncated: boolean;
  timedOut: boolean;
  /** The level that was enforced. */
  isolation: "full" | "basic";
}

type StatusFile =
  { error: string } | { status: number; timed_out: boolean; isolation: RunResult["isolation"] };

/** Starts a command in a sandbox, for streaming. The process is `sandbox run`. */
export function spawn(
  command: string,
  args: readonly string[] = [],
  { stdio, ...policy }: SpawnOptions = {},
): ChildProcess {
  return start("run", policy, ["--", command, ...args], stdio);
}

/** Runs a command in a sandbox. It resolves whatever the status, and rejects if nothing ran. */
export function run(
  command: string,
  args: readonly string[],
  options: RunOptions & { encoding: "buffer" },
): Promise<RunResult<Buffer>>;
export function run(
  command: string,
  args?: readonly string[],
  options?: RunOptions & { encoding?: BufferEncoding },
): Promise<RunResult>;
export async function run(
  command: string,
  args: readonly string[] = [],
  options: RunOptions = {},
): Promise<RunResult<string | Buffer>> {
  const { input, stdio = "pipe", encoding, maxBuffer = 64 << 20, signal, ...policy } = options;
  // A command can imitate any exit status or message of ours, but cannot write to this.
  const statusFile = await openNameless();
  try {
    signal?.throwIfAborted();
    const stdin = input === undefined ? stdio : "pipe";
    const words = ["--status-file=/dev/fd/3", "--", command, ...args];
    const child = start("run", policy, words, [stdin, stdio, stdio, statusFile.fd]);
    const stdout = new Capture(child.stdout, maxBuffer);
    const stderr = new Capture(child.stderr, maxBuffer);
    // The command need not read its input.
    child.stdin?.on("error", () => undefined).end(input);
    await endedOrAborted(child, signal);

    const report = await statusFile.readFile("utf8");
    if (!report) {
      const end = `the binary ended with ${child.signalCode ?? child.exitCode}`;
      throw new SandboxError(
        "launch",
        child.signalCode ? end : stderr.bytes.toString().trim() || end,
      );
    }
    const outcome = JSON.parse(report) as StatusFile;
    if ("error" in outcome) throw new SandboxError("launch", outcome.error);
    const decode = ({ bytes }: Capture) =>
      encoding === "buffer" ? bytes : bytes.toString(encoding);
    return {
      status: outcome.status,
      stdout: decode(stdout),
      stderr: decode(stderr),
      truncated: stdout.isTruncated || stderr.isTruncated,
      timedOut: outcome.timed_out,
      isolation: outcome.isolation,
    };
  } finally {
    await statusFile.close();
  }
}

/** Node's pipes are sockets, which cannot be opened by way of /dev/fd. */
async function openNameless(): Promise<FileHandle> {
  const name = `${tmpdir()}/sandbox-${randomUUID()}`;
  const file = await open(name, "wx+", 0o600);
  await unlink(name);
  return file;
}

async function endedOrAborted(child: ChildProcess, signal: AbortSignal | undefined): Promise<void> {
  const abort = () => {
    child.kill("SIGTERM");
    setTimeout(() => child.kill("SIGKILL"), GRACE_MS).unref();
  };
  signal?.addEventListener("abort", abort);
  await ended(child).finally(() => signal?.removeEventListener("abort", abort));
  signal?.throwIfAborted();
}
