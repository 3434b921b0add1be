// A session's `sandbox start` process, and the connections to its control socket.

import type { ChildProcess } from "node:child_process";
import { createConnection, type Socket } from "node:net";

import type { Invocation } from "./binary.js";
import { SandboxError } from "./error.js";
import { onMessages, toLine } from "./lines.js";
import type { Ending } from "./output.js";
import { startReporting } from "./reporting.js";

export type Published = { host_port: number; port: number }[];

interface Entry {
  name: string;
  pid: number;
  control: number;
  isolation: Ending["isolation"];
  published: Published;
}

export type Reply =
  | { reply: "pipes"; paths: [string, string, string] }
  | { reply: "ended"; status: number; signal: number | null; timed_out: boolean }
  | { reply: "granted"; published: Published; warnings: string[] }
  | { reply: "question"; id: number; host: string }
  | { reply: "error"; message: string; status: number }
  | { reply: "started" | "settled" | "done" };

export class Supervisor {
  isClosed = false;
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  /** The pipes that commands have left to background processes. */
  readonly #leftOver = new Set<Socket>();

  private constructor(
    readonly entry: Entry,
    child: ChildProcess,
    ending: Promise<unknown>,
  ) {
    this.#child = child;
    this.#exited = ending.catch(() => undefined);
    // An idle session does not keep the program from ending, and ends with it.
    child.unref();
  }

  static async start(invocation: Invocation): Promise<Supervisor> {
    // It has our stderr, so its last notices arrive even after we are killed. Detached, Ctrl-C
    // does not reach it.
    const { child, ending } = startReporting(invocation, [], {
      stdio: ["ignore", "pipe", "inherit"],
      detached: true,
    });
    const entry = await new Promise<Entry>((resolve, reject) => {
      if (child.stdout) onMessages(child.stdout, resolve);
      const stopped = new SandboxError("launch", "the session was stopped as it started");
      ending.then(() => reject(stopped), reject);
    });
    child.stdout?.destroy();
    return new Supervisor(entry, child, ending);
  }

  /** Sends `request`. `fail` is called if the other side ends the connection. */
  connect(request: object, receive: (reply: Reply) => void, fail: (error: Error) => void): Socket {
    // Once it has been reaped, another process may have its number.
    if (this.isClosed || (this.#child.exitCode ?? this.#child.signalCode) !== null) {
      throw this.gone();
    }
    const socket = createConnection({ path: `/proc/${this.entry.pid}/fd/${this.entry.control}` });
    socket.on("error", ({ code, message }: NodeJS.ErrnoException) => {
      if (code === "EMFILE" || code === "EAGAIN") {
        fail(new SandboxError("io", `too many commands at once; wait for some: ${message}`));
      } else {
        fail(this.gone());
      }
    });
    socket.on("end", () => fail(this.gone()));
    onMessages(socket, receive);
    socket.write(toLine(request));
    return socket;
  }

  /** Resolves with the one reply to `request`. */
  call(request: object): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const receive = (reply: Reply) => {
        socket.destroy();
        if (reply.reply === "error") reject(new SandboxError("invalid", reply.message));
        else resolve(reply);
      };
      const socket = this.connect(request, receive, reject);
    });
  }

  gone(): SandboxError {
    if (this.isClosed) return new SandboxError("cancelled", "the session is closed");
    const message = `the session ${this.entry.name} was stopped or killed; start a new one`;
    return new SandboxError("io", message);
  }

  /** Keeps a pipe open for a background process, to spare that a SIGPIPE. */
  keep(pipe: Socket): void {
    if (this.isClosed) pipe.destroy();
    else this.#leftOver.add(pipe.unref().on("close", () => this.#leftOver.delete(pipe)));
  }

  async close(): Promise<void> {
    if (!this.isClosed) this.#child.kill("SIGTERM");
    this.isClosed = true;
    this.#child.ref();
    await this.#exited;
    for (const pipe of this.#leftOver) pipe.destroy();
  }
}
