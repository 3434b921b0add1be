export { binary, type PolicyOptions } from "./binary.js";
export { type ErrorKind, SandboxError } from "./error.js";
export { run, type RunOptions, type RunResult, spawn, type SpawnOptions } from "./run.js";
export {
  type Entry,
  type EntryType,
  exec,
  type ExecResult,
  type HistoryRecord,
  Workspace,
  type WorkspaceOptions,
} from "./workspace.js";
