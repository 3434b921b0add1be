import { closeSync } from "node:fs";
import type { Socket } from "node:net";
import { homedir } from "node:os";
import path from "node:path";

import { invocation, type PolicyOptions } from "./binary.js";
import { Command, type CommandOptions } from "./command.js";
import { Connection } from "./connection.js";
import { SandboxError } from "./error.js";
import { Capture, type CaptureOptions, type Ending, type RunResult, withOutput } from "./output.js";
import { inherited, Outlet, writer } from "./pipes.js";
import { SessionProcess } from "./process.js";
import { answerQuestions, type AskAboutHost, say } from "./questions.js";
import { type Published, Supervisor } from "./supervisor.js";
import { serve } from "./transport.js";
import { Workspace } from "./workspace.js";

export interface SessionOptions extends PolicyOptions {
  /** For `sandbox ps`, `enter`, `log` and `allow`. By default one is made up. */
  name?: string;
  /** Decides about each host that the policy does not list. */
  ask?: AskAboutHost;
}

export type SessionSpawnOptions = CommandOptions;

export interface SessionRunOptions extends CommandOptions, CaptureOptions {
  /** With `inherit` the output is copied to this process's streams, and nothing is captured. */
  stdio?: "pipe" | "inherit";
}

type OneOrMany<T> = T | readonly T[];

export interface Grants {
  /** `HOST` or `HOST:PORT`. */
  host?: OneOrMany<string>;
  /** Paths that may be read and executed. */
  read?: OneOrMany<string>;
  /** Paths that may be changed. */
  write?: OneOrMany<string>;
  /** `PORT` or `HOST_PORT:PORT`. The host's port 0 is any free one. */
  publish?: OneOrMany<number | string>;
  /** Also writes the grants into the policy. */
  save?: boolean;
}

/**
 * One sandbox for many commands, which share files, `/tmp`, the loopback and limits. It ends when
 * it is closed, or when this process ends in any way.
 */
export class Session {
  readonly name: string;
  /** The level that is enforced. */
  readonly isolation: Ending["isolation"];
  /** The host's port for each published port of the sandbox. */
  readonly published: Record<number, number> = {};
  /** The file operations, under the policy that the session started with. */
  readonly files: Workspace;
  readonly #supervisor: Supervisor;
  readonly #cwd: string;

  private constructor(supervisor: Supervisor, files: Workspace, cwd: string) {
    this.#supervisor = supervisor;
    this.#cwd = cwd;
    this.name = supervisor.entry.name;
    this.isolation = supervisor.entry.isolation;
    this.files = files;
    this.#publish(supervisor.entry.published);
  }

  static async open({ name, ask, ...policy }: SessionOptions = {}): Promise<Session> {
    const cwd = path.resolve(policy.cwd ?? "");
    const start = invocation("start", policy, { name, ask: Boolean(ask) });
    // Now, before a command can change what the policy's paths lead to.
    const rpc = new Connection(serve({ ...policy, publish: [] }, { isQuiet: true }));
    // A policy may give no file operations, which each of them then says.
    const opened = rpc.ready().catch(() => undefined);
    let supervisor: Supervisor | undefined;
    try {
      supervisor = await Supervisor.start(start);
      if (ask) await answerQuestions(supervisor, ask);
      await opened;
      return new Session(supervisor, new Workspace(rpc), cwd);
    } catch (error) {
      await Promise.all([supervisor?.close(), rpc.close()]);
      throw error;
    }
  }

  /** Runs a command as the function `run` does. What it leaves in the background goes on. */
  run(
    command: string,
    args: readonly string[],
    options: SessionRunOptions & { encoding: "buffer" },
  ): Promise<RunResult<Buffer>>;
  run(
    command: string,
    args?: readonly string[],
    options?: SessionRunOptions & { encoding?: BufferEncoding },
  ): Promise<RunResult>;
  async run(
    command: string,
    args: readonly string[] = [],
    { input, stdio, encoding, maxBuffer, ...options }: SessionRunOptions = {},
  ): Promise<RunResult<string | Buffer>> {
    const [stdout, stderr] = [new Capture(maxBuffer), new Capture(maxBuffer)];
    const inherits = stdio === "inherit";
    let stdin: Socket | undefined;
    let outlets: Outlet[] = [];
    const { result } = new Command(this.#supervisor, [command, ...args], options, {
      open(pipes) {
        outlets = [
          new Outlet(pipes[1], inherits ? inherited(process.stdout) : stdout.add),
          new Outlet(pipes[2], inherits ? inherited(process.stderr) : stderr.add),
        ];
        if (input === undefined) closeSync(pipes[0]);
        else (stdin = writer(pipes[0])).end(input, () => stdin?.destroy());
      },
      ended: () => {
        stdin?.destroy();
        for (const outlet of outlets) {
          const held = outlet.finish({ dropsRest: !inherits });
          if (held) this.#supervisor.keep(held);
        }
      },
    });
    return withOutput(result, stdout, stderr, encoding);
  }

  /** Starts a command, for streaming. */
  spawn(
    command: string,
    args: readonly string[] = [],
    options: SessionSpawnOptions = {},
  ): SessionProcess {
    return new SessionProcess(this.#supervisor, [command, ...args], options);
  }

  /** Grants hosts, paths or ports at once, also to the commands under way. */
  async allow(grants: Grants): Promise<void> {
    const { host = [], read = [], write = [], publish = [], save, ...unknown } = grants;
    if (Object.keys(unknown).length > 0) {
      const keys = "host, read, write, publish and save";
      throw new SandboxError("invalid", `\`allow\` takes an object with only ${keys}`);
    }
    const absolute = (given: string) =>
      path.resolve(this.#cwd, given.replace(/^~(?=\/|$)/, homedir));
    const reply = await this.#supervisor.call({
      op: "allow",
      hosts: [host].flat(),
      read: [read].flat().map(absolute),
      write: [write].flat().map(absolute),
      publish: [publish].flat().map(String),
      save,
    });
    if (reply.reply !== "granted") return;
    this.#publish(reply.published);
    for (const warning of reply.warnings) say(warning);
  }

  /** Takes hosts back, and closes the open connections to them. */
  async revoke({ host }: { host: OneOrMany<string> }): Promise<void> {
    if (host === undefined) throw new SandboxError("invalid", "`revoke` takes `{ host }`");
    await this.#supervisor.call({ op: "revoke", hosts: [host].flat() });
  }

  /** Ends every process of the sandbox, and waits for that and for the calls on `files`. */
  async close(): Promise<void> {
    await Promise.all([this.#supervisor.close(), this.files.close()]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #publish(ports: Published): void {
    for (const { port, host_port } of ports) this.published[port] = host_port;
  }
}
