//! Runs the compiled filters in an interpreter, for every number on both architectures.

use libc::*;
use sandbox_confine::bpf::{Program, compile};
use sandbox_confine::spec::{Action, LandlockAbi};
use sandbox_confine::syscall::Arch;
use syscalls::Sysno;

use super::{Level, Profile, build};

const I386: u32 = 0x4000_0003;
const ARM: u32 = 0x4000_0028;

fn interpret(program: &Program, arch: u32, number: u32, arguments: [u64; 6]) -> u32 {
    let mut data = vec![number, arch, 0, 0];
    data.extend(arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]));
    let (mut accumulator, mut next) = (0, 0);
    loop {
        let step = &program[next];
        let branch = |taken| usize::from(if taken { step.jt } else { step.jf });
        next += 1;
        match u32::from(step.code) {
            code if code == BPF_LD | BPF_W | BPF_ABS => accumulator = data[step.k as usize / 4],
            code if code == BPF_ALU | BPF_AND => accumulator &= step.k,
            code if code == BPF_JMP | BPF_JA => next += step.k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(accumulator == step.k),
            code if code == BPF_JMP | BPF_JGE => next += branch(accumulator >= step.k),
            BPF_RET => return step.k,
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

fn profile(arch: Arch) -> Profile {
    Profile {
        is_tool: false,
        brokers_listings: false,
        arch,
        level: Level::Full,
        abi: LandlockAbi(9),
        is_root: false,
        is_nobody: false,
        nested: false,
        unrestricted: false,
        allow: Vec::new(),
        deny: Vec::new(),
    }
}

fn profiles() -> Vec<Profile> {
    let mut profiles = Vec::new();
    for arch in [Arch::X86_64, Arch::Aarch64] {
        for (level, abi) in
            [(Level::Full, 2), (Level::Basic, 3), (Level::Basic, 6), (Level::Basic, 9)]
        {
            profiles.extend([false, true].map(|is_root| Profile {
                level,
                abi: LandlockAbi(abi),
                is_root,
                ..profile(arch)
            }));
        }
    }
    profiles
}

fn action(verdict: Action) -> u32 {
    match verdict {
        Action::Allow => SECCOMP_RET_ALLOW,
        Action::Broker => SECCOMP_RET_USER_NOTIF,
        Action::Fail(errno) => SECCOMP_RET_ERRNO | errno as u32,
    }
}

#[track_caller]
fn check(profile: &Profile, name: &str, given: &[i64], expected: Action) {
    let mut arguments = [0; 6];
    for (slot, value) in arguments.iter_mut().zip(given) {
        *slot = *value as u64;
    }
    let number = profile.arch.number(name).unwrap();
    let result = interpret(
        &compile(&build(profile)).unwrap(),
        profile.arch.audit_token(),
        number,
        arguments,
    );
    assert_eq!(result, action(expected), "{name}{given:?} in {profile:?}");
}

#[test]
fn the_program_does_what_the_rules_say_for_every_number() {
    let mut random = fastrand::Rng::with_seed(7);
    for profile in profiles() {
        let (program, rules) = (compile(&build(&profile)).unwrap(), build(&profile));
        for number in (0..2048).chain([0x3fff_ffff, u32::MAX]) {
            let rule = rules.rules.get(&number);
            let tests: Vec<_> =
                rule.iter().flat_map(|rule| &rule.cases).flat_map(|(tests, _)| tests).collect();
            for _ in 0..=40 * tests.len() {
                // Noise in the high halves, and values that the tests look for in the low ones.
                let mut arguments =
                    [0; 6].map(|_: u64| random.u64(..) << if random.bool() { 32 } else { 0 });
                for test in tests.iter().filter(|_| random.u8(..3) == 0) {
                    let slot = &mut arguments[test.argument];
                    *slot = *slot & !u64::from(test.mask) | u64::from(test.value);
                }
                let expected = rules.action(number, arguments);
                let result = interpret(&program, profile.arch.audit_token(), number, arguments);
                assert_eq!(result, action(expected), "call {number}{arguments:x?} in {profile:?}");
            }
        }
    }
}

#[test]
fn every_call_of_a_foreign_abi_kills() {
    for profile in profiles() {
        let program = compile(&build(&profile)).unwrap();
        for number in 0..2048 {
            for (arch, number) in
                [(I386, number), (ARM, number), (profile.arch.audit_token(), number | 0x4000_0000)]
            {
                assert_eq!(interpret(&program, arch, number, [0; 6]), SECCOMP_RET_KILL_PROCESS);
            }
        }
    }
}

#[test]
fn the_ways_out_are_closed_in_every_profile() {
    for profile in &profiles() {
        for name in [
            "mount",
            "setns",
            "chroot",
            "pidfd_getfd",
            "bpf",
            "keyctl",
            "open_by_handle_at",
            "userfaultfd",
        ] {
            check(profile, name, &[], Action::Fail(EPERM));
        }
        for name in ["clone3", "io_uring_setup", "io_uring_enter", "file_setattr"] {
            check(profile, name, &[], Action::Fail(ENOSYS));
        }
        check(profile, "read", &[], Action::Allow);
        check(profile, "clone", &[(CLONE_VM | CLONE_THREAD).into()], Action::Allow);
        check(profile, "clone", &[(CLONE_NEWUSER | SIGCHLD).into()], Action::Fail(EPERM));
        check(profile, "unshare", &[CLONE_NEWNS.into()], Action::Fail(EPERM));
        check(profile, "ioctl", &[0, TCGETS as i64], Action::Allow);
        check(profile, "ioctl", &[0, TIOCSTI as i64 | 1 << 32], Action::Fail(EPERM));
        check(
            profile,
            "socket",
            &[AF_VSOCK.into(), SOCK_STREAM.into()],
            Action::Fail(EAFNOSUPPORT),
        );
        let refusal =
            Action::Fail(if profile.level == Level::Full { EPROTONOSUPPORT } else { EACCES });
        check(
            profile,
            "socket",
            &[AF_INET.into(), (SOCK_STREAM | SOCK_CLOEXEC).into(), IPPROTO_MPTCP.into()],
            refusal,
        );
        check(profile, "socket", &[AF_INET.into(), SOCK_RAW.into()], refusal);
    }
}

#[test]
fn basic_isolation_asks_about_each_name_and_about_no_read_or_write() {
    for profile in profiles().iter().filter(|profile| profile.level == Level::Basic) {
        for name in ["read", "write", "mmap", "fstat", "sendto"] {
            check(profile, name, &[], Action::Allow);
        }
        for name in ["connect", "fchmodat", "utimensat", "fsetxattr", "openat", "statx", "execve"] {
            check(profile, name, &[], Action::Broker);
        }
        let allowing = Profile { allow: vec![Sysno::openat], ..profile.clone() };
        check(&allowing, "openat", &[], Action::Broker);
        check(profile, "shmget", &[], Action::Broker);
        check(profile, "shmctl", &[0, 13], Action::Fail(EINVAL));
        check(profile, "mq_open", &[], Action::Fail(ENOSYS));
        check(profile, "socket", &[AF_INET.into(), SOCK_DGRAM.into()], Action::Broker);
        for (fd, expected) in [(959, Action::Allow), (960, Action::Broker), (1024, Action::Allow)] {
            check(profile, "sendmsg", &[fd], expected);
        }
        check(profile, "kill", &[1], Action::Broker);
        check(
            profile,
            "tgkill",
            &[1],
            if profile.abi.0 < 6 { Action::Broker } else { Action::Allow },
        );
    }
}

#[test]
fn root_can_make_no_setuid_file() {
    let root = Profile { is_root: true, ..profile(Arch::X86_64) };
    check(&root, "chmod", &[0, 0o755], Action::Allow);
    check(&root, "fchmodat", &[0, 0, 0o4755], Action::Fail(EPERM));
    check(&root, "openat", &[0, 0, O_CREAT.into(), 0o2755], Action::Fail(EPERM));
    check(&root, "openat", &[0, 0, O_RDONLY.into(), 0o4755], Action::Allow);
    check(&root, "openat2", &[], Action::Fail(ENOSYS));
}

#[test]
fn deny_wins_over_allow() {
    let profile = Profile {
        allow: vec![Sysno::ptrace, Sysno::uname],
        deny: vec![Sysno::uname],
        ..profile(Arch::NATIVE)
    };
    check(&profile, "ptrace", &[], Action::Allow);
    check(&profile, "uname", &[], Action::Fail(EPERM));
}

#[test]
fn debuggers_get_what_the_kernel_can_keep_within_one_command() {
    let (yes, no) = (Action::Allow, Action::Fail(EPERM));
    let usual = || profile(Arch::NATIVE);
    let nested = |abi| Profile { nested: true, abi: LandlockAbi(abi), ..usual() };
    for (profile, own_child, any_process) in [
        (usual(), yes, yes),
        (Profile { level: Level::Basic, abi: LandlockAbi(3), ..usual() }, yes, yes),
        (nested(6), yes, yes),
        (nested(5), yes, no),
        (Profile { abi: LandlockAbi(1), ..usual() }, yes, no),
        (Profile { allow: vec![Sysno::ptrace], ..nested(5) }, yes, yes),
        (Profile { is_tool: true, ..usual() }, no, no),
        (Profile { deny: vec![Sysno::ptrace], ..usual() }, no, no),
    ] {
        check(&profile, "ptrace", &[PTRACE_TRACEME as i64], own_child);
        check(&profile, "ptrace", &[PTRACE_ATTACH as i64], any_process);
        check(&profile, "ptrace", &[PTRACE_SEIZE as i64], any_process);
        check(&profile, "process_vm_writev", &[], any_process);
        assert_eq!(profile.traces_freely(), any_process == yes);
    }
}
