// JSON-RPC, one message a line. The server answers in order, so the calls wait in a queue.

import type { Socket } from "node:net";

import { type ErrorKind, SandboxError } from "./error.js";

interface Response {
  result?: unknown;
  error?: { message: string; data: { kind: ErrorKind } };
}

/** The two directions, and whatever keeps Node's event loop alive for them. */
export interface Transport {
  input: Socket;
  output: Socket;
  handles: { ref(): unknown; unref(): unknown }[];
  /** Resolves, with what to tell the calls that are left, once the other end is gone. */
  gone: Promise<SandboxError>;
}

export class Connection {
  readonly #transport: Transport;
  readonly #waiting: { resolve(result: unknown): void; reject(error: Error): void }[] = [];
  #partialLine = "";
  #refusal?: SandboxError;

  constructor(transport: Transport) {
    this.#transport = transport;
    transport.input.setEncoding("utf8").on("data", (text: string) => this.#receive(text));
    // `gone` has the better account of a failed write.
    transport.output.on("error", () => undefined);
    void transport.gone.then((error) => {
      this.#refusal ??= error;
      for (const call of this.#waiting.splice(0)) call.reject(error);
    });
    this.#holdWhileBusy();
  }

  call<Result>(method: string, params: object = {}): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#refusal) throw this.#refusal;
      this.#transport.output.write(
        `${JSON.stringify({ jsonrpc: "2.0", id: 1, method, params })}\n`,
      );
      this.#waiting.push({ resolve, reject });
      this.#holdWhileBusy();
    });
  }

  async close(): Promise<void> {
    this.#refusal ??= new SandboxError("cancelled", "the workspace is closed");
    this.#holdWhileBusy();
    this.#transport.output.end();
    await this.#transport.gone;
  }

  #receive(text: string): void {
    // Not `readline`, which also breaks lines at characters that JSON leaves as they are.
    const lines = text.split("\n");
    lines[0] = this.#partialLine + (lines[0] ?? "");
    this.#partialLine = lines.pop() ?? "";
    for (const line of lines) {
      const { result, error } = JSON.parse(line) as Response;
      const call = this.#waiting.shift();
      if (error) call?.reject(new SandboxError(error.data.kind, error.message));
      else call?.resolve(result);
    }
    this.#holdWhileBusy();
  }

  /** An idle connection does not keep the program from ending. */
  #holdWhileBusy(): void {
    const isBusy = this.#waiting.length > 0 || this.#refusal !== undefined;
    for (const handle of this.#transport.handles) handle[isBusy ? "ref" : "unref"]();
  }
}
