//! What the filter takes over when there are no namespaces. `Ask` goes to the broker.

use libc::{EACCES, EAFNOSUPPORT, ENOSYS, EPERM};

use super::rules::{Rule, Rules, SOCKET_TYPE, Verdict, equals, masked};
use super::{Profile, table};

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

pub fn tighten(rules: &mut Rules, profile: &Profile) {
    rules.set(table::IPC, Verdict::Fail(ENOSYS));
    files(rules);
    if profile.brokers_files {
        rules.set("open openat creat mkdir mkdirat unlink unlinkat rmdir", Verdict::Ask);
        rules.set("rename renameat renameat2", Verdict::Ask);
    }
    processes(rules, profile.abi);
    sockets(rules, profile);
}

/// Landlock does not look at modes, owners, times or attributes.
fn files(rules: &mut Rules) {
    rules.set("chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat", Verdict::Ask);
    rules.set("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", Verdict::Ask);
    rules.set("setxattrat removexattrat", Verdict::Fail(ENOSYS));
    for request in FILE_REQUESTS {
        rules.refuse_if("ioctl", &[equals(1, request as i32)]);
    }
    rules.refuse_if("ioctl", &[masked(1, 0xff00, BTRFS)]);
    for request in REFLINK_REQUESTS {
        rules.edit("ioctl", |rule| rule.first(&[equals(1, request as i32)], Verdict::Allow));
    }
    // /dev/pts holds the user's terminals too, so it is not granted.
    rules.edit("ioctl", |rule| rule.first(&[equals(1, libc::TIOCGPTPEER as i32)], Verdict::Ask));
}

fn processes(rules: &mut Rules, abi: u32) {
    let on_self = |tests| Rule { cases: vec![(tests, Verdict::Allow)], otherwise: Verdict::Ask };
    rules.edit(
        "prlimit64 sched_setparam sched_setscheduler sched_setattr sched_setaffinity",
        |rule| *rule = on_self(vec![equals(0, 0)]),
    );
    rules.only_if("setpriority", equals(0, libc::PRIO_PROCESS as i32), Verdict::Ask);
    rules.only_if("ioprio_set", equals(0, IOPRIO_WHO_PROCESS), Verdict::Ask);
    // ssh-agent and some agents close their memory, which would shut the broker out. They are told
    // that it worked; debugging calls stay refused, and no core is dumped.
    let close_memory = [equals(0, libc::PR_SET_DUMPABLE), equals(1, 0)];
    rules.edit("prctl", |rule| rule.first(&close_memory, Verdict::Fail(0)));
    // From ABI 6 Landlock keeps signals inside.
    if abi < 6 {
        rules.set("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", Verdict::Ask);
        rules.set("pidfd_send_signal", Verdict::Fail(ENOSYS));
        rules.edit("fcntl", |rule| rule.first(&[equals(1, libc::F_SETOWN)], Verdict::Ask));
        rules.refuse_if("fcntl", &[equals(1, F_SETOWN_EX)]);
        // A terminal sends its SIGIO to the foreground group, which the command can make init's.
        // Init blocks all other signals.
        for signal in [libc::SIGKILL, libc::SIGSTOP] {
            rules.refuse_if("fcntl", &[equals(1, F_SETSIG), equals(2, signal)]);
        }
        OWNER_REQUESTS
            .iter()
            .for_each(|&request| rules.refuse_if("ioctl", &[equals(1, request as i32)]));
    }
}

fn sockets(rules: &mut Rules, profile: &Profile) {
    let unix = equals(0, libc::AF_UNIX);
    if profile.abi < 9 {
        // A datagram names its destination behind a pointer, past any `connect`.
        rules.edit("socket socketpair", |rule| {
            rule.first(&[unix], Verdict::Fail(EACCES));
            for kind in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
                rule.first(&[unix, masked(1, SOCKET_TYPE, kind)], Verdict::Allow);
            }
        });
    }
    if profile.unrestricted {
        // `connect` goes straight to the kernel, so nothing could vet the path.
        if profile.abi < 9 {
            rules.edit("socket", |rule| rule.first(&[unix], Verdict::Fail(EACCES)));
        }
        return;
    }
    rules.edit("socket", |rule| {
        let internet = equals(0, libc::AF_INET);
        // Programs cope with a machine that has no IPv6, and the broker stays small.
        rule.first(&[equals(0, libc::AF_INET6)], Verdict::Fail(EAFNOSUPPORT));
        rule.first(&[internet], Verdict::Fail(EACCES));
        for protocol in [0, libc::IPPROTO_TCP] {
            rule.first(
                &[internet, masked(1, SOCKET_TYPE, libc::SOCK_STREAM), equals(2, protocol)],
                Verdict::Ask,
            );
        }
    });
    rules.set("connect bind", Verdict::Ask);
    // A fast open connects without `connect`.
    for (names, flags) in [("sendto sendmmsg", 3), ("sendmsg", 2)] {
        rules.edit(names, |rule| {
            rule.first(
                &[masked(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)],
                Verdict::Fail(EPERM),
            )
        });
    }
}
