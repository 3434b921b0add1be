import type { Readable } from "node:stream";

/** Calls `receive` with each line of JSON that comes. */
export function onMessages<Message>(stream: Readable, receive: (message: Message) => void): void {
  let partialLine = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    // Not `readline`, which also breaks lines at characters that JSON leaves as they are.
    const lines = text.split("\n");
    lines[0] = partialLine + (lines[0] ?? "");
    partialLine = lines.pop() ?? "";
    for (const line of lines) receive(JSON.parse(line) as Message);
  });
}

export function toLine(message: object): string {
  return `${JSON.stringify(message)}\n`;
}
