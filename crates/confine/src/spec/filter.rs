//! What happens to each system call.
//!
//! A call with no rule fails with ENOSYS, so that new ones stay closed and the C library falls
//! back to old ones. A call of another architecture kills the process.

use std::collections::BTreeMap;
use std::fmt;

use serde::ser::SerializeMap as _;
use serde::{Serialize, Serializer};

use crate::syscall::Arch;

#[derive(Debug, Clone)]
pub struct Filter {
    pub arch: Arch,
    /// By the call's number.
    pub rules: BTreeMap<u32, SyscallRule>,
    /// Whether init installs it once, in the thread that starts the commands. Otherwise each does.
    pub is_inherited: bool,
}

/// The first case whose conditions all hold decides.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SyscallRule {
    pub cases: Vec<(Vec<Condition>, Action)>,
    pub otherwise: Action,
}

/// A test of one argument. Only its low 32 bits count, as the kernel reads no more of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Condition {
    pub argument: usize,
    pub mask: u32,
    pub value: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// Return this errno, without making the call.
    Fail(i32),
    /// Wait for the broker's answer.
    Broker,
}

impl Filter {
    pub fn action(&self, number: u32, arguments: [u64; 6]) -> Action {
        let Some(rule) = self.rules.get(&number) else { return Action::Fail(libc::ENOSYS) };
        let holds = |test: &Condition| arguments[test.argument] as u32 & test.mask == test.value;
        match rule.cases.iter().find(|(conditions, _)| conditions.iter().all(holds)) {
            Some((_, action)) => *action,
            None => rule.otherwise,
        }
    }

    pub fn needs_broker(&self) -> bool {
        self.rules.values().any(|rule| {
            rule.otherwise == Action::Broker
                || rule.cases.iter().any(|(_, action)| *action == Action::Broker)
        })
    }
}

impl SyscallRule {
    pub fn always(action: Action) -> Self {
        Self { cases: Vec::new(), otherwise: action }
    }
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let name = |number| self.arch.name(number).unwrap_or_default();
        let calls: BTreeMap<_, _> = self.rules.iter().map(|(&id, rule)| (name(id), rule)).collect();
        let mut fields = to.serialize_map(None)?;
        fields.serialize_entry("arch", &self.arch)?;
        fields.serialize_entry("otherwise", &SyscallRule::always(Action::Fail(libc::ENOSYS)))?;
        fields.serialize_entry("calls", &calls)?;
        fields.end()
    }
}

/// An action, or a list of cases that ends in one.
impl Serialize for SyscallRule {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.cases.is_empty() {
            return to.collect_str(&self.otherwise);
        }
        let mut lines = Vec::new();
        for (conditions, action) in &self.cases {
            let conditions: Vec<_> = conditions.iter().map(Condition::to_string).collect();
            lines.push(format!("{action} if {}", conditions.join(" and ")));
        }
        lines.push(self.otherwise.to_string());
        to.collect_seq(lines)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { argument, mask: u32::MAX, value } => write!(f, "arg{argument} == {value:#x}"),
            Self { argument, mask, value } => write!(f, "arg{argument} & {mask:#x} == {value:#x}"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Allow => f.write_str("allow"),
            Self::Fail(0) => f.write_str("ignore"),
            Self::Fail(errno) => write!(f, "{:?}", nix::errno::Errno::from_raw(errno)),
            Self::Broker => f.write_str("broker"),
        }
    }
}
