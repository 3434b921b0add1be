import type { ChildProcess, StdioOptions } from "node:child_process";

import { ended, invocation, type PolicyOptions } from "./binary.js";
import { abortable, refuseIfAborted } from "./error.js";
import { Capture, type CaptureOptions, type Ending, type RunResult, withOutput } from "./output.js";
import { startReporting } from "./reporting.js";

/** How long an aborted command has between SIGTERM and SIGKILL. */
const GRACE_MS = 2000;

export interface SpawnOptions extends PolicyOptions {
  /** As for `child_process.spawn`. */
  stdio?: StdioOptions;
  /** Ends the command; the result is then an {@link AbortError}. */
  signal?: AbortSignal;
}

export interface RunOptions extends SpawnOptions, CaptureOptions {
  /** With `inherit` the command has this process's streams, and nothing is captured. */
  stdio?: "pipe" | "inherit";
}

/** A `sandbox run` process. */
export interface SandboxProcess extends ChildProcess {
  /** Settles as `run` does, without the output. It need not be awaited. */
  readonly result: Promise<Ending>;
}

/** Starts a command in a sandbox, for streaming. */
export function spawn(
  command: string,
  args: readonly string[] = [],
  { stdio, signal, ...policy }: SpawnOptions = {},
): SandboxProcess {
  refuseIfAborted(signal);
  const words = ["--", command, ...args];
  const { child, ending } = startReporting(invocation("run", policy, {}), words, { stdio });
  const result = abortable(signal, ending, () => {
    child.kill("SIGTERM");
    setTimeout(() => child.kill("SIGKILL"), GRACE_MS).unref();
  });
  result.catch(() => undefined);
  return Object.assign(child, { result });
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
  { input, stdio = "pipe", encoding, maxBuffer, ...options }: RunOptions = {},
): Promise<RunResult<string | Buffer>> {
  const stdin = input === undefined ? stdio : "pipe";
  const child = spawn(command, args, { ...options, stdio: [stdin, stdio, stdio] });
  const [stdout, stderr] = [new Capture(maxBuffer), new Capture(maxBuffer)];
  child.stdout?.on("data", stdout.add);
  child.stderr?.on("data", stderr.add);
  // The command need not read its input.
  child.stdin?.on("error", () => undefined).end(input);
  const ending = ended(child, "close").then(() => child.result);
  return withOutput(ending, stdout, stderr, encoding);
}
