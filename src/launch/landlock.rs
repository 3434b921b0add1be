//! Landlock repeats the grants, with every right that the kernel knows denied elsewhere.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags};
use syscalls::Sysno;

use super::error::{Context, Error};
use super::mounts::{DEVICES, open_resolved, rpc_socket};
use super::{Level, OWN_DIRECTORY, Setup};
use crate::policy::Plan;
use crate::policy::plan::{Access, Backing, Grant};

/// The variable that makes us use less of Landlock than the kernel has, as an older kernel would.
pub const ABI_CAP: &str = "SANDBOX_LANDLOCK_ABI";

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const DEVICE: Rights =
    make_bitflags!(AccessFs::{ReadFile | ReadDir | WriteFile | Truncate | IoctlDev});
/// Not `ResolveUnix`: sockets made inside work without it, and the host's must not.
const WRITE: Rights = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});

/// The Landlock ABI in use: the kernel's, or lower if [`ABI_CAP`] says so. 0 means none.
pub fn abi() -> Result<u32, Error> {
    let kernel = crate::sys::confine::landlock_abi().unwrap_or(0);
    let Some(cap) = std::env::var_os(ABI_CAP).filter(|cap| !cap.is_empty()) else {
        return Ok(kernel);
    };
    let cap = cap.to_str().and_then(|cap| cap.parse::<u32>().ok());
    cap.map(|cap| cap.min(kernel))
        .ok_or(Error::new(format!("{ABI_CAP} must be a number; correct or unset it")))
}

/// The ABI in use, if it is enough for `level`.
pub fn require(level: Level) -> Result<u32, Error> {
    let (least, kernel) = match level {
        // ABI 1 forbids every rename between directories.
        Level::Full => (2, "5.19"),
        // Without read-only mounts, only ABI 3 stops truncation.
        Level::Basic => (3, "6.2"),
    };
    match abi()? {
        0 => Err(Error::new("cannot use Landlock: this kernel lacks it, has it switched off, or an outer filter blocks it")
            .with_remedy(format!("Boot Linux {kernel} or later with `landlock` in its `lsm=` list"))),
        abi if abi < least => Err(Error::new(format!("`{level}` isolation needs Landlock ABI {least}, and this kernel has {abi}"))
            .with_remedy(format!("Boot Linux {kernel} or later"))),
        abi => Ok(abi),
    }
}

/// Debuggers write to /proc/PID/mem.
pub fn writes_proc(plan: &Plan) -> bool {
    plan.syscalls.allow.iter().any(|call| call.value == Sysno::ptrace)
}

/// Confines this process. Rules are opened here, after the mounts, since they follow the mounts.
pub fn restrict(setup: &Setup) -> Result<(), Error> {
    let plan = setup.plan;
    let mut rules = Rules::new(setup.abi).step("create the Landlock ruleset")?;
    let allow = |rules: &mut Rules, path: &Path, rights, optional| {
        let added = open_resolved(path).and_then(|handle| rules.allow(handle, rights));
        match added {
            Err(error)
                if optional && matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP)) =>
            {
                Ok(())
            }
            other => other.step(format_args!("add a Landlock rule for {}", path.display())),
        }
    };
    for (path, grant) in &plan.grants {
        // A guard may cover a whole grant, or the way to it.
        let optional = grant.backing == Backing::Private || plan.guard_over(path).is_some();
        allow(&mut rules, path, rights(grant), optional)?;
    }
    for path in DEVICES.into_iter().chain(["/dev/pts"]) {
        allow(&mut rules, Path::new(path), DEVICE, false)?;
    }
    for path in plan.files.keys() {
        allow(&mut rules, path, READ, true)?;
    }
    // Only what is granted is mounted, so everything may be listed.
    allow(&mut rules, Path::new("/"), AccessFs::ReadDir.into(), false)?;
    let proc =
        if writes_proc(plan) { READ | AccessFs::WriteFile | AccessFs::Truncate } else { READ };
    allow(&mut rules, Path::new("/proc"), proc, false)?;
    allow(&mut rules, Path::new(OWN_DIRECTORY), READ | AccessFs::Execute, false)?;
    if setup.rpc.is_some() {
        allow(&mut rules, &rpc_socket(), AccessFs::ResolveUnix.into(), false)?;
    }
    rules.allow_streams().step("add Landlock rules for the standard streams")?;
    rules.enforce().step("enforce Landlock")
}

fn rights(grant: &Grant) -> Rights {
    let execute = if grant.executable { AccessFs::Execute.into() } else { Rights::EMPTY };
    match grant.access {
        Access::Read => READ | execute,
        Access::Write => WRITE | execute,
        Access::Device => DEVICE,
        Access::Socket => AccessFs::ResolveUnix.into(),
    }
}

struct Rules {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Rules {
    fn new(abi: u32) -> io::Result<Self> {
        let abi = ABI::from(abi as i32);
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset =
            ruleset.handle_access(AccessFs::from_all(abi)).map_err(io::Error::other)?;
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
        }
        Ok(Self { abi, ruleset: ruleset.create().map_err(io::Error::other)? })
    }

    fn allow(&mut self, handle: impl AsFd, rights: Rights) -> io::Result<()> {
        let is_dir =
            FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) == FileType::Directory;
        let rights = rights
            & if is_dir { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        if !rights.is_empty() {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(handle, rights))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Lets `/dev/stderr` and the like be opened again, for what they are open for already.
    fn allow_streams(&mut self) -> io::Result<()> {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            let rights = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
                OFlags::RDONLY => AccessFs::ReadFile.into(),
                OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
                _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            };
            // Pipes and sockets take no rule and need none.
            let _ = self.allow(stream, rights);
        }
        Ok(())
    }

    fn enforce(self) -> io::Result<()> {
        match self.ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            status => Err(io::Error::other(format!("the ruleset is {status:?}"))),
        }
    }
}
