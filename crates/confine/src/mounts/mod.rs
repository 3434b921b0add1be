//! The command's view: an empty root that holds the spec's mounts, and nothing else.

mod covers;
pub mod masks;
mod overlay;
mod tree;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use sandbox_sys::confine::restrict_mount;
use sandbox_sys::handle::{locate, open_resolved};
use sandbox_sys::process::spawn_copy;

pub use self::covers::{Covers, times_of};
use self::tree::{NO_DEVICES, NO_EXEC, NO_SETUID, READ_ONLY};
pub use self::tree::{read_only_copy, relative};
use crate::spec::{Full, Mount, MountFlags, Node, Step};
use crate::{Channel, Context, Error, Spec};

/// The sandbox's own terminals, not yet attached. As the first mount, it tells whether any will work.
pub fn terminals() -> Result<OwnedFd, Error> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).namespace_step("make the mounts private")?;
    let options = [("ptmxmode", "666"), ("mode", "620"), ("max", "512")];
    tree::create("devpts", &options, NO_SETUID | NO_EXEC).namespace_step("mount /dev/pts")
}

/// Builds the root and makes it this process's and its children's.
pub fn build<'a>(spec: &'a Spec, full: &'a Full, terminals: OwnedFd) -> Result<Covers<'a>, Error> {
    let mut root = Root::new(full, terminals).namespace_step("mount the new root")?;
    for (index, step) in full.mounts.iter().enumerate() {
        match step {
            Step::Make(node) => make(root.top.as_fd(), node, relative).step("fill the new root")?,
            Step::Mount { path, mount } => {
                root.mount(path, mount, index).step(format_args!("mount {}", path.display()))?;
            }
        }
    }

    let mut flags = NO_SETUID | NO_DEVICES | NO_EXEC;
    flags.set(READ_ONLY, !full.writable_proc);
    // Init is a copy of the supervisor, command line and all, so it stays out of sight.
    let proc =
        tree::create("proc", &[("hidepid", "ptraceable")], flags).namespace_step("mount /proc")?;
    tree::attach(proc, &root.backstage).namespace_step("mount /proc")?;

    let Root { top, backstage, read_only, .. } = root;
    let covers = Covers::put_up(spec, full, top, backstage)?;
    enter(covers.root()).namespace_step("switch to the new root")?;
    for mount in &read_only {
        restrict_mount(mount.as_fd(), READ_ONLY, false)
            .step("make an empty directory read-only")?;
    }
    Ok(covers)
}

/// An unattached mount of the host's `path`, for [`Order::Grant`](crate::Order::Grant). Init has left
/// the host's files behind, so a child of the caller makes it, in namespaces of its own.
pub fn host_tree(path: &Path, flags: &MountFlags) -> Result<OwnedFd, Error> {
    let step = || format!("mount {}", path.display());
    let (ours, theirs) = Channel::<(), i32>::pair().step(step())?;
    let copy = || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        theirs.send(&0, &[tree::copy(open_resolved(path)?, attributes(flags))?.as_fd()])
    };
    let report = |error: io::Error| theirs.send(&error.raw_os_error().unwrap_or(libc::EIO), &[]);
    let child = spawn_copy(&|| copy().or_else(report).is_err().into()).step(step())?;
    drop(theirs);
    let answer = ours.receive();
    let _ = nix::sys::wait::waitpid(child, None);
    let (errno, mut trees) = answer.step(step())?.unwrap_or((libc::EIO, Vec::new()));
    trees.pop().ok_or_else(|| io::Error::from_raw_os_error(errno)).step(step())
}

