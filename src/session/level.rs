//! Chooses the level of isolation, and says what is weaker than the user would assume.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::getegid;
use sandbox_confine::{Error, Level};
use sandbox_policy::guarantee::{Conditions, Guarantee};
use sandbox_policy::lower;
use sandbox_policy::{Isolation, Plan};

use super::host::{self, ABI_CAP};
use crate::obstacle::Obstacle;
use crate::text::say;

/// Calls `launch` with the level that `plan` asks for. For `auto` that is `full`, and then `basic`
/// if the machine refuses namespaces; the command has not run by then.
pub fn at_best_level<T>(
    plan: &Plan,
    mut launch: impl FnMut(Level) -> Result<T, Error>,
) -> Result<T, Error> {
    let cause = match **plan.isolation() {
        Isolation::Full => return launch(Level::Full),
        Isolation::Basic => None,
        Isolation::Auto => match launch(Level::Full) {
            Err(error) if error.needs_namespaces => Some(error),
            other => return other,
        },
    };
    let explain = |error: Error| match &cause {
        Some(cause) => Error {
            problem: format!("{}, and `full` is not available: {}", error.problem, cause.problem),
            ..cause.clone()
        },
        None => error,
    };
    lower::check(plan, &host::conditions(Level::Basic)?).map_err(explain)?;
    launch(Level::Basic)
}

/// Before the launch, so that the lines do not land among the command's.
pub fn report_variables() -> Result<(), Error> {
    if std::env::var_os(ABI_CAP).is_some_and(|cap| !cap.is_empty()) {
        say(format_args!(
            "{ABI_CAP} holds Landlock to ABI {}; `sandbox doctor` shows what that leaves open",
            host::landlock_abi()?
        ));
    }
    if cfg!(debug_assertions) && std::env::var_os("SANDBOX_TEST_WITHOUT").is_some() {
        say("SANDBOX_TEST_WITHOUT switches layers off in this debug build");
    }
    Ok(())
}

pub fn report_weakenings(plan: &Plan, conditions: &Conditions) {
    let mut patterns =
        plan.walks().iter().flat_map(|walk| &walk.lists).flat_map(|list| list.rules.patterns());
    if **plan.nested()
        && (patterns.any(|(_, origin)| origin.is_users())
            || plan.covers().values().any(|guard| guard.origin.is_users()))
        && let Some(gap) = Guarantee::Protect.gap_in(plan, conditions)
    {
        say(format_args!("with `nested` ({}), {}", plan.nested().origin, gap.problem));
    }
    if conditions.is_root {
        report_foreign_workspace(plan);
    }
    if let Some(limit) = plan.limits().processes.as_ref().filter(|limit| !limit.origin.is_default())
        && let Some(gap) = Guarantee::Limits.gap(conditions)
    {
        say(format_args!(
            "limits.processes ({}) is not enforced: {}; {}",
            limit.origin, gap.problem, gap.fix
        ));
    }
}

/// Root is used to writing anywhere, and in CI the checkout is often another user's.
fn report_foreign_workspace(plan: &Plan) {
    let root = &plan.workspace().root;
    let is_closed = |it: &Metadata| {
        let bits = if it.gid() == getegid().as_raw() { it.mode() >> 3 } else { it.mode() };
        it.uid() != 0 && bits & 0o2 == 0
    };
    if let Some(metadata) = root.metadata().ok().filter(|it| plan.lets_write(root) && is_closed(it))
    {
        say(format_args!(
            "the workspace belongs to uid {}, and without root's capabilities the command cannot write there; run as that user, or `chown -R root` it",
            metadata.uid()
        ));
    }
}

/// Programs that build a sandbox, and blame the kernel when they cannot.
const SANDBOXES: [&str; 8] =
    ["bwrap", "unshare", "firejail", "nsjail", "flatpak", "podman", "chromium", "google-chrome"];

/// After `command` has failed: names us as the cause, if it is known to need namespaces.
pub fn report_inner_sandbox(plan: &Plan, command: &[OsString]) {
    let name = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(name) = name.filter(|name| SANDBOXES.contains(name) && !**plan.nested()) {
        say(format_args!(
            "{name} builds a sandbox of its own, and this one refuses it namespaces; switch the inner one off, or set `nested = true` in the policy"
        ));
    }
}

/// Adds the likely fix to an error in which the machine refused namespaces.
pub fn with_remedy(error: Error) -> Error {
    if error.needs_namespaces { error.with_remedy(Obstacle::find().remedy()) } else { error }
}

/// Our own directory lies on another file system than /dev only where it stands in for a mount.
pub fn refuse_second_broker(level: Level) -> Result<(), Error> {
    let ours = Path::new(lower::OWN_DIRECTORY);
    let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
    if level == Level::Basic && device(ours).is_some_and(|it| Some(it) != device("/dev".as_ref())) {
        return Err(Error::new("this already runs inside a sandbox whose broker answers for its system calls, and the kernel allows only one")
            .with_remedy("Give the outer sandbox `full` isolation, or run outside it"));
    }
    Ok(())
}
