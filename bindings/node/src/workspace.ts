import { isUtf8 } from "node:buffer";

import type { PolicyOptions } from "./binary.js";
import { type Ask, Connection } from "./connection.js";
import { refuseIfAborted, SandboxError } from "./error.js";
import { dial, serve } from "./transport.js";

export interface WorkspaceOptions extends Omit<PolicyOptions, "workspace"> {
  /** Adds to the operations that need a yes, such as `delete` or `all`. */
  confirm?: readonly string[];
  /** Gives that yes, instead of the policy's `confirm_command` or the terminal. */
  ask?: Ask;
}

export interface ExecOptions {
  /** The tool's stdin. */
  input?: string;
  /** Ends the tool; the call then rejects with an {@link AbortError}. */
  signal?: AbortSignal;
}

/** A link that can be followed counts as its target. */
export type EntryType = "file" | "directory" | "symlink" | "other";

export interface Entry {
  name: string;
  /** From the workspace's root. */
  path: string;
  type: EntryType;
  /** In bytes; `null` except for files. */
  size: number | null;
  modified: Date;
}

/** An operation or a refusal, as the audit log has it. */
export interface HistoryRecord {
  time: Date;
  action: string;
  path?: string;
  destination?: string;
  command?: string;
  success: boolean;
  error: string | null;
  /** `null` unless the change needed a yes. */
  approved: boolean | null;
}

export interface ExecResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  /** Whether output past the policy's `limits.output` was dropped. */
  truncated: boolean;
  timedOut: boolean;
}

/** `T` as JSON carries it. */
type Wire<T> = { [Key in keyof T]: T[Key] extends Date ? string : T[Key] };

/**
 * File operations and whitelisted tools, confined to one directory. File operations run in order.
 * A tool starts after the earlier ones, and holds nothing up.
 */
export class Workspace {
  readonly #rpc: Connection;

  /** @internal */
  constructor(rpc: Connection) {
    this.#rpc = rpc;
  }

  /** Opens `root`, or else the current directory, under its policy, in a `sandbox rpc` process of its own. */
  static async open(
    root?: string,
    { ask, confirm, ...policy }: WorkspaceOptions = {},
  ): Promise<Workspace> {
    const transport = serve({ workspace: root, ...policy }, { confirm, askClient: Boolean(ask) });
    return new Workspace(await new Connection(transport, ask).ready());
  }

  /** From inside a sandbox: its workspace, as the supervisor serves it. */
  static async connect(): Promise<Workspace> {
    return new Workspace(await new Connection(dial()).ready());
  }

  /** The bytes of a file, or of a range of it. */
  async read(path: string, range: { offset?: number; length?: number } = {}): Promise<Buffer> {
    type Result = { content: string; encoding: BufferEncoding };
    const { content, encoding } = await this.#rpc.call<Result>("fs.read", { ...range, path });
    return Buffer.from(content, encoding);
  }

  /** The text of a file. Bytes that are not UTF-8 are refused, since writing back would lose them. */
  async readText(path: string): Promise<string> {
    const bytes = await this.read(path);
    if (isUtf8(bytes)) return bytes.toString();
    throw new SandboxError(
      "invalid",
      `${JSON.stringify(path)} is not UTF-8; use read() for its bytes`,
    );
  }

  /** Creates or replaces a file in one step, making its parents. */
  async write(path: string, contents: string | Uint8Array): Promise<void> {
    await this.#rpc.call("fs.write", { path, ...encode(contents) });
  }

  /** Adds to the end of a file, which must exist. */
  async append(path: string, contents: string | Uint8Array): Promise<void> {
    await this.#rpc.call("fs.append", { path, ...encode(contents) });
  }

  /** Applies a diff, to `path` or the files it names, and returns those changed. All change or none. */
  async patch(patch: string, path?: string): Promise<string[]> {
    return (await this.#rpc.call<{ files: string[] }>("fs.patch", { patch, path })).files;
  }

  /** The unified diff from one file to another; empty if they are the same. */
  async diff(from: string, to: string): Promise<string> {
    return (await this.#rpc.call<{ diff: string }>("fs.diff", { old: from, new: to })).diff;
  }

  /** The entries of a directory, by name. Hidden ones are left out. */
  async list(path?: string): Promise<Entry[]> {
    const { entries } = await this.#rpc.call<{ entries: Wire<Entry>[] }>("fs.list", { path });
    return entries.map(toEntry);
  }

  /** Describes what `path` leads to. */
  async info(path: string): Promise<Entry> {
    return toEntry(await this.#rpc.call("fs.info", { path }));
  }

  /** Whether `path` leads to something, of `type` if given. A hidden or outside path rejects. */
  async exists(path: string, type?: EntryType): Promise<boolean> {
    return (await this.#rpc.call<{ exists: boolean }>("fs.exists", { path, type })).exists;
  }

  /** Makes a directory and its parents. One that exists is fine. */
  async mkdir(path: string): Promise<void> {
    await this.#rpc.call("fs.mkdir", { path });
  }

  /** Copies a file or a tree. A directory at `destination` receives the copy. */
  async copy(source: string, destination: string): Promise<void> {
    await this.#rpc.call("fs.copy", { source, destination });
  }

  /** Moves a file, a tree or a link itself. A directory at `destination` receives it. */
  async move(source: string, destination: string): Promise<void> {
    await this.#rpc.call("fs.move", { source, destination });
  }

  /** Deletes a file, a link itself or an empty directory; with `recursive`, a full one too. */
  async delete(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    await this.#rpc.call("fs.delete", { ...options, path });
  }

  /** The latest operations and refusals, oldest first. */
  async history(): Promise<HistoryRecord[]> {
    const { records } = await this.#rpc.call<{ records: Wire<HistoryRecord>[] }>("fs.history");
    return records.map((record) => ({ ...record, time: new Date(record.time) }));
  }

  /** Runs a whitelisted tool in a strict sandbox. It resolves whatever the exit code. */
  async exec(
    command: string,
    args: readonly string[] = [],
    { input, signal }: ExecOptions = {},
  ): Promise<ExecResult> {
    type Result = Omit<ExecResult, "exitCode" | "timedOut"> & {
      exit_code: number;
      timed_out: boolean;
    };
    const result = await this.#rpc.call<Result>(
      "exec.run",
      { command, args, stdin: input },
      signal,
    );
    const { exit_code: exitCode, stdout, stderr, truncated, timed_out: timedOut } = result;
    return { exitCode, stdout, stderr, truncated, timedOut };
  }

  /** Waits for the calls under way, and refuses later ones. */
  close(): Promise<void> {
    return this.#rpc.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Runs one whitelisted tool. For several, keep a {@link Workspace} open. */
export async function exec(
  command: string,
  args: readonly string[] = [],
  {
    input,
    signal,
    workspace: root,
    ...options
  }: PolicyOptions & WorkspaceOptions & ExecOptions = {},
): Promise<ExecResult> {
  refuseIfAborted(signal);
  const workspace = await Workspace.open(root, options);
  return workspace.exec(command, args, { input, signal }).finally(() => workspace.close());
}

function encode(contents: string | Uint8Array): object {
  return { content: Buffer.from(contents).toString("base64"), encoding: "base64" };
}

function toEntry(entry: Wire<Entry>): Entry {
  return { ...entry, modified: new Date(entry.modified) };
}
