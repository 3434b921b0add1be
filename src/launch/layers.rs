//! The levels of isolation, and the layers that they are made of.

use sandbox_policy::{Plan, word};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Full,
    Basic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    UserNamespace,
    MountNamespace,
    PidNamespace,
    IpcNamespace,
    UtsNamespace,
    NetNamespace,
    /// The mounts that protect and hide.
    Guards,
    Landlock,
    Seccomp,
    NoCapabilities,
    FilteredEnvironment,
    ClosedDescriptors,
    Limits,
}

impl Level {
    /// The layers that a run of `plan` has at this level.
    pub fn layers(self, plan: &Plan) -> Vec<Layer> {
        use Layer::*;
        let mut layers = Vec::new();
        if self == Self::Full {
            layers.extend([
                UserNamespace,
                MountNamespace,
                PidNamespace,
                IpcNamespace,
                UtsNamespace,
            ]);
            layers.extend((!plan.network.unrestricted).then_some(NetNamespace));
            layers.push(Guards);
        }
        layers.extend([
            Landlock,
            Seccomp,
            NoCapabilities,
            FilteredEnvironment,
            ClosedDescriptors,
            Limits,
        ]);
        layers.retain(|&layer| layer.is_on() && !(layer == Landlock && *plan.nested));
        layers
    }
}

impl Layer {
    /// Always true in a release. A debug build leaves out the layers named in
    /// `SANDBOX_TEST_WITHOUT`, so that tests can show that a check notices.
    pub fn is_on(self) -> bool {
        let is_named = |names: String| names.split(',').any(|name| name == word(self));
        let can_be_off = !matches!(
            self,
            Self::UserNamespace
                | Self::MountNamespace
                | Self::PidNamespace
                | Self::IpcNamespace
                | Self::UtsNamespace
        );
        !(cfg!(debug_assertions)
            && can_be_off
            && std::env::var("SANDBOX_TEST_WITHOUT").is_ok_and(is_named))
    }
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&word(self))
    }
}
