// What `run` gives back, from a sandbox of its own or from a session.

import { AbortError } from "./error.js";

export interface CaptureOptions {
  /** The command's stdin. */
  input?: string | Uint8Array;
  /** How output is decoded; `buffer` keeps the bytes. The default is UTF-8. */
  encoding?: BufferEncoding | "buffer";
  /** The most bytes kept of each stream. The default is 64 MiB. */
  maxBuffer?: number;
}

export interface Ending {
  /** As `sandbox run` exits: the command's own code, 128+N for signal N, 124 after a timeout. */
  status: number;
  timedOut: boolean;
  /** The level that was enforced. */
  isolation: "full" | "basic";
}

export interface RunResult<Output = string> extends Ending {
  stdout: Output;
  stderr: Output;
  /** Whether output past `maxBuffer` was dropped. */
  truncated: boolean;
}

/** The first `limit` bytes of a stream. */
export class Capture {
  readonly #chunks: Buffer[] = [];
  #room: number;

  constructor(limit = 64 << 20) {
    this.#room = limit;
  }

  readonly add = (chunk: Buffer): void => {
    if (this.#room > 0) this.#chunks.push(chunk.subarray(0, this.#room));
    this.#room -= chunk.length;
  };

  get bytes(): Buffer {
    return Buffer.concat(this.#chunks);
  }

  get isTruncated(): boolean {
    return this.#room < 0;
  }
}

/** Adds the output to the ending, or to the error of an abort. */
export async function withOutput(
  ending: Promise<Ending>,
  stdout: Capture,
  stderr: Capture,
  encoding: CaptureOptions["encoding"],
): Promise<RunResult<string | Buffer>> {
  const decode = ({ bytes }: Capture) => (encoding === "buffer" ? bytes : bytes.toString(encoding));
  const output = () => ({ stdout: decode(stdout), stderr: decode(stderr) });
  try {
    const ended = await ending;
    return { ...ended, ...output(), truncated: stdout.isTruncated || stderr.isTruncated };
  } catch (error) {
    throw error instanceof AbortError ? Object.assign(error, output()) : error;
  }
}
