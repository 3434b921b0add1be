/** The RPC's kinds of failure, and `launch`: the binary could not start, or refused to. */
export type ErrorKind =
  | "outside_root"
  | "not_found"
  | "already_exists"
  | "permission_denied"
  | "read_only"
  | "patch_failed"
  | "command_not_allowed"
  | "cancelled"
  | "too_large"
  | "invalid"
  | "io"
  | "launch";

/** A refusal or failure. */
export class SandboxError extends Error {
  override readonly name = "SandboxError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

/** An `AbortSignal` ended the call. The signal's reason is its `cause`, and gives it its `name`. */
export class AbortError extends Error {
  readonly code = "ABORT_ERR";
  /** What `run` had captured by then. */
  stdout: string | Buffer = "";
  stderr: string | Buffer = "";

  constructor(signal: AbortSignal) {
    const cause: unknown = signal.reason;
    super(cause instanceof Error ? cause.message : "The operation was aborted", { cause });
    this.name = cause instanceof Error ? cause.name : "AbortError";
  }
}

/** Waits for `work`. An abort calls `end`, and is thrown once the work is over. */
export function abortable<T>(
  signal: AbortSignal | undefined,
  work: Promise<T>,
  end: () => void,
): Promise<T> {
  if (!signal) return work;
  signal.addEventListener("abort", end);
  return work.finally(() => {
    signal.removeEventListener("abort", end);
    refuseIfAborted(signal);
  });
}

export function refuseIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw new AbortError(signal);
}
