//! Debuggers and sanitizers, among the processes of one run.
//!
//! The kernel does the confining. A process can trace only those in its own Landlock domain, where
//! the supervisor is not. Init's one thread there has capabilities and closed memory, either of which
//! keeps a tracer off. The filter judges a call after the tracer has changed it, and a call that
//! waits for the broker cannot be changed.

use sandbox_confine::spec::{Action, LandlockAbi};
use sandbox_confine::syscall::Syscall;
use syscalls::Sysno;

use super::{Builder, Profile, equals};

impl Profile {
    /// Whether a process may trace and change every other that the kernel lets it.
    pub fn traces_freely(&self) -> bool {
        let is_asked = self.allow.contains(&Sysno::ptrace);
        !self.deny.contains(&Sysno::ptrace) && (is_asked || (!self.is_tool && self.has_domain()))
    }

    /// A domain comes with the scopes, or with rules on files.
    fn has_domain(&self) -> bool {
        self.abi.has(LandlockAbi::SCOPES) || (!self.nested && self.abi.has(LandlockAbi::REFER))
    }
}

pub fn open(filter: &mut Builder, profile: &Profile) {
    if profile.traces_freely() {
        for call in [Syscall::ptrace, Syscall::process_vm_readv, Syscall::process_vm_writev] {
            filter.set(call, Action::Allow);
        }
    } else if !profile.is_tool {
        // Nothing keeps one command from the next, so only a child that asks for it is traced.
        filter.set(Syscall::ptrace, Action::Allow);
        for request in [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE] {
            filter.refuse_if(Syscall::ptrace, &[equals(0, request as i32)]);
        }
    }
}