/// Makes `node` below `directory`, at the path that `place` gives for its own.
pub fn make(directory: BorrowedFd, node: &Node, place: fn(&Path) -> &Path) -> io::Result<()> {
    let made = match node {
        Node::Directory { path } => {
            fs::mkdirat(directory, place(path), Mode::from_raw_mode(0o755)).map_err(Into::into)
        }
        Node::File { path, contents } => write_new(directory, place(path), contents),
        Node::Copy { path, mode, contents } => write_new(directory, place(path), contents)
            .and_then(|()| {
                Ok(fs::chmodat(
                    directory,
                    place(path),
                    Mode::from_raw_mode(*mode),
                    AtFlags::empty(),
                )?)
            }),
        Node::Whiteout { path } => {
            let kind = fs::FileType::CharacterDevice;
            fs::mknodat(directory, place(path), kind, Mode::empty(), 0).map_err(Into::into)
        }
        Node::Link { path, target } => {
            fs::symlinkat(target, directory, place(path)).map_err(Into::into)
        }
    };
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// One tmpfs holds the root, the private directories and the covers, so one size bounds them all.
struct Root {
    top: OwnedFd,
    /// A part that stays writable for init. /proc is mounted over it, so nobody else finds it.
    backstage: OwnedFd,
    terminals: OwnedFd,
    /// Private directories to close, once all that belongs in them is there.
    read_only: Vec<OwnedFd>,
}

impl Root {
    fn new(full: &Full, terminals: OwnedFd) -> io::Result<Self> {
        let size = match full.tmpfs_bytes {
            Some(bytes) => bytes.to_string(),
            None => "50%".into(),
        };
        let top =
            tree::create("tmpfs", &[("mode", "755"), ("size", &size)], NO_SETUID | NO_DEVICES)?;
        // Paths still start beneath it, in the host's tree, until the switch.
        tree::attach(&top, open_resolved(Path::new("/"))?)?;
        fs::mkdirat(&top, "proc", Mode::RWXU)?;
        let proc = locate(&top, Path::new("proc"))?;
        let backstage = tree::copy(&proc, MountAttrFlags::empty())?;
        tree::attach(&backstage, proc)?;
        Ok(Self { top, backstage, terminals, read_only: Vec::new() })
    }

    fn mount(&mut self, path: &Path, mount: &Mount, index: usize) -> io::Result<()> {
        let target = match (locate(&self.top, relative(path)), mount) {
            (Ok(target), _) => target,
            (Err(error), Mount::Bind { .. } | Mount::Terminals) => return Err(error),
            // It would lie in a directory of the host, where we create nothing.
            (Err(error), _) if error.kind() == ErrorKind::NotFound => return Ok(()),
            (Err(error), _) => return Err(error),
        };
        let own_name = || PathBuf::from(format!("mount{index}"));
        match mount {
            Mount::Bind { source, flags, optional } => match open_resolved(source) {
                Ok(source) => tree::attach(tree::copy(source, attributes(flags))?, target),
                Err(_) if *optional => Ok(()),
                Err(error) => Err(error),
            },
            Mount::Private { mode, writable, executable } => {
                let name = own_name();
                fs::mkdirat(&self.backstage, &name, Mode::RWXU)?;
                fs::chmodat(&self.backstage, &name, Mode::from_raw_mode(*mode), AtFlags::empty())?;
                let flags = if *executable { MountAttrFlags::empty() } else { NO_EXEC };
                let directory = tree::copy(locate(&self.backstage, &name)?, flags)?;
                tree::attach(&directory, target)?;
                if !writable {
                    self.read_only.push(directory);
                }
                Ok(())
            }
            Mount::Cache { upper, work } => {
                tree::attach(overlay::cache(path, upper, work.as_deref())?, target)
            }
            Mount::File { contents } => {
                let name = own_name();
                write_new(self.backstage.as_fd(), &name, contents)?;
                tree::attach(tree::copy(locate(&self.backstage, &name)?, READ_ONLY)?, target)
            }
            Mount::Terminals => tree::attach(&self.terminals, target),
        }
    }
}

/// A read-only mount still lets devices and sockets be used, but not be changed.
fn attributes(flags: &MountFlags) -> MountAttrFlags {
    let mut attributes = NO_SETUID;
    attributes.set(READ_ONLY, !flags.writable);
    attributes.set(NO_DEVICES, !flags.devices);
    attributes.set(NO_EXEC, !flags.executable);
    attributes
}

fn write_new(directory: BorrowedFd, name: &Path, contents: &[u8]) -> io::Result<()> {
    let mode = Mode::from_raw_mode(0o644);
    // Most are mount points, and this is one call instead of two.
    if contents.is_empty() {
        return Ok(fs::mknodat(directory, name, fs::FileType::RegularFile, mode, 0)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(directory, name, flags, mode)?).write_all(contents)
}

fn enter(root: &OwnedFd) -> io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}
