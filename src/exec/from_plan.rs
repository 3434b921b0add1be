//! The [`Tools`] that a policy's plan gives.

use std::collections::BTreeMap;
use std::ffi::OsString;

use sandbox_confine::Level;
use sandbox_policy::{Confirm, ISOLATION_VARIABLE, Origin, Plan, Sourced, word};

use super::order::Settings;
use super::{Launcher, Tools};

impl Tools {
    /// The whitelist and the limits of `plan`. Any other program than ours must name the launcher.
    #[doc(hidden)]
    pub fn of(plan: &Plan) -> Self {
        let names =
            |list: &[Sourced<String>]| Vec::from_iter(list.iter().map(|it| it.value.clone()));
        let chosen = |limit: &Option<Sourced<u64>>| {
            limit.as_ref().filter(|limit| !limit.origin.is_default()).map(|limit| limit.value)
        };
        let limits = plan.limits();
        let tools = Self::default();
        let writable = plan.grants().iter().filter(|(_, grant)| grant.is_writable_host());
        let is_by_variable = plan.isolation().origin == Origin::Flag(ISOLATION_VARIABLE);
        let settings = Settings {
            whitelist: match &plan.exec().only {
                Some(only) => names(only),
                None => tools.settings.whitelist.clone(),
            },
            isolation: if is_by_variable { None } else { Some(word(**plan.isolation())) },
            distrusted: writable.map(|(path, _)| path.into()).collect(),
            locale: Some(locale(plan.env().clone())),
            denied_calls: plan.syscalls().deny.iter().map(|call| call.name().into()).collect(),
            timeout: limits.timeout.as_ref().map(|timeout| timeout.value),
            output: chosen(&limits.output),
            memory: chosen(&limits.memory),
            processes: chosen(&limits.processes),
            open_files: chosen(&limits.open_files),
            ..Settings::default()
        };
        let asks_always = plan.rpc().confirm.contains(&Confirm::Exec);
        Self { settings, asks_always, launcher: Launcher::Ourselves, ..tools }
            .allow(names(&plan.exec().allow))
    }

    /// Git alone, with these limits. Closing either of the two closes both.
    #[cfg(feature = "mcp")]
    pub(crate) fn for_git(&self, mode: sandbox_policy::Git) -> Self {
        let mut tools = self.clone().only(["git"]);
        tools.settings.git = Some(word(mode));
        tools
    }

    /// For the calls of a run, whose `level` is known and has been announced.
    pub(crate) fn at(self, level: Level) -> Self {
        self.level.get_or_init(|| level.to_string());
        self
    }
}

/// The only variables that reach a tool from outside.
pub fn locale(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> BTreeMap<String, OsString> {
    let named =
        variables.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named.filter(|(name, _)| name == "LANG" || name == "TZ" || name.starts_with("LC_")).collect()
}
