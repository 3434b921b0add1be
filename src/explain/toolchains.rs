//! Finds the built-in policy that would mend a denied path, along with all that follows it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_policy::plan::Access;
use sandbox_policy::toolchains::{SIGNS, called_for};
use sandbox_policy::{Plan, Policy};
use sandbox_sys::resolve::Resolved;

use super::paths::Question;
use super::{Fix, Verdict, caution};

/// Made at the first denial.
#[derive(Default)]
pub struct Toolchains(OnceCell<Vec<Toolchain>>);

struct Toolchain {
    name: &'static str,
    /// The run's plan as it would be with this toolchain.
    plan: Plan,
    /// The paths that only this plan has.
    added: Vec<PathBuf>,
}

impl Toolchains {
    /// The denial `verdict`, with a built-in policy as its fix if one allows `question`.
    pub fn advise(&self, plan: &Plan, question: &Question, verdict: Verdict) -> Verdict {
        let all = self.0.get_or_init(|| candidates(plan));
        let name = match all.iter().find(|toolchain| toolchain.allows(question)) {
            Some(toolchain) => toolchain.name,
            None if is_gpu(&question.resolved.path) => "gpu",
            None => return verdict,
        };
        verdict.fix(Fix::Policy { name, beside: policies_in_use(plan) }).caution(None)
    }
}

/// Several may hold a path, so those that the project calls for come first.
fn candidates(plan: &Plan) -> Vec<Toolchain> {
    let called_for = called_for(&plan.workspace().root);
    let mut names = SIGNS.map(|(name, _)| name);
    names.sort_by_key(|name| !called_for.iter().any(|(wanted, _)| wanted == name));
    let paths = |plan: &Plan| {
        let all = plan.grants().keys().chain(plan.files().keys()).chain(plan.links().keys());
        all.cloned().collect::<BTreeSet<_>>()
    };
    let mut toolchains = Vec::new();
    for name in names {
        if let Ok(wider) = plan.with_toolchain(name) {
            let added = paths(&wider).difference(&paths(plan)).cloned().collect();
            toolchains.push(Toolchain { name, plan: wider, added });
        }
    }
    toolchains
}

impl Toolchain {
    fn allows(&self, question: &Question) -> bool {
        let Resolved { path, links, .. } = &question.resolved;
        // A directory is there once something in it is. Who wants a credential in it is not helped.
        if self.added.iter().any(|at| at != path && at.starts_with(path)) {
            return caution::against(&self.plan, Access::Read, path).is_none();
        }
        // A command can be denied by the thousand, so most are settled without a look at the host.
        let is_near =
            |at: &PathBuf| path.starts_with(at) || links.iter().any(|(link, _)| link == at);
        self.added.iter().any(is_near) && question.is_allowed_by(&self.plan)
    }
}

fn is_gpu(path: &Path) -> bool {
    let mut policy = Policy::default();
    let path = path.to_string_lossy();
    path.starts_with("/dev/")
        && policy.add_builtin("gpu").is_ok()
        && (policy.filesystem.devices.iter())
            .any(|entry| path.starts_with(entry.path.to_string_lossy().trim_end_matches('*')))
}

/// One `-p` replaces the policies that were chosen without any, so the advice must repeat those.
/// `None` if a file of the user's is among them.
fn policies_in_use(plan: &Plan) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for source in plan.sources() {
        if !source.is_builtin() {
            return None;
        }
        if source.name != "default" && !names.contains(&source.name) {
            names.push(source.name.clone());
        }
    }
    Some(names)
}
