//! Golden specs for each level and Landlock ABI. They need no kernel feature, and no file of the plan.
//!
//! `golden/LEVEL.txt` is the whole spec at the newest ABI, and `golden/LEVEL-variants.diff` is how
//! every other case differs from it. `UPDATE_GOLDEN=1 cargo test -p sandbox-policy` rewrites them.

use std::fmt::Write as _;
use std::time::Duration;

use serde_json::Value;

use syscalls::Sysno;

use super::*;
use crate::plan::{Backing, Grant, Purpose};
use crate::{Origin, WorkspaceAccess};

const NEWEST: LandlockAbi = LandlockAbi::UNIX_SOCKETS;
const ORIGIN: Origin = Origin::Rule("a test");

/// One grant of each kind, and guards inside and outside the workspace.
fn plan() -> Plan {
    let mut plan = Plan {
        home: "/home/u".into(),
        directory: "/home/u/work/src".into(),
        launcher: Some("/opt/sandbox".into()),
        env: [("LANG".into(), "C.UTF-8".into()), ("SANDBOX_RPC_FD".into(), "3".into())].into(),
        links: [("/bin".into(), "usr/bin".into())].into(),
        ..Plan::default()
    };
    plan.workspace.root = "/home/u/work".into();
    plan.rpc.access = RpcAccess::ReadWrite;
    plan.limits.processes = Some(ORIGIN.with(4096));

    let copy = Backing::Copy { source: "/home/u/.agent.json".into(), protect_keys: Vec::new() };
    for (path, access, backing, is_dir) in [
        ("/usr", Access::Read, Backing::Host, true),
        ("/etc", Access::Read, Backing::Host, true),
        ("/tmp", Access::Write, Backing::Private, true),
        ("/home/u", Access::Write, Backing::Private, true),
        ("/home/u/work", Access::Write, Backing::Host, true),
        ("/home/u/.gitconfig", Access::Read, Backing::Host, false),
        ("/home/u/.cache/tool", Access::Write, Backing::Cache { over_host: true }, true),
        ("/home/u/.agent.json", Access::Write, copy, false),
        ("/dev/kvm", Access::Device, Backing::Host, false),
        ("/run/db.sock", Access::Socket, Backing::Host, false),
    ] {
        plan.grants
            .insert(path.into(), Grant { backing, ..Grant::of_host(access, is_dir, &ORIGIN) });
    }
    plan.files.insert("/home/u/.agent.json".into(), b"{\"token\": \"decoy\"}".into());
    plan.files.insert("/etc/hosts".into(), b"127.0.0.1 localhost\n".into());
    for (path, kind) in [
        ("/etc/shadow", GuardKind::Hide),
        ("/home/u/work/.env", GuardKind::Hide),
        ("/home/u/work/.git/config", GuardKind::Protect),
    ] {
        plan.guards.add_path(path.into(), Guard { kind, origin: ORIGIN });
        plan.covers.add_path(path.into(), Guard { kind, origin: ORIGIN });
    }
    plan
}

struct Case {
    plan: Plan,
    conditions: Conditions,
    host: Host,
}

impl Case {
    fn new(level: Level) -> Self {
        let conditions = Conditions {
            level,
            landlock_abi: NEWEST,
            is_root: false,
            is_nobody: false,
            has_cgroup: false,
        };
        let host = Host {
            arch: Arch::X86_64,
            other_tasks: 2,
            scratch: "/tmp/scratch".into(),
            ptmx: "/dev/ptmx".into(),
            hidden_programs: vec!["/home/u/work/bin/secret".into()],
            caches: Some("/home/u/.state/caches/0".into()),
            network: ProxySettings::default(),
            held: Default::default(),
            held_files: Default::default(),
            system: Default::default(),
        };
        Self { plan: plan(), conditions, host }
    }

    /// The spec with one fact on a line, or the refusal.
    fn text(&self) -> String {
        let mut text = String::new();
        match lower(&self.plan, &self.conditions, &self.host) {
            Ok(lowered) => flatten("", &serde_json::to_value(lowered.spec).unwrap(), &mut text),
            Err(error) => writeln!(text, "refused: {error}").unwrap(),
        }
        text
    }
}

