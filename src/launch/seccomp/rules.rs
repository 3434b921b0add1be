//! What happens to each system call.

use std::collections::BTreeMap;

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};

use super::{Level, Profile, basic, table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Fail(i32),
    /// Wait for the broker's answer.
    Ask,
}

/// A test of one argument. Only its low 32 bits count, as the kernel reads no more of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Test {
    pub argument: u8,
    pub mask: u32,
    pub value: u32,
}

/// The first case whose tests all hold decides.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub cases: Vec<(Vec<Test>, Verdict)>,
    pub otherwise: Verdict,
}

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
const CLONE_NEWTIME: i32 = 0x80;
/// A socket's type without its flags.
pub const SOCKET_TYPE: i32 = 0xf;

impl Rule {
    pub fn always(verdict: Verdict) -> Self {
        Self { cases: Vec::new(), otherwise: verdict }
    }

    /// Puts a case before all that the rule has.
    pub fn first(&mut self, tests: &[Test], verdict: Verdict) {
        self.cases.insert(0, (tests.to_vec(), verdict));
    }

    pub fn verdict(&self, arguments: [u64; 6]) -> Verdict {
        let holds =
            |test: &Test| arguments[usize::from(test.argument)] as u32 & test.mask == test.value;
        self.cases
            .iter()
            .find(|(tests, _)| tests.iter().all(holds))
            .map_or(self.otherwise, |(_, verdict)| *verdict)
    }
}

pub fn equals(argument: u8, value: i32) -> Test {
    masked(argument, -1, value)
}

pub fn masked(argument: u8, mask: i32, value: i32) -> Test {
    Test { argument, mask: mask as u32, value: value as u32 }
}

/// The rules under construction. Calls that have none fail with ENOSYS.
pub struct Rules<'a> {
    profile: &'a Profile,
    by_number: BTreeMap<u32, Rule>,
}

impl Rules<'_> {
    /// Gives each of the space-separated `names` a `verdict`, whatever its arguments.
    pub fn set(&mut self, names: &str, verdict: Verdict) {
        self.edit(names, |rule| *rule = Rule::always(verdict));
    }

    pub fn edit(&mut self, names: &str, change: impl Fn(&mut Rule)) {
        for number in
            names.split_ascii_whitespace().filter_map(|name| self.profile.arch.number(name))
        {
            change(self.by_number.entry(number).or_insert(Rule::always(Verdict::Fail(ENOSYS))));
        }
    }

    /// Refuses `names` unless `test` holds.
    pub fn only_if(&mut self, names: &str, test: Test, verdict: Verdict) {
        self.edit(names, |rule| {
            *rule = Rule { cases: vec![(vec![test], verdict)], otherwise: Verdict::Fail(EPERM) }
        });
    }

    /// Refuses `names` where all of `tests` hold.
    pub fn refuse_if(&mut self, names: &str, tests: &[Test]) {
        self.edit(names, |rule| rule.first(tests, Verdict::Fail(EPERM)));
    }
}

pub fn for_profile(profile: &Profile) -> BTreeMap<u32, Rule> {
    let mut rules = Rules { profile, by_number: BTreeMap::new() };
    rules.set(table::ALLOWED, Verdict::Allow);
    rules.set(table::IPC, Verdict::Allow);
    rules.set(table::REFUSED, Verdict::Fail(EPERM));
    rules.set(table::MOUNTING, if profile.nested { Verdict::Allow } else { Verdict::Fail(EPERM) });
    if !profile.nested {
        rules.only_if("clone", masked(0, NAMESPACES, 0), Verdict::Allow);
        rules.only_if("unshare", masked(0, NAMESPACES | CLONE_NEWTIME, 0), Verdict::Allow);
    }
    for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD, libc::TIOCCONS] {
        rules.refuse_if("ioctl", &[equals(1, request as i32)]);
    }
    subvolumes(&mut rules);
    sockets(&mut rules);
    if profile.level == Level::Basic {
        basic::tighten(&mut rules, profile);
    }
    if profile.brokers_listings {
        rules.set("getdents64", Verdict::Ask);
    }
    if profile.is_root {
        no_setuid_files(&mut rules);
    }
    profile.allow.iter().for_each(|name| rules.set(name, Verdict::Allow));
    profile.deny.iter().for_each(|name| rules.set(name, Verdict::Fail(EPERM)));
    rules.by_number
}

/// A snapshot holds the hidden files without their guards, and Landlock does not see one made.
fn subvolumes(rules: &mut Rules) {
    // The second byte of a request names its owner: btrfs and bcachefs.
    for owner in [0x9400, 0xbc00] {
        rules.refuse_if("ioctl", &[masked(1, 0xff00, owner)]);
    }
    // `cp` shares the blocks of open files through two requests that began in btrfs.
    for request in [libc::FICLONE, libc::FICLONERANGE] {
        rules.edit("ioctl", |rule| rule.first(&[equals(1, request as i32)], Verdict::Allow));
    }
}

/// UNIX sockets, plain TCP and UDP, and the list of network devices. Not MPTCP, VSOCK or packets.
fn sockets(rules: &mut Rules) {
    rules.set("socket socketpair", Verdict::Fail(EAFNOSUPPORT));
    rules.edit("socket", |rule| {
        rule.first(&[equals(0, libc::AF_NETLINK), equals(2, libc::NETLINK_ROUTE)], Verdict::Allow);
        // AF_INET and AF_INET6 differ in this one bit.
        let internet = masked(0, !(libc::AF_INET ^ libc::AF_INET6), libc::AF_INET);
        rule.first(&[internet], Verdict::Fail(EPROTONOSUPPORT));
        for (kind, protocol) in
            [(libc::SOCK_DGRAM, libc::IPPROTO_UDP), (libc::SOCK_STREAM, libc::IPPROTO_TCP)]
        {
            rule.first(
                &[internet, masked(1, SOCKET_TYPE, kind), equals(2, protocol)],
                Verdict::Allow,
            );
            rule.first(&[internet, masked(1, SOCKET_TYPE, kind), equals(2, 0)], Verdict::Allow);
        }
    });
    rules.edit("socket socketpair", |rule| rule.first(&[equals(0, libc::AF_UNIX)], Verdict::Allow));
}

/// `nosuid` inside would not protect the host from a setuid file that root's command leaves.
fn no_setuid_files(rules: &mut Rules) {
    for bit in [libc::S_ISUID as i32, libc::S_ISGID as i32] {
        rules.refuse_if("chmod fchmod creat mknod", &[masked(1, bit, bit)]);
        rules.refuse_if("fchmodat fchmodat2 mknodat", &[masked(2, bit, bit)]);
        // The mode is whatever was in the register unless a file is being made.
        for makes in [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY] {
            rules.refuse_if("open", &[masked(1, makes, makes), masked(2, bit, bit)]);
            rules.refuse_if("openat", &[masked(2, makes, makes), masked(3, bit, bit)]);
        }
    }
    // Its mode is behind a pointer.
    rules.set("openat2", Verdict::Fail(ENOSYS));
}
