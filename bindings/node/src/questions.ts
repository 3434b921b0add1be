// Putting a session's questions about hosts to a function, one at a time.

import { SandboxError } from "./error.js";
import { toLine } from "./lines.js";
import type { Reply, Supervisor } from "./supervisor.js";

/** `true` is `run`, and `false` is `no`. */
export type Answer = boolean | "once" | "run" | "always" | "no";
export type AskAboutHost = (host: string) => Answer | Promise<Answer>;

/** Resolves once questions come to `ask`. */
export function answerQuestions(supervisor: Supervisor, ask: AskAboutHost): Promise<void> {
  return new Promise((resolve, reject) => {
    let isRegistered = false;
    let turn = Promise.resolve();
    const receive = (reply: Reply) => {
      if (reply.reply === "done") {
        isRegistered = true;
        socket.unref();
        resolve();
      } else if (reply.reply === "error") {
        if (isRegistered) say(reply.message);
        else reject(new SandboxError("launch", reply.message));
      } else if (reply.reply === "question") {
        turn = turn.then(async () => {
          if (supervisor.isClosed) return;
          const answer = await decide(ask, reply.host);
          socket.write(toLine({ op: "answer", id: reply.id, answer }));
        });
      }
    };
    const socket = supervisor.connect({ op: "questions" }, receive, reject);
  });
}

async function decide(ask: AskAboutHost, host: string): Promise<string> {
  try {
    const answer = await ask(host);
    if (typeof answer === "boolean") return answer ? "run" : "no";
    if (["once", "run", "always", "no"].includes(answer)) return answer;
    throw new TypeError('`ask` must return a boolean, "once", "run", "always" or "no"');
  } catch (error) {
    say(`\`ask\` failed, so ${host} is refused`);
    console.error(error);
    return "no";
  }
}

export function say(message: string): void {
  process.stderr.write(`sandbox: ${message}\n`);
}
