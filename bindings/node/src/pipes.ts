// Our ends of the pipes of a session's command.

import fs from "node:fs";
import { Socket } from "node:net";
import { StringDecoder } from "node:string_decoder";

/** The most that a pipe holds, unless the machine's limit is raised. */
const PIPE_SIZE = 1 << 20;
const SHORT_MS = 5;
const scratch = Buffer.allocUnsafe(64 << 10);

/** All but text, its layout and its colours could give orders to a terminal. */
// eslint-disable-next-line no-control-regex
const CONTROLS = /\x1b(?!\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]/g;

export type Sink = (chunk: Buffer) => void;

/** The descriptors for stdin, stdout and stderr. */
export type Pipes = [number, number, number];

export function openPipes(paths: readonly string[]): Pipes {
  const { O_RDONLY, O_WRONLY, O_NONBLOCK } = fs.constants;
  const opened: number[] = [];
  try {
    for (const path of paths) {
      opened.push(fs.openSync(path, (opened.length ? O_RDONLY : O_WRONLY) | O_NONBLOCK));
    }
  } catch (error) {
    for (const fd of opened) fs.closeSync(fd);
    throw error;
  }
  return opened as Pipes;
}

export function writer(fd: number): Socket {
  // The command need not read its input.
  return new Socket({ fd, readable: false }).on("error", () => undefined);
}

export function reader(fd: number): Socket {
  return new Socket({ fd, writable: false }).on("error", () => undefined);
}

/** A pipe that is read as fast as it fills. */
export class Outlet {
  readonly #fd: number;
  #sink: Sink | undefined;
  #socket?: Socket;
  readonly #timer: NodeJS.Timeout;

  constructor(fd: number, sink: Sink) {
    this.#fd = fd;
    this.#sink = sink;
    // A socket costs a good part of a short command's time, and the pipe has room meanwhile.
    this.#timer = setTimeout(() => this.#listen(), SHORT_MS);
  }

  /** Passes on what the pipe holds now. Returns it if a background process keeps it open. */
  finish({ dropsRest }: { dropsRest: boolean }): Socket | undefined {
    clearTimeout(this.#timer);
    if (this.#socket?.destroyed) return undefined;
    if (!this.#readHeld()) {
      if (this.#socket) this.#socket.destroy();
      else fs.closeSync(this.#fd);
      return undefined;
    }
    if (dropsRest) this.#sink = undefined;
    return this.#listen();
  }

  #listen(): Socket {
    return (this.#socket ??= reader(this.#fd).on("data", (chunk) => this.#sink?.(chunk)));
  }

  /** Returns whether more may come. */
  #readHeld(): boolean {
    while (this.#socket?.read());
    for (let total = 0, size; total < PIPE_SIZE; total += size) {
      try {
        size = fs.readSync(this.#fd, scratch);
      } catch {
        // It is empty.
        return true;
      }
      if (size === 0) return false;
      this.#sink?.(Buffer.from(scratch.subarray(0, size)));
    }
    return true;
  }
}

/** Copies to a stream of this process. */
export function inherited(stream: NodeJS.WriteStream): Sink {
  if (!stream.isTTY) return (chunk) => stream.write(chunk);
  const decoder = new StringDecoder();
  return (chunk) => stream.write(decoder.write(chunk).replace(CONTROLS, "\ufffd"));
}
