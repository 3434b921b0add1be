//! The command's view: an empty root that holds the grants at their host paths, and nothing else.

mod cache;
mod guards;
mod stand_ins;
mod tree;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use sandbox_policy::Plan;
use sandbox_policy::plan::{Access, Backing, Grant, GuardKind};
use sandbox_sys::confine::restrict_mount;

pub use self::guards::Guards;
use self::tree::{NO_DEVICES, NO_EXEC, NO_SETUID, READ_ONLY, relative};
pub use self::tree::{read_only_copy, source as open_resolved};
use super::caches::Caches;
use super::error::{Context, Error};
use super::{Layer, OWN_DIRECTORY, Setup};

/// The devices that every command gets.
pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// What /proc shows to root even without capabilities.
const ROOT_ONLY_IN_PROC: [&str; 7] = [
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "pagetypeinfo",
    "slabinfo",
    "timer_list",
    "vmallocinfo",
];

/// The sandbox's own terminals, not yet attached. As the first mount, it tells whether any will work.
pub fn terminals() -> Result<OwnedFd, Error> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).namespace_step("make the mounts private")?;
    tree::create(
        "devpts",
        &[("ptmxmode", "666"), ("mode", "620"), ("max", "512")],
        NO_SETUID | NO_EXEC,
    )
    .namespace_step("mount /dev/pts")
}

/// Builds the root and makes it this process's and the child's.
pub fn build<'a>(setup: &Setup<'a>, terminals: OwnedFd) -> Result<Guards<'a>, Error> {
    let plan = setup.plan;
    let mut root = Root::new(plan).namespace_step("mount the new root")?;
    let mut guards = Guards::new(
        plan,
        root.top.try_clone().step("mount the new root")?,
        root.scratch.try_clone().step("mount the new root")?,
    );
    let mut read_only = Vec::new();
    for (index, (path, grant)) in plan.grants.iter().enumerate() {
        let mounted = match grant.backing {
            Backing::Host => root.show(path, grant),
            Backing::Cache { over_host } => {
                setup.caches.map_or(Ok(()), |caches| root.cache(caches, path, over_host))
            }
            Backing::Copy { .. } => root.make_parents(path),
            Backing::Private => root
                .private(path, index)
                .map(|mount| read_only.extend(mount.filter(|_| grant.access == Access::Read))),
        };
        mounted.step(format_args!("mount {}", path.display()))?;
    }
    root.add_devices(terminals).step("fill /dev")?;
    root.add_links_and_files().step("fill the new root")?;
    let writable_proc = setup.uid != 0 && super::landlock::writes_proc(plan);
    // Init is a copy of the supervisor, command line and all, so it stays out of sight.
    let flags = NO_SETUID
        | NO_DEVICES
        | NO_EXEC
        | if writable_proc { MountAttrFlags::empty() } else { READ_ONLY };
    let proc =
        tree::create("proc", &[("hidepid", "ptraceable")], flags).namespace_step("mount /proc")?;
    tree::attach(proc, &root.scratch).namespace_step("mount /proc")?;
    if setup.uid == 0 {
        for name in ROOT_ONLY_IN_PROC {
            guards.add(Path::new("/proc").join(name), GuardKind::Hide)?;
        }
    }
    if Layer::Guards.is_on() {
        guards.add_planned()?;
    }

    root.enter().namespace_step("switch to the new root")?;
    for mount in &read_only {
        restrict_mount(mount.as_fd(), READ_ONLY, false)
            .step("make an empty directory read-only")?;
    }
    Ok(guards)
}

/// One tmpfs holds the root, the private directories and the masks, so one size bounds them all.
struct Root<'a> {
    plan: &'a Plan,
    top: OwnedFd,
    /// A part that stays writable for init. /proc is mounted over it, so nobody else finds it.
    scratch: OwnedFd,
    made: BTreeSet<PathBuf>,
}

impl<'a> Root<'a> {
    fn new(plan: &'a Plan) -> io::Result<Self> {
        let size = plan.limits.memory.as_ref().map_or("50%".into(), |bytes| bytes.to_string());
        let top =
            tree::create("tmpfs", &[("mode", "755"), ("size", &size)], NO_SETUID | NO_DEVICES)?;
        // Paths still start beneath it, in the host's tree, until the switch.
        tree::attach(&top, tree::source(Path::new("/"))?)?;
        fs::mkdirat(&top, "proc", Mode::RWXU)?;
        let proc = tree::locate(&top, Path::new("proc"))?;
        let scratch = tree::copy(&proc, MountAttrFlags::empty())?;
        tree::attach(&scratch, proc)?;
        Ok(Self { plan, top, scratch, made: BTreeSet::new() })
    }

    fn show(&mut self, path: &Path, grant: &Grant) -> io::Result<()> {
        let mut flags = NO_SETUID;
        // A read-only mount still lets devices and sockets be used, but not be changed.
        flags.set(READ_ONLY, grant.access != Access::Write);
        flags.set(NO_DEVICES, grant.access != Access::Device);
        flags.set(NO_EXEC, !grant.executable);
        tree::attach(tree::copy(tree::source(path)?, flags)?, self.place(path, grant.is_dir)?)
    }

