export { binary, type Policy, type PolicyOptions } from "./binary.js";
export type { ChangeRequest } from "./connection.js";
export { AbortError, type ErrorKind, SandboxError } from "./error.js";
export type { Ending, RunResult } from "./output.js";
export type { SessionProcess } from "./process.js";
export type { Answer } from "./questions.js";
export { run, type RunOptions, type SandboxProcess, spawn, type SpawnOptions } from "./run.js";
export {
  type Grants,
  Session,
  type SessionOptions,
  type SessionRunOptions,
  type SessionSpawnOptions,
} from "./session.js";
export {
  type Entry,
  type EntryType,
  exec,
  type ExecOptions,
  type ExecResult,
  type HistoryRecord,
  Workspace,
  type WorkspaceOptions,
} from "./workspace.js";
