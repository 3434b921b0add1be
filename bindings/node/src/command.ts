// One command of a session, on a connection of its own.

import type { Socket } from "node:net";
import { constants } from "node:os";

import { abortable, refuseIfAborted, SandboxError } from "./error.js";
import { toLine } from "./lines.js";
import type { Ending } from "./output.js";
import { openPipes, type Pipes } from "./pipes.js";
import type { Reply, Supervisor } from "./supervisor.js";

export interface CommandOptions {
  /** A path in the sandbox. A relative one starts where commands do. */
  cwd?: string;
  /** Variables to set, on top of the session's. `undefined` ones are left out. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Milliseconds, after which the command ends with all that it started. */
  timeout?: number;
  /** Kills the command and all that it started; the result is then an {@link AbortError}. */
  signal?: AbortSignal;
}

/** Whoever has the command's streams. */
export interface Handler {
  /** It must close them. */
  open(pipes: Pipes): void;
  started?(): void;
  /** Called once, before `result` settles. */
  ended(status: number, signal: number | null): void;
}

export class Command {
  readonly result: Promise<Ending>;
  readonly #supervisor: Supervisor;
  readonly #handler: Handler;
  readonly #socket: Socket;
  #settle?: { resolve(ending: Ending): void; reject(error: unknown): void };
  #hasStarted = false;
  #isKilled = false;
  /** Signals that were sent before there was a process to get them. */
  readonly #early: number[] = [];

  constructor(
    supervisor: Supervisor,
    command: readonly string[],
    { cwd, env, timeout, signal, ...unknown }: CommandOptions,
    handler: Handler,
  ) {
    for (const name of Object.keys(unknown)) {
      const fix = "the policy's options go to `Session.open`, and grants to `allow`";
      throw new SandboxError("invalid", `a session's command has no option \`${name}\`; ${fix}`);
    }
    refuseIfAborted(signal);
    this.#supervisor = supervisor;
    this.#handler = handler;
    const seconds = timeout === undefined ? undefined : Math.max(timeout, 1) / 1000;
    this.#socket = supervisor.connect(
      { op: "run", command, cwd, env, timeout: seconds, pipes: true },
      (reply) => this.#receive(reply),
      (error) => this.#end(137, constants.signals.SIGKILL, this.#isKilled ? false : error),
    );
    const ending = new Promise<Ending>((resolve, reject) => (this.#settle = { resolve, reject }));
    this.result = abortable(signal, ending, () => this.kill(constants.signals.SIGKILL));
  }

  /** Returns whether the command was still there. */
  kill(signal: number): boolean {
    if (!this.#settle || this.#isKilled) return false;
    if (signal === constants.signals.SIGKILL) {
      // Hanging up kills what it started too.
      this.#isKilled = true;
      this.#socket.end();
    } else if (this.#hasStarted) {
      this.#socket.write(toLine({ op: "signal", number: signal }));
    } else {
      this.#early.push(signal);
    }
    return true;
  }

  #receive(reply: Reply): void {
    if (reply.reply === "pipes" && !this.#isKilled) {
      this.#open(reply.paths);
    } else if (reply.reply === "started") {
      this.#hasStarted = true;
      for (const signal of this.#early) this.kill(signal);
      this.#handler.started?.();
    } else if (reply.reply === "error" && !this.#isKilled) {
      this.#end(reply.status, null, new SandboxError("launch", reply.message));
    } else if (reply.reply === "ended") {
      const wasCut = this.#supervisor.isClosed && reply.signal !== null;
      this.#end(reply.status, reply.signal, wasCut ? this.#supervisor.gone() : reply.timed_out);
    }
  }

  #open(paths: string[]): void {
    try {
      this.#handler.open(openPipes(paths));
      this.#socket.write(toLine({ op: "opened" }));
    } catch (error) {
      const message = `cannot open the command's pipes: ${(error as Error).message}`;
      const failure = new SandboxError("io", message);
      this.#end(125, null, this.#supervisor.isClosed ? this.#supervisor.gone() : failure);
    }
  }

  /** `outcome` is a failure, or else whether the time ran out. */
  #end(status: number, signal: number | null, outcome: Error | boolean): void {
    const settle = this.#settle;
    if (!settle) return;
    this.#settle = undefined;
    this.#socket.destroy();
    this.#handler.ended(status, signal);
    const { isolation } = this.#supervisor.entry;
    if (typeof outcome === "boolean") settle.resolve({ status, timedOut: outcome, isolation });
    else settle.reject(outcome);
  }
}
