// JSON-RPC, one message a line. File operations are sent in turn, and tools run beside them.

import { AsyncLocalStorage } from "node:async_hooks";

import { abortable, type ErrorKind, refuseIfAborted, SandboxError } from "./error.js";
import { onMessages, toLine } from "./lines.js";
import type { Transport } from "./transport.js";

/** A change that has passed every rule and waits for a yes. */
export interface ChangeRequest {
  operation: string;
  /** With links resolved. A copy or move has its source and then its destination. */
  paths: string[];
  /** This and `diff` have their control characters escaped. */
  summary: string;
  diff: string;
}

export type Ask = (request: ChangeRequest) => boolean | Promise<boolean>;

type Message =
  | { method: "ask"; params: { call: number; request: ChangeRequest } }
  | { id: number | null; result?: unknown; error?: { message: string; data: { kind: ErrorKind } } };

interface Waiting {
  size: number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  /** What `ask` threw about this call. */
  thrown?: unknown;
}

const READS = new Set(["fs.read", "fs.diff", "fs.list", "fs.info", "fs.exists", "fs.history"]);

export class Connection {
  readonly #transport: Transport;
  readonly #ask: Ask | undefined;
  /** The calls that have been sent, by id. */
  readonly #waiting = new Map<number, Waiting>();
  /** Those, and the calls that wait for their turn. */
  readonly #underWay = new Set<Promise<unknown>>();
  /** The ids of the calls that `ask` is deciding about. */
  readonly #questions = new Set<number>();
  /** Within `ask`, the id of its call. */
  readonly #asker = new AsyncLocalStorage<number>();
  #lastFileOperation: Promise<unknown> = Promise.resolve();
  #lastId = 0;
  #isClosed = false;
  #gone?: SandboxError;

  constructor(transport: Transport, ask?: Ask) {
    this.#transport = transport;
    this.#ask = ask;
    onMessages(transport.input, (message: Message) => this.#receive(message));
    // `gone` has the better account of a failed write.
    transport.output.on("error", () => undefined);
    void transport.gone.then((error) => {
      this.#gone = error;
      for (const call of this.#waiting.values()) call.reject(error);
      this.#waiting.clear();
    });
    this.#holdWhileBusy();
  }

  /** Rejects for a bad policy. The method that it calls touches no file and is not logged. */
  async ready(): Promise<this> {
    await this.call("fs.history");
    return this;
  }

  async call<Result>(method: string, params: object = {}, signal?: AbortSignal): Promise<Result> {
    if (this.#isClosed) throw new SandboxError("cancelled", "the workspace is closed");
    if (!READS.has(method)) this.#refuseWithinAsk();
    const id = ++this.#lastId;
    const line = toLine({ jsonrpc: "2.0", id, method, params });
    // Whoever is being asked may want to look at the files.
    const goesAhead = READS.has(method) && this.#questions.size > 0;
    const turn = goesAhead ? Promise.resolve() : this.#lastFileOperation;
    const result = turn.then(() => this.#send(id, line, signal));
    const over = result.catch(() => undefined);
    if (!goesAhead && method !== "exec.run") this.#lastFileOperation = over.then(() => undefined);
    this.#underWay.add(over);
    this.#holdWhileBusy();
    try {
      return (await result) as Result;
    } finally {
      this.#underWay.delete(over);
      this.#holdWhileBusy();
    }
  }

  async close(): Promise<void> {
    this.#refuseWithinAsk();
    this.#isClosed = true;
    this.#holdWhileBusy();
    await Promise.all(this.#underWay);
    this.#transport.output.end();
    await this.#transport.gone;
    this.#asker.disable();
  }

  #send(id: number, line: string, signal: AbortSignal | undefined): Promise<unknown> {
    refuseIfAborted(signal);
    if (this.#gone) throw this.#gone;
    this.#transport.output.write(line);
    const response = new Promise((resolve, reject) => {
      this.#waiting.set(id, { size: line.length, resolve, reject });
    });
    return abortable(signal, response, () => {
      if (this.#transport.canCancel) this.#notify("cancel", { call: id });
      else this.#waiting.get(id)?.resolve(undefined);
    });
  }

  #notify(method: string, params: object): void {
    this.#transport.output.write(toLine({ jsonrpc: "2.0", method, params }));
  }

  #receive(message: Message): void {
    if ("method" in message) return void this.#answer(message.params.call, message.params.request);
    // A request that was refused unread, for its size, is answered with no id.
    const id =
      message.id ?? [...this.#waiting].sort(([, a], [, b]) => b.size - a.size)[0]?.[0] ?? 0;
    const call = this.#waiting.get(id);
    this.#waiting.delete(id);
    this.#questions.delete(id);
    const { result, error } = message;
    if (error) call?.reject(call.thrown ?? new SandboxError(error.data.kind, error.message));
    else call?.resolve(result);
  }

  async #answer(id: number, request: ChangeRequest): Promise<void> {
    let yes = false;
    this.#questions.add(id);
    try {
      const answer: unknown = await this.#asker.run(id, () => this.#ask?.(request));
      if (typeof answer !== "boolean") throw new TypeError("`ask` must return a boolean");
      yes = answer;
    } catch (error) {
      const call = this.#waiting.get(id);
      if (call) call.thrown = error;
    }
    if (this.#questions.delete(id)) this.#notify("answer", { call: id, yes });
  }

  /** It would wait for the very change that is being asked about. */
  #refuseWithinAsk(): void {
    if (this.#questions.has(this.#asker.getStore() ?? 0)) {
      const rule = "`ask` may read a workspace, but not change it, close it or run a tool";
      throw new SandboxError("invalid", rule);
    }
  }

  /** An idle connection does not keep the program from ending. */
  #holdWhileBusy(): void {
    const isBusy = this.#underWay.size > 0 || this.#isClosed;
    for (const handle of this.#transport.handles) handle[isBusy ? "ref" : "unref"]();
  }
}
