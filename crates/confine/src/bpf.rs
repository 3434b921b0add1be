//! Turns rules into BPF. seccompiler compiles the tests of arguments; the dispatch on the call's
//! number is ours, a binary search over ranges, because a linear list takes ten times as long to
//! install.

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{
    BackendError, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use crate::Error;
use crate::spec::{Action, Condition, Filter, SyscallRule};

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
/// Set in the numbers of the x32 ABI, which shares x86-64's architecture token.
const X32_BIT: u32 = 0x4000_0000;

pub type Program = Vec<sock_filter>;

pub fn compile(filter: &Filter) -> Result<Program, Error> {
    program(filter)
        .map_err(|error| Error::new(format!("cannot compile the seccomp filter: {error}")))
}

fn program(Filter { arch, rules, .. }: &Filter) -> Result<Program, BackendError> {
    let unknown = SyscallRule::always(Action::Fail(libc::ENOSYS));
    let last = rules.keys().next_back().unwrap_or(&0) + 1;
    let mut ranges: Vec<_> =
        (0..=last).map(|number| (number, rules.get(&number).unwrap_or(&unknown))).collect();
    ranges.dedup_by_key(|(_, rule)| *rule);
    let kill = statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, ARCH),
        jump(BPF_JEQ, arch.audit_token(), 0, 3),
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
fn search(ranges: &[(u32, &SyscallRule)]) -> Result<Program, BackendError> {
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

fn decide(rule: &SyscallRule) -> Result<Program, BackendError> {
    let mut program = Vec::new();
    for (tests, action) in &rule.cases {
        program.extend(all_of(tests)?);
        program.push(give(*action));
    }
    program.push(give(rule.otherwise));
    Ok(program)
}

/// Code that runs into the next instruction if all `tests` hold, and skips it otherwise.
fn all_of(tests: &[Condition]) -> Result<Program, BackendError> {
    let condition = |test: &Condition| {
        let comparison = if test.mask == u32::MAX {
            SeccompCmpOp::Eq
        } else {
            SeccompCmpOp::MaskedEq(test.mask.into())
        };
        SeccompCondition::new(
            test.argument as u8,
            SeccompCmpArgLen::Dword,
            comparison,
            test.value.into(),
        )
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

fn give(action: Action) -> sock_filter {
    statement(
        BPF_RET,
        match action {
            Action::Allow => libc::SECCOMP_RET_ALLOW,
            Action::Broker => libc::SECCOMP_RET_USER_NOTIF,
            Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        },
    )
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt, jf, k }
}
