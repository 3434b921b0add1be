//! The one table of system calls, for the filter, the broker and `--explain`.

mod operation;
mod table;

use std::ops::Range;
use std::sync::LazyLock;

use serde::Serialize;
use syscalls::{aarch64, x86_64};

pub use self::operation::{Follow, OpenFlags, Operation, PathArgument, Target, TimeUnit};
pub use self::table::Syscall;

/// Where the broker puts UDP sockets, so that the filter can tell a send on one from all others.
/// `select` and the usual limit on descriptors end at 1,024.
pub const DATAGRAM_DESCRIPTORS: Range<i32> = 960..1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// What ordinary programs use. The filter narrows some by their arguments.
    Ordinary,
    /// Harmless in an IPC namespace of the command's own.
    Ipc,
    /// What builds a sandbox of one's own.
    Mounting,
    /// Reaches into other processes or the kernel.
    Privileged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: Self = Self::Aarch64;

    /// How seccomp and ptrace name it.
    pub fn audit_token(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    /// The number of a call that a policy names. It need not be in the table.
    pub fn number(self, name: &str) -> Option<u32> {
        match self {
            Self::X86_64 => name.parse().ok().map(|call: x86_64::Sysno| call as u32),
            Self::Aarch64 => name.parse().ok().map(|call: aarch64::Sysno| call as u32),
        }
    }

    pub fn name(self, number: u32) -> Option<&'static str> {
        match self {
            Self::X86_64 => x86_64::Sysno::new(number as usize).map(|call| call.name()),
            Self::Aarch64 => aarch64::Sysno::new(number as usize).map(|call| call.name()),
        }
    }
}

impl Syscall {
    /// The call that has this `number` on this machine, if it is in the table.
    pub fn from_number(number: u64) -> Option<Self> {
        static BY_NUMBER: LazyLock<Vec<Option<Syscall>>> = LazyLock::new(|| {
            let mut calls = vec![None; syscalls::Sysno::last() as usize + 1];
            for &call in Syscall::ALL {
                if let Some(number) = call.number(Arch::NATIVE) {
                    calls[number as usize] = Some(call);
                }
            }
            calls
        });
        *BY_NUMBER.get(usize::try_from(number).ok()?)?
    }
}
