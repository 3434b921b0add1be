// Starting the binary. It holds every rule, and checks every option.

import type { ChildProcess } from "node:child_process";
import path from "node:path";

import { SandboxError } from "./error.js";

/** A name, a file, or an object shaped like the TOML. */
export type Policy = string | Readonly<Record<string, unknown>>;

/** The policy flags of the command line. Lists add to the policy. */
export interface PolicyOptions {
  /** Instead of the workspace's `sandbox.toml`. */
  policy?: Policy | readonly Policy[];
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
  /** The command's ports, offered on the host's loopback: `PORT` or `HOST_PORT:PORT`. */
  publish?: readonly (number | string)[];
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

/** How to start the binary. */
export interface Invocation {
  /** The subcommand and its flags. */
  words: string[];
  cwd: string | undefined;
  env: NodeJS.ProcessEnv;
}

export function invocation(
  subcommand: string,
  { cwd, env = {}, timeout, policy = [], ...options }: PolicyOptions,
  flags: Record<string, Value | readonly Value[]>,
): Invocation {
  // So a value neither shows in the process list nor, like LD_PRELOAD, acts on the binary itself.
  const variables = { ...process.env };
  const names = Object.keys(env).filter((name) => env[name] !== undefined);
  for (const name of names) variables[`SANDBOX_VALUE_OF_${name}`] = env[name];
  const policies = [policy].flat().map((given: Policy, index) => {
    if (typeof given === "string") return given;
    variables[`SANDBOX_POLICY_${index}`] = JSON.stringify(given);
    return `json:SANDBOX_POLICY_${index}`;
  });
  const words = toFlags({
    // What the user has answered for their own runs does not widen a program's. `--repo` wins.
    noRepo: true,
    ...options,
    ...flags,
    policy: policies,
    env: names,
    timeout: timeout === undefined ? undefined : `${Math.ceil(timeout)}ms`,
  });
  return { words: [subcommand, ...words], cwd, env: variables };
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

/** Resolves with the exit status: at `exit`, or at `close`, when the streams have ended too. */
export function ended(child: ChildProcess, event: "exit" | "close"): Promise<number | null> {
  return new Promise((resolve, reject) => {
    child.on(event, resolve).on("error", ({ message }) => {
      reject(
        new SandboxError("launch", `cannot start the binary, or \`cwd\` is missing: ${message}`),
      );
    });
  });
}
