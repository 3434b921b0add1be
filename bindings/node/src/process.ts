// A session's command that is under way, in the manner of `ChildProcess`.

import { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import { constants } from "node:os";
import { PassThrough, type Readable, type Writable } from "node:stream";
import { finished } from "node:stream/promises";

import { Command, type CommandOptions } from "./command.js";
import { SandboxError } from "./error.js";
import type { Ending } from "./output.js";
import { reader, writer } from "./pipes.js";
import type { Supervisor } from "./supervisor.js";

type Exit = [code: number | null, signal: NodeJS.Signals | null];

/** `close` follows `exit` once both outputs have ended. A failure to start is an exit with 125 to 127. */
export class SessionProcess extends EventEmitter<{ spawn: []; exit: Exit; close: Exit }> {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  /** Settles as `run` does, without the output. It need not be awaited. */
  readonly result: Promise<Ending>;
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  readonly #command: Command;

  /** @internal */
  constructor(supervisor: Supervisor, command: readonly string[], options: CommandOptions) {
    super();
    // The pipes come later, and the caller may use the streams at once.
    const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
    [this.stdin, this.stdout, this.stderr] = [stdin, stdout, stderr];
    let input: Socket | undefined;
    this.#command = new Command(supervisor, command, options, {
      open(pipes) {
        input = stdin.pipe(writer(pipes[0]));
        feed(pipes[1], stdout);
        feed(pipes[2], stderr);
      },
      started: () => this.emit("spawn"),
      ended: (status, signal) => {
        input?.destroy();
        stdin.destroy();
        for (const stream of [stdout, stderr]) {
          if (!input) stream.end();
          // As with `ChildProcess`, output that nobody reads does not keep `close` away.
          setImmediate(() => resumeIfUnread(stream));
        }
        this.#exit(status, signal);
      },
    });
    this.result = this.#command.result;
    this.result.catch(() => undefined);
  }

  /** Returns whether the command was still there. SIGKILL also kills all that it started. */
  kill(signal: NodeJS.Signals | number = "SIGTERM"): boolean {
    const number = typeof signal === "number" ? signal : constants.signals[signal];
    if (number === undefined) throw new SandboxError("invalid", `no signal is named ${signal}`);
    return this.#command.kill(number);
  }

  #exit(status: number, signal: number | null): void {
    const names = Object.keys(constants.signals) as NodeJS.Signals[];
    this.signalCode = names.find((name) => constants.signals[name] === signal) ?? null;
    this.exitCode = this.signalCode ? null : status;
    const exit: Exit = [this.exitCode, this.signalCode];
    process.nextTick(() => this.emit("exit", ...exit));
    const ends = [finished(this.stdout), finished(this.stderr)];
    void Promise.allSettled(ends).then(() => process.nextTick(() => this.emit("close", ...exit)));
  }
}

function feed(fd: number, stream: PassThrough): void {
  const pipe = reader(fd);
  stream.on("close", () => pipe.destroy());
  pipe.pipe(stream);
}

function resumeIfUnread(stream: Readable): void {
  if (stream.readableFlowing === null) stream.resume();
}
