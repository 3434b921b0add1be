// Starting the binary. It holds every rule, and checks every option.

import { type ChildProcess, spawn, type SpawnOptions } from "node:child_process";
import path from "node:path";
import type { Readable } from "node:stream";

import { SandboxError } from "./error.js";

/** The policy flags of the command line. Lists add to the policy. */
export interface PolicyOptions {
  /** Names or files, instead of the workspace's `sandbox.toml`. */
  policy?: string | readonly string[];
  /** The directory to work in. The default is `cwd`. */
  workspace?: string;
  /** Makes the whole work tree of the git repository around the workspace the workspace. */
  repo?: boolean;
  /** Lets nothing change the workspace. */
  readOnly?: boolean;
  isolation?: "auto" | "full" | "basic";
  /** Paths that may be read and executed. */
  read?: readonly string[];
  /** Paths that may be changed. */
  write?: readonly string[];
  /** gitignore patterns for what is read but never changed. */
  protect?: readonly string[];
  /** gitignore patterns for what is neither read nor changed. */
  hide?: readonly string[];
  /** gitignore patterns for what is read with its secret values replaced. */
  mask?: readonly string[];
  /** gitignore patterns for what a command changes only its own version of. */
  hold?: readonly string[];
  /** Variables to set, on top of those that the policy passes. `undefined` ones are left out. */
  env?: Readonly<Record<string, string | undefined>>;
  /** `HOST` or `HOST:PORT`. */
  allowHost?: readonly string[];
  /** The command's ports, offered on the host's loopback. */
  publish?: readonly number[];
  /** Milliseconds, after which a command ends with all that it started. */
  timeout?: number;
  auditLog?: string;
  /** Where the command starts, and where relative paths in these options do. */
  cwd?: string;
}

/** The path of the `sandbox` binary: `$SANDBOX_BIN`, or else the one in this package. */
export function binary(): string {
  return path.resolve(process.env.SANDBOX_BIN || `${import.meta.dirname}/../bin/sandbox`);
}

export function start(
  subcommand: string,
  { cwd, env = {}, timeout, ...options }: PolicyOptions,
  words: readonly string[],
  stdio: SpawnOptions["stdio"],
): ChildProcess {
  const variables = Object.entries(env).filter(([, value]) => value !== undefined);
  const flags = toFlags({
    // What the user has answered for their own runs does not widen a program's. `--repo` wins.
    noRepo: true,
    ...options,
    env: variables.map(([name]) => name),
    timeout: timeout === undefined ? undefined : `${Math.ceil(timeout)}ms`,
  });
  // So a value neither shows in the process list nor, like LD_PRELOAD, acts on the binary itself.
  const values = variables.map(([name, value]) => [`SANDBOX_VALUE_OF_${name}`, value] as const);
  return spawn(binary(), [subcommand, ...flags, ...words], {
    cwd,
    env: { ...process.env, ...Object.fromEntries(values) },
    stdio,
  });
}

type Value = string | number | boolean | undefined;

/** A misspelt option becomes a flag too, so the binary refuses it and suggests the right one. */
function toFlags(options: Record<string, Value | readonly Value[]>): string[] {
  return Object.entries(options).flatMap(([name, values]) => {
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    const given = [values].flat().filter((value) => value !== undefined && value !== false);
    return given.map((value) => (value === true ? flag : `${flag}=${value}`));
  });
}

/** Resolves with the exit status once the process and its streams have ended. */
export function ended(child: ChildProcess): Promise<number | null> {
  return new Promise((resolve, reject) => {
    child.on("close", resolve).on("error", ({ message }) => {
      reject(
        new SandboxError("launch", `cannot start the binary, or \`cwd\` is missing: ${message}`),
      );
    });
  });
}

/** The first `limit` bytes of a stream. The rest is read and dropped. */
export class Capture {
  readonly #chunks: Buffer[] = [];
  #room: number;

  constructor(stream: Readable | null, limit: number) {
    this.#room = limit;
    stream?.on("data", (chunk: Buffer) => {
      if (this.#room > 0) this.#chunks.push(chunk.subarray(0, this.#room));
      this.#room -= chunk.length;
    });
  }

  get bytes(): Buffer {
    return Buffer.concat(this.#chunks);
  }

  get isTruncated(): boolean {
    return this.#room < 0;
  }
}
