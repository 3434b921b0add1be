//! The seccomp filter: an allow-list, narrowed by the arguments of some calls.

mod basic;
mod debugging;
#[cfg(test)]
mod tests;
mod unmapped;

use std::collections::BTreeMap;

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};
use sandbox_confine::Level;
use sandbox_confine::spec::{Action, Condition, Filter, LandlockAbi, SyscallRule};
use sandbox_confine::syscall::{Arch, Class, OpenFlags, Operation, Syscall};
use syscalls::Sysno;

use crate::Plan;
use crate::guarantee::Conditions;
use crate::plan::{GuardKind, Purpose};

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
const CLONE_NEWTIME: i32 = 0x80;
/// A socket's type without its flags.
const SOCKET_TYPE: i32 = 0xf;

/// Everything that the filter depends on.
#[derive(Debug, Clone)]
pub struct Profile {
    pub arch: Arch,
    pub level: Level,
    pub abi: LandlockAbi,
    pub is_root: bool,
    pub is_nobody: bool,
    pub nested: bool,
    pub is_tool: bool,
    /// Whether the host's network is shared.
    pub unrestricted: bool,
    /// Whether the broker leaves hidden entries out of listings.
    pub brokers_listings: bool,
    pub allow: Vec<Sysno>,
    pub deny: Vec<Sysno>,
}

impl Profile {
    pub fn new(plan: &Plan, conditions: &Conditions, arch: Arch) -> Self {
        let covers = plan.covers();
        Self {
            arch,
            level: conditions.level,
            abi: conditions.landlock_abi,
            is_root: conditions.is_root,
            is_nobody: conditions.is_nobody,
            nested: *plan.nested,
            is_tool: plan.is_for_tool(),
            unrestricted: plan.network.unrestricted,
            brokers_listings: plan.purpose == Purpose::Tool { trims_listings: true }
                && covers.values().any(|guard| guard.kind == GuardKind::Hide),
            allow: plan.syscalls.allow.iter().map(|call| call.value).collect(),
            deny: plan.syscalls.deny.iter().map(|call| call.value).collect(),
        }
    }
}

pub fn build(profile: &Profile) -> Filter {
    // A broker has a listener for each command, and the policy may deny a call that starts one.
    let is_inherited =
        profile.level == Level::Full && !profile.brokers_listings && profile.deny.is_empty();
    let mut filter = Builder(Filter { arch: profile.arch, rules: BTreeMap::new(), is_inherited });
    for &call in Syscall::ALL {
        let action = match call.class() {
            Class::Ordinary | Class::Ipc => Action::Allow,
            Class::Mounting if profile.nested => Action::Allow,
            // As they would fail for want of a privilege.
            Class::Mounting | Class::Privileged => Action::Fail(EPERM),
        };
        filter.set(call, action);
    }
    if !profile.nested {
        filter.only_if(Syscall::clone, masked(0, NAMESPACES, 0), Action::Allow);
        filter.only_if(Syscall::unshare, masked(0, NAMESPACES | CLONE_NEWTIME, 0), Action::Allow);
    }
    for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD, libc::TIOCCONS] {
        filter.refuse_if(Syscall::ioctl, &[equals(1, request as i32)]);
    }
    subvolumes(&mut filter);
    sockets(&mut filter);
    debugging::open(&mut filter, profile);
    if profile.level == Level::Basic {
        basic::tighten(&mut filter, profile);
    } else {
        unmapped::soften(&mut filter, profile);
        // Init and its thread, which a limit could end. Its capabilities stop the other such calls.
        for pid in [1, 2] {
            filter.refuse_if(Syscall::prlimit64, &[equals(0, pid)]);
        }
    }
    if profile.brokers_listings {
        filter.set(Syscall::getdents64, Action::Broker);
    }
    if profile.is_root {
        no_setuid_files(&mut filter);
    }
    // The policy has the last word, and `deny` wins.
    let mut filter = filter.0;
    for (calls, action) in [(&profile.allow, Action::Allow), (&profile.deny, Action::Fail(EPERM))] {
        for call in calls {
            // Let through, it would find the host's file, past every guard.
            let is_needed = action == Action::Allow
                && profile.level == Level::Basic
                && basic::names_file(*call);
            if let Some(number) = profile.arch.number(call.name()).filter(|_| !is_needed) {
                filter.rules.insert(number, SyscallRule::always(action));
            }
        }
    }
    filter
}

