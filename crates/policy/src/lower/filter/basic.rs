//! What the filter takes over when there are no namespaces.

use libc::{EACCES, EINVAL, ENODEV, ENOPROTOOPT, ENOSYS};
use sandbox_confine::spec::{Action, LandlockAbi};
use sandbox_confine::syscall::{Class, DATAGRAM_DESCRIPTORS, Operation, Syscall};
use syscalls::Sysno;

use super::{Builder, Profile, SOCKET_TYPE, equals, masked};

const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const IOPRIO_WHO_PROCESS: i32 = 1;
/// `FIOSETOWN` and `SIOCSPGRP`, which aim SIGIO through a pointer.
const OWNER_REQUESTS: [u32; 2] = [0x8901, 0x8902];
/// These change a file through a descriptor that is only open for reading: its flags, its
/// generation (twice), its extended flags, fs-verity and encryption.
const FILE_REQUESTS: [u32; 6] =
    [0x4008_6602, 0x4008_7602, 0x4008_6604, 0x401c_5820, 0x4080_6685, 0x800c_6613];
/// Btrfs makes, removes and snapshots subvolumes through a directory that is only open for reading.
const BTRFS: i32 = 0x9400;
/// Requests of that family which every file system shares, and which change no contents unless
/// the file is open for writing: `FICLONE`, `FICLONERANGE` and `FIDEDUPERANGE`.
const REFLINK_REQUESTS: [u32; 3] = [0x4004_9409, 0x4020_940d, 0xc018_9436];

pub fn tighten(filter: &mut Builder, profile: &Profile) {
    for &call in Syscall::ALL {
        if call.class() == Class::Ipc {
            ipc(filter, call);
        } else if call.operation().is_some_and(|operation| is_brokered(operation, profile)) {
            filter.set(call, Action::Broker);
        }
    }
    files(filter);
    processes(filter, profile.abi);
    sockets(filter, profile);
}

fn is_brokered(operation: Operation, profile: &Profile) -> bool {
    match operation {
        Operation::Signal { .. } => !profile.abi.has(LandlockAbi::SCOPES),
        _ => true,
    }
}

pub fn names_file(call: Sysno) -> bool {
    let operation = Syscall::from_number(call.id() as u64).and_then(Syscall::operation);
    operation.is_some_and(|it| !matches!(it, Operation::Signal { .. } | Operation::Adjust { .. }))
}

fn files(filter: &mut Builder) {
    // Programs fall back to the older calls, which the broker knows.
    use Syscall::*;
    for call in [openat2, setxattrat, removexattrat, getxattrat, listxattrat] {
        filter.set(call, Action::Fail(ENOSYS));
    }
    for call in
        [getcwd, getdents64, landlock_create_ruleset, landlock_add_rule, landlock_restrict_self]
    {
        filter.set(call, Action::Broker);
    }
    // These locks would last as long as the broker's copy of the descriptor, so they wait for its end.
    filter.set(flock, Action::Broker);
    for command in [libc::F_OFD_SETLK, libc::F_OFD_SETLKW, libc::F_SETLEASE] {
        filter.first(fcntl, &[equals(1, command)], Action::Broker);
    }
    // This is how the C library does `fstat`.
    for (call, flags) in [(newfstatat, 3), (fstatat, 3), (statx, 2)] {
        filter.first(
            call,
            &[masked(flags, libc::AT_EMPTY_PATH, libc::AT_EMPTY_PATH)],
            Action::Allow,
        );
    }
    for request in FILE_REQUESTS {
        filter.refuse_if(Syscall::ioctl, &[equals(1, request as i32)]);
    }
    filter.refuse_if(Syscall::ioctl, &[masked(1, 0xff00, BTRFS)]);
    for request in REFLINK_REQUESTS {
        filter.first(Syscall::ioctl, &[equals(1, request as i32)], Action::Allow);
    }
    // /dev/pts holds the user's terminals too, so it is not granted.
    filter.first(Syscall::ioctl, &[equals(1, libc::TIOCGPTPEER as i32)], Action::Broker);
}

fn processes(filter: &mut Builder, abi: LandlockAbi) {
    for &call in Syscall::ALL {
        // Process 0 is the caller itself.
        if call.operation() == Some(Operation::Adjust { pid: 0 }) {
            filter.first(call, &[equals(0, 0)], Action::Allow);
        }
    }
    // The broker marks processes with this limit.
    filter.first(Syscall::prlimit64, &[equals(1, libc::RLIMIT_LOCKS as i32)], Action::Broker);
    filter.refuse_if(Syscall::setrlimit, &[equals(0, libc::RLIMIT_LOCKS as i32)]);
    filter.first(Syscall::rt_sigaction, &[equals(0, libc::SIGCHLD)], Action::Broker);
    filter.first(Syscall::rt_sigaction, &[equals(1, 0)], Action::Allow);
    // These two can also name a group or a user.
    filter.only_if(Syscall::setpriority, equals(0, libc::PRIO_PROCESS as i32), Action::Broker);
    filter.only_if(Syscall::ioprio_set, equals(0, IOPRIO_WHO_PROCESS), Action::Broker);
    // ssh-agent and some agents close their memory, which would shut the broker out. They are told
    // that it worked; no core is dumped.
    let close_memory = [equals(0, libc::PR_SET_DUMPABLE), equals(1, 0)];
    filter.first(Syscall::prctl, &close_memory, Action::Fail(0));

    if abi.has(LandlockAbi::SCOPES) {
        // Landlock would not let it reach the sandbox's other commands.
        filter.set(Syscall::kill, Action::Broker);
        return;
    }
    // The other ways to send a signal.
    filter.set(Syscall::pidfd_send_signal, Action::Fail(ENOSYS));
    filter.first(Syscall::fcntl, &[equals(1, libc::F_SETOWN)], Action::Broker);
    filter.refuse_if(Syscall::fcntl, &[equals(1, F_SETOWN_EX)]);
    // A terminal sends its SIGIO to the foreground group, which the command can make init's.
    // Init blocks all other signals.
    for signal in [libc::SIGKILL, libc::SIGSTOP] {
        filter.refuse_if(Syscall::fcntl, &[equals(1, F_SETSIG), equals(2, signal)]);
    }
    for request in OWNER_REQUESTS {
        filter.refuse_if(Syscall::ioctl, &[equals(1, request as i32)]);
    }
}

