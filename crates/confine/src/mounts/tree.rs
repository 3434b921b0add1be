//! Mounting by descriptor, so that no path can change between the check and the mount.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, StatxAttributes, StatxFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};
use sandbox_sys::confine::{lift_read_only, restrict_mount};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_EXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const CLONE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// An unattached copy of the tree at `source`, with `flags` added to each of its mounts.
pub fn copy(source: impl AsFd, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let tree = mount::open_tree(source, c"", CLONE | OpenTreeFlags::AT_RECURSIVE)?;
    if !flags.is_empty() {
        restrict_mount(tree.as_fd(), flags, true)?;
    }
    Ok(tree)
}

pub fn read_only_copy(source: impl AsFd) -> io::Result<OwnedFd> {
    copy(source, READ_ONLY)
}

/// Of one directory of our own, without the mounts below it.
pub fn writable_copy(source: impl AsFd) -> io::Result<OwnedFd> {
    let tree = mount::open_tree(source, c"", CLONE)?;
    lift_read_only(tree.as_fd())?;
    Ok(tree)
}

/// A new, unattached file system. An option without a value is a flag.
pub fn create(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match *value {
            "" => mount::fsconfig_set_flag(&context, *key)?,
            value => mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

pub fn attach(tree: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, c"", target, c"", how)?)
}

pub fn is_mount(handle: BorrowedFd) -> io::Result<bool> {
    let status = fs::statx(handle, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// `path` without its leading slash.
pub fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
