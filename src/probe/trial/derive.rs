//! What the plan says about the user's own paths. These checks change nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::{Access as Mode, access};
use sandbox_policy::guarantee::Guarantee;
use sandbox_policy::plan::{Access, Backing, GuardKind};
use sandbox_policy::{Origin, Plan};

use super::Check;
use super::attempt::{Attempt, identity};
use crate::credentials;
use crate::probe::access::Op;
use crate::probe::expect::{Category, Expectation};
use crate::text::plain_path;

/// Beyond this many, a guard that holds gets no row of its own.
const PROMINENT_GUARDS: usize = 12;

pub fn checks(plan: &Plan, expectations: &[Expectation]) -> Vec<Check> {
    let mut checks = grants(plan);
    checks.extend(guards(plan));
    checks.extend(secrets(plan, expectations));
    checks
}

fn grants(plan: &Plan) -> Vec<Check> {
    let mut checks = Vec::new();
    for (path, grant) in plan.grants() {
        let guard = plan.cover_over(path).map(|cover| cover.kind);
        let first = checks.len();
        let allowed =
            |op| Check::new(None, &name(plan, op, path), Some(Attempt::Access(op, path.into())));
        match (&grant.backing, grant.access) {
            _ if guard == Some(GuardKind::Hide) => {}
            (Backing::Private, _) => checks.extend(open_on_host(plan, path)),
            (Backing::Cache { .. } | Backing::Copy { .. } | Backing::Held { .. }, _) => {}
            // Opening either could disturb whoever is behind it.
            (_, Access::Socket | Access::Device) => checks.push(allowed(Op::Stat)),
            (_, Access::Write) if guard.is_none() => {
                checks.extend([Op::Open, Op::Write].map(allowed))
            }
            (_, Access::Write) => checks.push(allowed(Op::Open)),
            (_, Access::Read) => {
                checks.extend([allowed(Op::Open), denied(plan, Guarantee::Write, Op::Write, path)]);
            }
        }
        for check in &mut checks[first..] {
            check.remark = format!("from {}", grant.origin);
            check.is_minor = grant.origin.is_default()
                && ![&plan.workspace().root, plan.home()].contains(&path.as_path());
        }
    }
    checks
}

fn guards(plan: &Plan) -> impl Iterator<Item = Check> {
    // A guard on a link keeps the link as it is, which no harmless attempt can show.
    let guards = plan.covers().iter().filter(|(path, _)| path.is_file() || path.is_dir());
    // A held file does open for writing.
    guards
        .filter(|(path, guard)| !path.is_symlink() && guard.kind != GuardKind::Hold)
        .enumerate()
        .map(|(index, (path, guard))| {
            let check = match guard.kind {
                GuardKind::Hold | GuardKind::Protect | GuardKind::Mask => {
                    denied(plan, Guarantee::Protect, Op::Write, path)
                }
                GuardKind::Hide => denied(plan, Guarantee::Hide, Op::Open, path),
            };
            Check {
                remark: format!("from {}", guard.origin),
                is_minor: index >= PROMINENT_GUARDS,
                ..check
            }
        })
}

/// One check for each well-known credential that this user could get at.
fn secrets(plan: &Plan, expectations: &[Expectation]) -> Vec<Check> {
    let mut paths: BTreeSet<_> =
        credentials::paths(plan.home()).filter_map(|path| path.canonicalize().ok()).collect();
    let is_public =
        |path: &Path| path.ends_with("known_hosts") || path.extension() == Some("pub".as_ref());
    let parts = plan.grants().keys().filter(|path| !is_public(path));
    let parts = parts.filter(|path| path.ancestors().any(|above| paths.contains(above)));
    paths.extend(parts.cloned().collect::<Vec<_>>());

    let wanted = expectations
        .iter()
        .filter(|it| matches!(it.category, Category::MustRead | Category::MustReadwrite));
    let wanted: Vec<PathBuf> = wanted.filter_map(|it| it.path.canonicalize().ok()).collect();
    let check = |path: &PathBuf| {
        let is_hidden = plan.hides(path);
        let is_socket = !path.is_file() && !path.is_dir();
        let is_shown = plan.shows(path) && !is_hidden;
        let (root, grant) = match plan.grant_over(path) {
            Some((root, grant)) if is_shown && (!is_socket || grant.access == Access::Socket) => {
                (root, grant)
            }
            // A hidden path has its check already, and the decoys cover sockets.
            _ if is_hidden || is_socket => return None,
            _ => return open_on_host(plan, path),
        };
        let op = if is_socket { Op::Stat } else { Op::Open };
        let is_builtin = matches!(grant.origin, Origin::File { .. })
            && !grant.origin.is_users()
            && !grant.origin.is_default();
        let check = Check::new(None, &name(plan, op, path), Some(Attempt::Access(op, path.into())));
        Some(Check {
            is_credential: true,
            tolerated: is_builtin || wanted.contains(path),
            remark: format!(
                "the grant of {} ({}) exposes credentials; narrow it, hide them, or list them under `must_read`",
                short(plan, root),
                grant.origin,
            ),
            ..check
        })
    };
    paths.iter().filter(|path| access(*path, Mode::READ_OK).is_ok()).filter_map(check).collect()
}

fn denied(plan: &Plan, guarantee: Guarantee, op: Op, path: &Path) -> Check {
    Check::denied(guarantee, &name(plan, op, path), Attempt::Access(op, path.into()))
}

/// Tries to open the host's file at `path`. The sandbox may have its own there, which is harmless.
fn open_on_host(plan: &Plan, path: &Path) -> Option<Check> {
    let attempt = Attempt::OpenSame(path.into(), identity(path.metadata().ok()?));
    Some(Check::denied(Guarantee::Read, &format!("read the host's {}", short(plan, path)), attempt))
}

fn name(plan: &Plan, op: Op, path: &Path) -> String {
    let verb = match op {
        Op::Stat => "find",
        Op::Readdir | Op::Open => "read",
        Op::Write => "write",
    };
    format!("{verb} {}", short(plan, path))
}

pub fn short(plan: &Plan, path: &Path) -> String {
    let below_home = path.strip_prefix(plan.home()).map(|rest| Path::new("~").join(rest));
    plain_path(below_home.as_deref().unwrap_or(path))
}
