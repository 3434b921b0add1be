//! Turns rules into BPF. seccompiler compiles the tests of arguments; the dispatch on the call's
//! number is ours, a binary search over ranges, because a linear list takes ten times as long to
//! install.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{
    BackendError, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use super::rules::{Rule, Test, Verdict};
use super::{Arch, Program};

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
/// Set in the numbers of the x32 ABI, which shares x86-64's architecture token.
const X32_BIT: u32 = 0x4000_0000;

pub fn audit_arch(arch: Arch) -> u32 {
    match arch {
        Arch::X86_64 => 0xc000_003e,
        Arch::Aarch64 => 0xc000_00b7,
    }
}

pub fn program(arch: Arch, rules: &BTreeMap<u32, Rule>) -> Result<Program, BackendError> {
    let unknown = Rule::always(Verdict::Fail(libc::ENOSYS));
    let last = rules.keys().next_back().map_or(0, |number| number + 1);
    let mut ranges: Vec<_> =
        (0..=last).map(|number| (number, rules.get(&number).unwrap_or(&unknown))).collect();
    ranges.dedup_by_key(|(_, rule)| *rule);
    let kill = statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, ARCH),
        jump(BPF_JEQ, audit_arch(arch), 0, 3),
        statement(BPF_LD | BPF_W | BPF_ABS, NUMBER),
        // A tracer skips a call by making its number -1.
        jump(BPF_JEQ, u32::MAX, 2, 0),
        jump(BPF_JGE, X32_BIT, 0, 1),
        kill,
    ];
    program.extend(search(&ranges)?);
    Ok(program)
}

/// Each range runs from its number to the next one's.
fn search(ranges: &[(u32, &Rule)]) -> Result<Program, BackendError> {
    if let [(_, rule)] = ranges {
        return decide(rule);
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let below = search(low)?;
    let head = match u8::try_from(below.len()) {
        Ok(length) => vec![jump(BPF_JGE, high[0].0, length, 0)],
        Err(_) => {
            vec![jump(BPF_JGE, high[0].0, 0, 1), statement(BPF_JMP | BPF_JA, below.len() as u32)]
        }
    };
    Ok([head, below, search(high)?].concat())
}

fn decide(rule: &Rule) -> Result<Program, BackendError> {
    let mut program = Vec::new();
    for (tests, verdict) in &rule.cases {
        program.extend(all_of(tests)?);
        program.push(give(*verdict));
    }
    program.push(give(rule.otherwise));
    Ok(program)
}

/// Code that runs into the next instruction if all `tests` hold, and skips it otherwise.
fn all_of(tests: &[Test]) -> Result<Program, BackendError> {
    let condition = |test: &Test| {
        let comparison = if test.mask == u32::MAX {
            SeccompCmpOp::Eq
        } else {
            SeccompCmpOp::MaskedEq(test.mask.into())
        };
        SeccompCondition::new(test.argument, SeccompCmpArgLen::Dword, comparison, test.value.into())
    };
    let rule = SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?;
    // seccompiler makes only whole filters. This one's frame is the check of the architecture and
    // the number before the rule, and three returns after it; the rule is the same on both machines.
    let filter = SeccompFilter::new(
        [(0, vec![rule])].into(),
        SeccompAction::Trap,
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?;
    let whole = Program::try_from(filter)?;
    Ok(whole[5..whole.len() - 3].to_vec())
}

fn give(verdict: Verdict) -> sock_filter {
    statement(
        BPF_RET,
        match verdict {
            Verdict::Allow => libc::SECCOMP_RET_ALLOW,
            Verdict::Ask => libc::SECCOMP_RET_USER_NOTIF,
            Verdict::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        },
    )
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt, jf, k }
}