fn flatten(key: &str, value: &Value, text: &mut String) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, field) in fields {
                flatten(format!("{key} {name}").trim_start(), field, text);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                writeln!(text, "{key}: {item}").unwrap();
            }
        }
        _ => writeln!(text, "{key}: {value}").unwrap(),
    }
}

type Change = fn(&mut Case);

const VARIANTS: [(&str, Change); 9] = [
    ("started by root", |case| case.conditions.is_root = true),
    ("nested", |case| case.plan.nested = ORIGIN.with(true)),
    ("an unrestricted network", |case| case.plan.network.unrestricted = true),
    ("a whitelisted tool", |case| {
        case.plan.purpose = Purpose::Tool { trims_listings: true };
        case.plan.rpc.access = RpcAccess::Off;
    }),
    ("a read-only workspace", |case| {
        case.plan.workspace.access = ORIGIN.with(WorkspaceAccess::ReadOnly);
        let grant = Grant::of_host(Access::Read, true, &ORIGIN);
        case.plan.grants.insert(case.plan.workspace.root.clone(), grant);
    }),
    ("limits", |case| {
        case.plan.limits.memory = Some(ORIGIN.with(1 << 30));
        case.plan.limits.open_files = Some(ORIGIN.with(64));
        case.plan.limits.file_size = Some(ORIGIN.with(1 << 20));
        case.plan.limits.timeout = Some(ORIGIN.with(Duration::from_secs(5)));
    }),
    ("a limit on memory that a cgroup holds", |case| {
        case.plan.limits.memory = Some(ORIGIN.with(1 << 30));
        case.conditions.has_cgroup = true;
    }),
    ("system calls that the policy names", |case| {
        case.plan.syscalls.allow = vec![ORIGIN.with(Sysno::ptrace), ORIGIN.with(Sysno::bpf)];
        case.plan.syscalls.deny = vec![ORIGIN.with(Sysno::bpf), ORIGIN.with(Sysno::flock)];
    }),
    ("no caches", |case| case.host.caches = None),
];

/// The lines that are gone from `old`, and those that are new.
fn difference(title: &str, old: &str, new: &str) -> String {
    let mut text = format!("# {title}\n");
    if new.starts_with("refused") {
        return text + new + "\n";
    }
    for change in similar::TextDiff::from_lines(old, new).iter_all_changes() {
        if change.tag() != similar::ChangeTag::Equal {
            write!(text, "{}{change}", change.tag()).unwrap();
        }
    }
    text + "\n"
}

#[track_caller]
fn assert_golden(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lower/golden").join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    assert!(expected == actual, "{}", difference(name, &expected, actual));
}

fn assert_level_is_golden(level: Level) {
    let newest = Case::new(level).text();
    assert_golden(&format!("{level}.txt"), &newest);

    let mut variants = String::new();
    let mut newer = newest.clone();
    for abi in (0..NEWEST.0).rev() {
        let mut case = Case::new(level);
        case.conditions.landlock_abi = LandlockAbi(abi);
        let text = case.text();
        variants += &difference(&format!("ABI {abi}, against ABI {}", abi + 1), &newer, &text);
        newer = text;
    }
    for (title, change) in VARIANTS {
        let mut case = Case::new(level);
        change(&mut case);
        variants += &difference(title, &newest, &case.text());
    }
    assert_golden(&format!("{level}-variants.diff"), &(variants.trim_end().to_owned() + "\n"));
}

#[test]
fn full_is_as_recorded_at_each_abi() {
    assert_level_is_golden(Level::Full);
}

#[test]
fn basic_is_as_recorded_at_each_abi() {
    assert_level_is_golden(Level::Basic);
}

#[test]
fn the_architecture_changes_only_the_filter() {
    for level in [Level::Full, Level::Basic] {
        let mut case = Case::new(level);
        let x86 = case.text();
        case.host.arch = Arch::Aarch64;
        let changes = difference("", &x86, &case.text());
        assert!(changes.contains("-seccomp calls open: "), "{changes}");
        for line in changes.lines().skip(1).filter(|line| !line.is_empty()) {
            assert!(line[1..].starts_with("seccomp "), "{line}");
        }
    }
}
