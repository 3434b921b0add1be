//! The seccomp filter: an allow-list in which unknown calls fail with ENOSYS, so that new ones
//! stay closed and the C library falls back to old ones.

mod basic;
mod emit;
mod rules;
mod table;
#[cfg(test)]
mod tests;

use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use seccompiler::sock_filter;

pub use self::emit::audit_arch;
use super::{Error, Level};

pub type Program = Vec<sock_filter>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

/// Everything that the filter depends on.
#[derive(Debug, Clone)]
pub struct Profile {
    pub arch: Arch,
    pub level: Level,
    pub abi: u32,
    pub is_root: bool,
    pub nested: bool,
    /// Whether the host's network is shared.
    pub unrestricted: bool,
    /// Whether the broker makes and removes files beside the guarded ones.
    pub brokers_files: bool,
    /// Whether the broker leaves hidden entries out of listings.
    pub brokers_listings: bool,
    pub allow: Vec<&'static str>,
    pub deny: Vec<&'static str>,
}

impl Profile {
    pub fn new(plan: &Plan, level: Level, abi: u32, is_root: bool) -> Self {
        let names = |calls: &[sandbox_policy::Sourced<syscalls::Sysno>]| {
            calls.iter().map(|call| call.name()).collect()
        };
        Self {
            arch: Arch::NATIVE,
            level,
            abi,
            is_root,
            nested: *plan.nested,
            unrestricted: plan.network.unrestricted,
            brokers_files: plan.is_tool && plan.guards.keys().any(|path| plan.lets_write(path)),
            brokers_listings: plan.trims_listings
                && plan.guards.values().any(|guard| guard.kind == GuardKind::Hide),
            allow: names(&plan.syscalls.allow),
            deny: names(&plan.syscalls.deny),
        }
    }

    /// Whether the filter refuses the call with this number and these arguments.
    pub fn refuses(&self, number: u32, arguments: [u64; 6]) -> bool {
        let rule = rules::for_profile(self).remove(&number);
        rule.is_none_or(|rule| matches!(rule.verdict(arguments), rules::Verdict::Fail(_)))
    }
}

impl Arch {
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: Self = Self::Aarch64;

    fn number(self, name: &str) -> Option<u32> {
        match self {
            Self::X86_64 => name.parse().ok().map(|call: syscalls::x86_64::Sysno| call.id() as u32),
            Self::Aarch64 => {
                name.parse().ok().map(|call: syscalls::aarch64::Sysno| call.id() as u32)
            }
        }
    }
}

pub fn compile(profile: &Profile) -> Result<Program, Error> {
    emit::program(profile.arch, &rules::for_profile(profile))
        .map_err(|error| Error::new(format!("cannot compile the seccomp filter: {error}")))
}
