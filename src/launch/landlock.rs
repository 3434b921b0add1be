//! Landlock repeats the grants, with every right that the kernel knows denied elsewhere.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags};
use sandbox_policy::Plan;
use sandbox_policy::plan::{Access, Backing, Grant, GuardKind};
use syscalls::Sysno;

use super::error::{Context, Error};
use super::mounts::{DEVICES, open_resolved};
use super::{Level, OWN_DIRECTORY, Setup, basic};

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
    let kernel = sandbox_sys::confine::landlock_abi().unwrap_or(0);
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

/// Debuggers write to /proc/PID/mem, and sandboxes to their id maps.
pub fn writes_proc(plan: &Plan) -> bool {
    *plan.nested || plan.syscalls.allow.iter().any(|call| call.value == Sysno::ptrace)
}

/// Confines this process. Rules are opened here, after the mounts, since they follow the mounts.
pub fn restrict(setup: &Setup) -> Result<(), Error> {
    // Any rule on files forbids mounting, so a nested sandbox leaves only the scopes.
    if *setup.plan.nested && setup.abi < 6 {
        return Ok(());
    }
    let mut rules = Rules::new(setup).step("create the Landlock ruleset")?;
    if !*setup.plan.nested {
        allow_files(&mut rules, setup)?;
        rules.allow_streams().step("add Landlock rules for the standard streams")?;
    }
    rules.enforce().step("enforce Landlock")
}

fn allow_files(rules: &mut Rules, setup: &Setup) -> Result<(), Error> {
    let plan = setup.plan;
    for path in DEVICES {
        rules.allow_path(path.as_ref(), DEVICE)?;
    }
    if setup.rpc.is_some() {
        rules.allow_path(&setup.rpc_socket(), AccessFs::ResolveUnix.into())?;
    }
    let proc = if writes_proc(plan) && setup.scratch.is_none() {
        READ | AccessFs::WriteFile | AccessFs::Truncate
    } else {
        READ
    };
    // The host's /proc would show a tool the command lines of other programs.
    if !(plan.is_tool && setup.scratch.is_some()) {
        rules.allow_path("/proc".as_ref(), proc)?;
    }
    let Some(scratch) = setup.scratch else {
        for (path, grant) in &plan.grants {
            // A guard may cover a whole grant, or the way to it.
            if grant.backing != Backing::Host || plan.guard_over(path).is_some() {
                rules.allow_if_present(path, rights(grant))?;
            } else {
                rules.allow_path(path, rights(grant))?;
            }
        }
        plan.files.keys().try_for_each(|path| rules.allow_if_present(path, READ))?;
        rules.allow_path("/dev/pts".as_ref(), DEVICE)?;
        // Only what is granted is mounted, so everything may be listed.
        rules.allow_path("/".as_ref(), AccessFs::ReadDir.into())?;
        return rules.allow_path(OWN_DIRECTORY.as_ref(), READ | AccessFs::Execute);
    };

    let hidden = plan
        .guards
        .iter()
        .filter(|(path, guard)| guard.kind == GuardKind::Hide && basic::can_hide(plan, path));
    let hidden: BTreeSet<_> = hidden.map(|(path, _)| path.as_path()).collect();
    let guarded: BTreeSet<_> = plan.guards.keys().map(|path| path.as_path()).collect();
    for (path, grant) in plan.grants.iter().filter(|(_, grant)| grant.backing == Backing::Host) {
        let changes = if plan.is_tool { rights(grant) & WRITE & !READ } else { Rights::EMPTY };
        for (rights, closed) in [(rights(grant) & !changes, &hidden), (changes, &guarded)] {
            if !rights.is_empty() && !path.ancestors().any(|above| closed.contains(above)) {
                rules.allow_around(path, rights, closed)?;
            }
        }
    }
    // The copy is found only by way of $HOME. Saving it gives the command all that this does.
    for grant in plan.grants.values() {
        if let Backing::Copy { source, protect_keys } = &grant.backing
            && protect_keys.is_empty()
            && source.is_file()
        {
            rules.allow_if_present(source, WRITE)?;
        }
    }
    // Git looks for new files from the top of the work tree down.
    if let Some(stand_ins) = &plan.stand_ins {
        rules.allow_path(&stand_ins.top, AccessFs::ReadDir.into())?;
        stand_ins.pointers().try_for_each(|path| rules.allow_if_present(&path, READ))?;
    }
    let is_executable = plan.grants.get(Path::new("/tmp")).is_some_and(|grant| grant.executable);
    rules.allow_path(
        &scratch.temporary,
        if is_executable { WRITE | AccessFs::Execute } else { WRITE },
    )?;
    scratch
        .caches
        .iter()
        .try_for_each(|cache| rules.allow_path(cache, WRITE | AccessFs::Execute))?;
    rules.allow_path(&scratch.top, READ)?;
    rules.allow_if_present(&Path::new("/dev/ptmx").canonicalize().unwrap_or_default(), DEVICE)?;
    plan.launcher
        .iter()
        .try_for_each(|launcher| rules.allow_if_present(launcher, READ | AccessFs::Execute))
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
    fn new(setup: &Setup) -> io::Result<Self> {
        let abi = ABI::from(setup.abi as i32);
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if !*setup.plan.nested {
            ruleset = ruleset.handle_access(AccessFs::from_all(abi)).map_err(io::Error::other)?;
        }
        // In a namespace every port is the command's own. Without one, only the broker binds and connects.
        if setup.scratch.is_some() && !setup.plan.network.unrestricted && abi >= ABI::V4 {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi)).map_err(io::Error::other)?;
        }
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
        }
        Ok(Self { abi, ruleset: ruleset.create().map_err(io::Error::other)? })
    }

    fn allow_path(&mut self, path: &Path, rights: Rights) -> Result<(), Error> {
        self.allow_opened(path, open_resolved(path), rights)
    }

    fn allow_if_present(&mut self, path: &Path, rights: Rights) -> Result<(), Error> {
        match open_resolved(path) {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ELOOP | libc::EACCES)
                ) =>
            {
                Ok(())
            }
            handle => self.allow_opened(path, handle, rights),
        }
    }

    fn allow_opened(
        &mut self,
        path: &Path,
        handle: io::Result<OwnedFd>,
        rights: Rights,
    ) -> Result<(), Error> {
        handle
            .and_then(|handle| self.allow(handle, rights))
            .step(format_args!("add a Landlock rule for {}", path.display()))
    }

    /// Allows all of `path` but what is `hidden`. A rule has no exceptions, so each neighbour gets its own.
    fn allow_around(
        &mut self,
        path: &Path,
        rights: Rights,
        hidden: &BTreeSet<&Path>,
    ) -> Result<(), Error> {
        let holds_hidden =
            |path: &Path| hidden.range(path..).next().is_some_and(|next| next.starts_with(path));
        if !holds_hidden(path) {
            return self.allow_path(path, rights);
        }
        self.allow_path(path, rights & AccessFs::ReadDir)?;
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            match entry.path() {
                path if hidden.contains(path.as_path())
                    || entry.file_type().is_ok_and(|kind| kind.is_symlink()) => {}
                path if holds_hidden(&path) => self.allow_around(&path, rights, hidden)?,
                path => self.allow_if_present(&path, rights)?,
            }
        }
        Ok(())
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
