//! The layers that a run has, for its status file.

use sandbox_confine::Spec;
use sandbox_confine::spec::{Action, Isolation, Limits, Rights, SyscallRule};
use sandbox_policy::word;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    UserNamespace,
    MountNamespace,
    PidNamespace,
    IpcNamespace,
    UtsNamespace,
    NetNamespace,
    /// The mounts that protect and hide, or the broker.
    Guards,
    Landlock,
    Seccomp,
    NoCapabilities,
    FilteredEnvironment,
    ClosedDescriptors,
    Limits,
}

/// The layers of `spec`. A debug build first takes out those named in `SANDBOX_TEST_WITHOUT`, so
/// that tests can show that a check notices.
pub fn settle(spec: &mut Spec) -> Vec<Layer> {
    use Layer::*;
    let mut layers = Vec::new();
    if let Isolation::Full(full) = &spec.isolation {
        layers.extend([UserNamespace, MountNamespace, PidNamespace, IpcNamespace, UtsNamespace]);
        if full.private_network {
            layers.push(NetNamespace);
        }
    }
    layers.push(Guards);
    if !spec.landlock.handled.is_empty() {
        layers.push(Landlock);
    }
    layers.extend([Seccomp, NoCapabilities, FilteredEnvironment, ClosedDescriptors, Limits]);

    if cfg!(debug_assertions)
        && let Ok(names) = std::env::var("SANDBOX_TEST_WITHOUT")
    {
        let is_named = |layer: Layer| names.split(',').any(|name| name == word(layer));
        layers.retain(|&layer| !(is_named(layer) && take_out(layer, spec)));
    }
    layers
}

/// Says whether the layer is one that can go.
fn take_out(layer: Layer, spec: &mut Spec) -> bool {
    match (layer, &mut spec.isolation) {
        (Layer::NetNamespace, Isolation::Full(full)) => full.private_network = false,
        (Layer::Guards, _) => spec.guards = spec.guards.within("/proc".as_ref()),
        (Layer::Landlock, isolation) => {
            if let Isolation::Basic(basic) = isolation {
                basic.brokers_landlock.handled = Rights::EMPTY;
            }
            let landlock = &mut spec.landlock;
            (landlock.handled, landlock.denies_tcp, landlock.scoped) =
                (Rights::EMPTY, false, false);
        }
        (Layer::Seccomp, _) => {
            spec.seccomp.rules =
                (0..1024).map(|it| (it, SyscallRule::always(Action::Allow))).collect();
        }
        (Layer::NoCapabilities, _) => spec.drops_capabilities = false,
        (Layer::FilteredEnvironment, _) => {
            for (name, value) in std::env::vars_os() {
                spec.env.entry(name).or_insert(value);
            }
        }
        (Layer::ClosedDescriptors, _) => spec.closes_descriptors = false,
        (Layer::Limits, _) => {
            spec.limits = Limits { timeout: spec.limits.timeout, ..Limits::default() }
        }
        _ => return false,
    }
    true
}
