// The two ways to the RPC: a process of our own, or the supervisor of the sandbox that we are in.

import { spawn } from "node:child_process";
import { createConnection, type Socket } from "node:net";

import { binary, ended, invocation, type PolicyOptions } from "./binary.js";
import { SandboxError } from "./error.js";
import { Capture } from "./output.js";

/** The two directions, and whatever keeps Node's event loop alive for them. */
export interface Transport {
  input: Socket;
  output: Socket;
  handles: { ref(): unknown; unref(): unknown }[];
  /** Resolves, with what to tell the calls that are left, once the other end is gone. */
  gone: Promise<SandboxError>;
  canCancel: boolean;
}

interface ServeOptions {
  confirm?: readonly string[];
  askClient?: boolean;
  /** Drops the policy's warnings, which somebody else gives. */
  isQuiet?: boolean;
}

export function serve(policy: PolicyOptions, { isQuiet, ...flags }: ServeOptions): Transport {
  const { words, ...place } = invocation("rpc", policy, { duplex: true, ...flags });
  const child = spawn(binary(), words, place);
  const [output, input, errors] = child.stdio as unknown as [Socket, Socket, Socket];
  const messages = new Capture(64 << 10);
  errors.on("data", messages.add);
  // Once it answers, what it says is a notice, such as of a weak guard, and no refusal.
  input.once("data", () => {
    // The warnings were written first, but may be read later in this turn of the loop.
    setImmediate(() => {
      if (!isQuiet) process.stderr.write(messages.bytes);
      errors.on("data", (notice: Buffer) => process.stderr.write(notice));
    });
  });
  const explain = (status: number | null) =>
    status === null
      ? new SandboxError("io", `sandbox rpc was ended by ${child.signalCode}`)
      : new SandboxError(
          "launch",
          messages.bytes.toString().trim() || `sandbox rpc exited with ${status}`,
        );
  const gone = ended(child, "close").then(explain, (error: SandboxError) => error);
  return { input, output, gone, handles: [child, input, output, errors], canCancel: true };
}

export function dial(): Transport {
  const path = process.env.SANDBOX_RPC_SOCKET;
  if (!path) {
    const cause = "this is not a sandbox, or its policy turns the RPC off";
    throw new SandboxError("invalid", `SANDBOX_RPC_SOCKET is not set: ${cause}`);
  }
  const socket = createConnection({ path });
  const gone = new Promise<SandboxError>((resolve) => {
    socket.on("error", ({ message }) =>
      resolve(new SandboxError("io", `cannot reach the RPC: ${message}`)),
    );
    socket.on("close", () => resolve(new SandboxError("io", "the RPC closed the connection")));
  });
  return { input: socket, output: socket, gone, handles: [socket], canCancel: false };
}
