// Calls the module under Node, whose WASI is no security boundary.
//
//     node host.mjs sandbox_wasi.wasm DIRECTORY

import { readFileSync, realpathSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { WASI } from "node:wasi";

// Node crashes if garbage is collected during one of WASI's fast calls (nodejs/node#46777).
setFlagsFromString("--no-turbo-fast-api-calls");

/**
 * @typedef {object} Exports
 * @property {WebAssembly.Memory} memory
 * @property {(length: number) => number} sandbox_buffer
 * @property {() => number} sandbox_call
 */

/** A refusal or failure. `kind` is its name, such as `not_found`. */
export class SandboxError extends Error {
  /** @param {{kind: string, message: string}} error */
  constructor({ kind, message }) {
    super(message);
    this.kind = kind;
  }
}

/**
 * Opens `directory` in a new instance, and returns the function that calls its methods.
 *
 * @param {WebAssembly.Module} module
 * @param {string} directory
 * @param {{hide?: string[], protect?: string[], read_only?: boolean}} [options]
 */
export function open(module, directory, options) {
  // Under its own name, so that absolute paths mean the same on both sides.
  const root = realpathSync(directory);
  const wasi = new WASI({ version: "preview1", preopens: { [root]: root } });
  const instance = new WebAssembly.Instance(module, { wasi_snapshot_preview1: wasi.wasiImport });
  wasi.initialize(instance);
  const { memory, sandbox_buffer, sandbox_call } = /** @type {Exports} */ (instance.exports);

  /** @param {number} length */
  function buffer(length) {
    const address = sandbox_buffer(length) >>> 0;
    if (!address)
      throw new SandboxError({ kind: "too_large", message: "the request is over 64 MiB" });
    // Only now, since memory that grows gets a new `buffer`.
    return Buffer.from(memory.buffer, address, length);
  }

  /**
   * @param {string} method
   * @param {object} [params]
   * @returns {Record<string, unknown>}
   */
  function call(method, params = {}) {
    const request = JSON.stringify({ method, params });
    buffer(Buffer.byteLength(request)).write(request);
    const { result, error } = JSON.parse(buffer(sandbox_call()).toString());
    if (error) throw new SandboxError(error);
    return result;
  }

  call("open", { root, ...options });
  return call;
}

if (process.argv[1] === import.meta.filename) {
  const [file = "sandbox_wasi.wasm", directory = "."] = process.argv.slice(2);
  const call = open(new WebAssembly.Module(readFileSync(file)), directory, { hide: ["*.pem"] });
  call("fs.write", { path: "greeting.txt", content: "hello\n" });
  call("fs.patch", { path: "greeting.txt", patch: "@@\n-hello\n+hello from WASI\n" });
  process.stdout.write(String(call("fs.read", { path: "greeting.txt" }).content));
  try {
    call("fs.read", { path: "../secret" });
  } catch (error) {
    if (!(error instanceof SandboxError)) throw error;
    console.log("refused:", error.kind);
  }
}