/// A snapshot holds the hidden files without their guards, and Landlock does not see one made.
fn subvolumes(filter: &mut Builder) {
    // The second byte of a request names its owner: btrfs and bcachefs.
    for owner in [0x9400, 0xbc00] {
        filter.refuse_if(Syscall::ioctl, &[masked(1, 0xff00, owner)]);
    }
    // `cp` shares the blocks of open files through two requests that began in btrfs.
    for request in [libc::FICLONE, libc::FICLONERANGE] {
        filter.first(Syscall::ioctl, &[equals(1, request as i32)], Action::Allow);
    }
}

/// UNIX sockets, plain TCP and UDP, and the list of network devices. Not MPTCP, VSOCK or packets.
fn sockets(filter: &mut Builder) {
    filter.set(Syscall::socket, Action::Fail(EAFNOSUPPORT));
    filter.set(Syscall::socketpair, Action::Fail(EAFNOSUPPORT));
    filter.first(
        Syscall::socket,
        &[equals(0, libc::AF_NETLINK), equals(2, libc::NETLINK_ROUTE)],
        Action::Allow,
    );
    // AF_INET and AF_INET6 differ in this one bit.
    let internet = masked(0, !(libc::AF_INET ^ libc::AF_INET6), libc::AF_INET);
    filter.first(Syscall::socket, &[internet], Action::Fail(EPROTONOSUPPORT));
    for (kind, named) in
        [(libc::SOCK_DGRAM, libc::IPPROTO_UDP), (libc::SOCK_STREAM, libc::IPPROTO_TCP)]
    {
        for protocol in [named, 0] {
            let conditions = [internet, masked(1, SOCKET_TYPE, kind), equals(2, protocol)];
            filter.first(Syscall::socket, &conditions, Action::Allow);
        }
    }
    for call in [Syscall::socket, Syscall::socketpair] {
        filter.first(call, &[equals(0, libc::AF_UNIX)], Action::Allow);
    }
}

/// `nosuid` inside would not protect the host from a setuid file that root's command leaves.
fn no_setuid_files(filter: &mut Builder) {
    for &call in Syscall::ALL {
        for bit in [libc::S_ISUID as i32, libc::S_ISGID as i32] {
            match call.operation() {
                Some(
                    Operation::ChangeMode { mode, .. }
                    | Operation::MakeNode { mode, .. }
                    | Operation::Open { flags: OpenFlags::OfCreat { mode }, .. },
                ) => filter.refuse_if(call, &[masked(mode, bit, bit)]),
                Some(Operation::Open { flags: OpenFlags::Given { flags, mode }, .. }) => {
                    // The mode is whatever was in the register unless a file is being made.
                    for makes in [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY] {
                        filter.refuse_if(
                            call,
                            &[masked(flags, makes, makes), masked(mode, bit, bit)],
                        );
                    }
                }
                Some(Operation::Open { flags: OpenFlags::BehindPointer(_), .. }) => {
                    filter.set(call, Action::Fail(ENOSYS));
                }
                _ => {}
            }
        }
    }
}

fn equals(argument: usize, value: i32) -> Condition {
    masked(argument, -1, value)
}

fn masked(argument: usize, mask: i32, value: i32) -> Condition {
    Condition { argument, mask: mask as u32, value: value as u32 }
}

/// A call that the architecture lacks is passed over.
struct Builder(Filter);

impl Builder {
    /// Gives `call` an `action`, whatever its arguments.
    fn set(&mut self, call: Syscall, action: Action) {
        if let Some(number) = call.number(self.0.arch) {
            self.0.rules.insert(number, SyscallRule::always(action));
        }
    }

    /// Puts a case before all that `call` has.
    fn first(&mut self, call: Syscall, conditions: &[Condition], action: Action) {
        if let Some(number) = call.number(self.0.arch) {
            let rule =
                self.0.rules.entry(number).or_insert(SyscallRule::always(Action::Fail(ENOSYS)));
            rule.cases.insert(0, (conditions.to_vec(), action));
        }
    }

    /// Refuses `call` unless `condition` holds.
    fn only_if(&mut self, call: Syscall, condition: Condition, action: Action) {
        self.set(call, Action::Fail(EPERM));
        self.first(call, &[condition], action);
    }

    /// Refuses `call` where all `conditions` hold.
    fn refuse_if(&mut self, call: Syscall, conditions: &[Condition]) {
        self.first(call, conditions, Action::Fail(EPERM));
    }
}