    fn cache(&mut self, caches: &Caches, path: &Path, over_host: bool) -> io::Result<()> {
        match self.place(path, true) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            target => tree::attach(cache::mount(caches, path, over_host)?, target?),
        }
    }

    /// Mounts an empty directory at `path`, unless that is missing from a directory of the host.
    fn private(&mut self, path: &Path, index: usize) -> io::Result<Option<OwnedFd>> {
        let target = match self.place(path, true) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let name = PathBuf::from(format!("private{index}"));
        fs::mkdirat(&self.scratch, &name, Mode::RWXU)?;
        if path != self.plan.home {
            fs::chmodat(&self.scratch, &name, Mode::from_raw_mode(0o1777), fs::AtFlags::empty())?;
        }
        let executable = self.plan.grants[path].executable;
        let mount = tree::copy(
            tree::locate(&self.scratch, &name)?,
            if executable { MountAttrFlags::empty() } else { NO_EXEC },
        )?;
        if let Some(files) = self.plan.stand_ins.as_ref().filter(|files| files.top == path) {
            stand_ins::fill(&mount, files, self.plan)?;
        }
        tree::attach(&mount, target)?;
        Ok(Some(mount))
    }

    fn add_devices(&mut self, terminals: OwnedFd) -> io::Result<()> {
        for path in
            DEVICES.map(Path::new).into_iter().filter(|path| !self.plan.grants.contains_key(*path))
        {
            tree::attach(
                tree::copy(tree::source(path)?, READ_ONLY | NO_SETUID | NO_EXEC)?,
                self.place(path, false)?,
            )?;
        }
        tree::attach(terminals, self.place(Path::new("/dev/pts"), true)?)?;
        self.place(Path::new(OWN_DIRECTORY), true)?;
        // Our program may have been replaced since it started; the command can do without it.
        if let Some(Ok(launcher)) = self.plan.launcher.as_deref().map(tree::source) {
            let target = self.place(&Path::new(OWN_DIRECTORY).join("bin/sandbox"), false)?;
            tree::attach(tree::copy(launcher, READ_ONLY | NO_SETUID | NO_DEVICES)?, target)?;
        }
        Ok(())
    }

    fn add_links_and_files(&mut self) -> io::Result<()> {
        let plan = self.plan;
        for (index, (path, contents)) in plan.files.iter().enumerate() {
            let write = |directory: &OwnedFd, name: &Path| {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                File::from(fs::openat(directory, name, flags, Mode::from_raw_mode(0o644))?)
                    .write_all(contents)
            };
            if !plan.shows(path) {
                self.make_parents(path)?;
                write(&self.top, relative(path))?;
            } else if let Ok(target) = tree::locate(&self.top, relative(path)) {
                let name = PathBuf::from(format!("file{index}"));
                write(&self.scratch, &name)?;
                tree::attach(tree::copy(tree::locate(&self.scratch, &name)?, READ_ONLY)?, target)?;
            }
        }
        let links = plan.links.iter().map(|(link, target)| (link.as_path(), target.as_path()));
        let links: Vec<_> = links
            .chain(DEVICE_LINKS.map(|(link, target)| (Path::new(link), Path::new(target))))
            .filter(|(link, _)| !plan.shows(link))
            .collect();
        // All directories first, so that none is made by way of a link.
        links.iter().try_for_each(|(link, _)| self.make_parents(link))?;
        links.iter().try_for_each(|(link, target)| {
            unless_present(fs::symlinkat(*target, &self.top, relative(link)))
        })
    }

    /// The place to mount `path` on. It is created only in our own tmpfs, never in the host's tree.
    fn place(&mut self, path: &Path, is_dir: bool) -> io::Result<OwnedFd> {
        if self.is_ours(path) {
            self.make_parents(path)?;
            if is_dir {
                self.make_directory(path)?;
            } else {
                unless_present(fs::mknodat(
                    &self.top,
                    relative(path),
                    FileType::RegularFile,
                    Mode::empty(),
                    0,
                ))?;
            }
        }
        tree::locate(&self.top, relative(path))
    }

    fn make_parents(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) =
            path.parent().filter(|parent| self.is_ours(parent) && !self.made.contains(*parent))
        else {
            return Ok(());
        };
        self.make_parents(parent)?;
        self.make_directory(parent)
    }

    fn make_directory(&mut self, path: &Path) -> io::Result<()> {
        self.made.insert(path.into());
        unless_present(fs::mkdirat(&self.top, relative(path), Mode::from_raw_mode(0o755)))
    }

    fn is_ours(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| !self.plan.shows(parent))
    }

    fn enter(&self) -> io::Result<()> {
        rustix::process::fchdir(&self.top)?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        Ok(rustix::process::chdir("/")?)
    }
}

fn unless_present(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}
