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