fn ipc(filter: &mut Builder, call: Syscall) {
    // `SHM_LOCK` and `SHM_UNLOCK`, and for semaphores `GETPID` to `SETALL`.
    let (argument, own_commands) = match call {
        Syscall::shmctl => (1, 11..13),
        Syscall::semctl => (2, 11..18),
        Syscall::msgctl => (1, 0..0),
        Syscall::shmdt => return,
        Syscall::shmget
        | Syscall::shmat
        | Syscall::semget
        | Syscall::semop
        | Syscall::semtimedop
        | Syscall::msgget
        | Syscall::msgsnd
        | Syscall::msgrcv => return filter.set(call, Action::Broker),
        _ => return filter.set(call, Action::Fail(ENOSYS)),
    };
    // The other commands go through the machine's table of objects.
    filter.set(call, Action::Fail(EINVAL));
    for command in own_commands.chain([libc::IPC_RMID, libc::IPC_SET, libc::IPC_STAT]) {
        filter.first(call, &[equals(argument, command)], Action::Broker);
    }
}

fn sockets(filter: &mut Builder, profile: &Profile) {
    let unix = equals(0, libc::AF_UNIX);
    if !profile.abi.has(LandlockAbi::UNIX_SOCKETS) {
        // A datagram names its destination behind a pointer, past any `connect`.
        for call in [Syscall::socket, Syscall::socketpair] {
            filter.first(call, &[unix], Action::Fail(EACCES));
            for kind in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
                filter.first(call, &[unix, masked(1, SOCKET_TYPE, kind)], Action::Allow);
            }
        }
        if profile.unrestricted {
            // `connect` goes straight to the kernel, so nothing could vet the path.
            filter.first(Syscall::socket, &[unix], Action::Fail(EACCES));
        }
    }
    if profile.unrestricted {
        if profile.abi.has(LandlockAbi::UNIX_SOCKETS) {
            // A socket's path may lead into a private directory.
            filter.set(Syscall::connect, Action::Broker);
            filter.set(Syscall::bind, Action::Broker);
        }
        return;
    }
    let internet = masked(0, !(libc::AF_INET ^ libc::AF_INET6), libc::AF_INET);
    filter.first(Syscall::socket, &[internet], Action::Fail(EACCES));
    for (kind, named) in
        [(libc::SOCK_DGRAM, libc::IPPROTO_UDP), (libc::SOCK_STREAM, libc::IPPROTO_TCP)]
    {
        for protocol in [named, 0] {
            let conditions = [internet, masked(1, SOCKET_TYPE, kind), equals(2, protocol)];
            filter.first(Syscall::socket, &conditions, Action::Broker);
        }
    }
    for call in [
        Syscall::connect,
        Syscall::bind,
        Syscall::listen,
        Syscall::getsockname,
        Syscall::getpeername,
    ] {
        filter.set(call, Action::Broker);
    }
    // The command's UDP sockets cannot send, so a call that passes the broker by merely fails.
    let datagram = masked(0, -(DATAGRAM_DESCRIPTORS.len() as i32), DATAGRAM_DESCRIPTORS.start);
    filter.set(Syscall::sendto, Action::Broker);
    filter.first(Syscall::sendto, &[equals(5, 0)], Action::Allow);
    for call in [Syscall::write, Syscall::sendto, Syscall::sendmsg, Syscall::sendmmsg] {
        filter.first(call, &[datagram], Action::Broker);
    }
    // That is how the child hands init the broker's own descriptor.
    filter.first(Syscall::sendmsg, &[masked(2, libc::MSG_EOR, libc::MSG_EOR)], Action::Allow);

    let mut option = |level, name, action| {
        filter.first(Syscall::setsockopt, &[equals(1, level), equals(2, name)], action);
    };
    option(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY, Action::Broker);
    // It puts the connection off until the first write, when the port may be the host's.
    option(libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT, Action::Fail(ENOPROTOOPT));
    // The kernel would announce the group on the host's network.
    for name in [libc::IP_ADD_MEMBERSHIP, libc::IP_ADD_SOURCE_MEMBERSHIP] {
        option(libc::IPPROTO_IP, name, Action::Fail(ENODEV));
    }
    option(libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, Action::Fail(ENODEV));
    for level in [libc::IPPROTO_IP, libc::IPPROTO_IPV6] {
        for name in [libc::MCAST_JOIN_GROUP, libc::MCAST_JOIN_SOURCE_GROUP] {
            option(level, name, Action::Fail(ENODEV));
        }
    }
    // A fast open connects without `connect`.
    for (call, flags) in [(Syscall::sendto, 3), (Syscall::sendmmsg, 3), (Syscall::sendmsg, 2)] {
        filter.refuse_if(call, &[masked(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)]);
    }
}
