//! Which paths a system call names, and what it does to them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_confine::Caller;
use sandbox_confine::syscall::{self, OpenFlags, PathArgument, Syscall, Target};
use syscalls::Sysno;

use super::paths::Operation;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    LookFor,
    Read,
    Execute,
    Connect,
    Change,
    /// Change it, or else create it.
    Write,
    Create,
    MakeDirectory,
    Remove,
}

impl Action {
    pub fn operation(self) -> Operation {
        match self {
            Self::LookFor | Self::Read | Self::Execute | Self::Connect => Operation::Read,
            Self::Change | Self::Write => Operation::Write,
            Self::Create | Self::MakeDirectory | Self::Remove => Operation::Rename,
        }
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Write | Self::Create | Self::MakeDirectory)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::LookFor => "look for",
            Self::Read => "read",
            Self::Execute => "execute",
            Self::Connect => "connect to",
            Self::Change | Self::Write => "write",
            Self::Create | Self::MakeDirectory => "create",
            Self::Remove => "remove",
        }
    }
}

/// The absolute paths of `call` whose action is `wanted`, as the command sees them.
pub fn paths(
    call: Sysno,
    caller: &Caller,
    wanted: fn(Action) -> bool,
) -> io::Result<Vec<(Action, PathBuf)>> {
    let mut paths = Vec::new();
    let Some(call) = Syscall::from_number(call.id() as u64) else { return Ok(paths) };
    if let Some(index) = changed_descriptor(call).filter(|_| wanted(Action::Change)) {
        paths.push((Action::Change, absolute(caller, caller.int(index), Path::new(""))?));
    }
    for (action, place) in places(call, caller)? {
        if wanted(action) {
            let is_null = caller.arguments[place.path] == 0;
            let text = if is_null { Default::default() } else { caller.text(place.path)? };
            paths.push((action, absolute(caller, caller.start_of(place), text.as_ref())?));
        }
    }
    Ok(paths)
}

/// The argument that holds the open file whose mode, owner or attributes `call` changes.
fn changed_descriptor(call: Syscall) -> Option<usize> {
    use syscall::Operation::*;
    match call.operation()? {
        ChangeMode { file: Target::Descriptor(index), .. }
        | ChangeOwner { file: Target::Descriptor(index), .. }
        | SetAttribute(Target::Descriptor(index))
        | RemoveAttribute(Target::Descriptor(index)) => Some(index),
        _ => None,
    }
}

/// The path in the address of a UNIX socket, unless that is an abstract one.
pub fn socket_path(caller: &Caller, address: &[u8]) -> io::Result<Option<PathBuf>> {
    let path = address.split(|&byte| byte == 0).next().unwrap_or_default();
    if path.is_empty() {
        return Ok(None);
    }
    absolute(caller, libc::AT_FDCWD, std::ffi::OsStr::from_bytes(path).as_ref()).map(Some)
}

fn absolute(caller: &Caller, from: i32, path: &Path) -> io::Result<PathBuf> {
    let base =
        if path.is_absolute() { PathBuf::new() } else { std::fs::read_link(caller.link(from))? };
    Ok(sandbox_policy::lower::out_of_scratch(base).join(path).components().collect())
}

/// The paths that the call names, each with what it does there.
fn places(call: Syscall, caller: &Caller) -> io::Result<Vec<(Action, PathArgument)>> {
    use syscall::Operation::*;
    let Some(operation) = call.operation() else { return Ok(Vec::new()) };
    Ok(match operation {
        Open { path, flags } => vec![(opening(flags, caller)?, path)],
        Access { path, mode } if caller.int(mode) & libc::W_OK != 0 => vec![(Action::Change, path)],
        Access { path, .. } | Inspect(path) => vec![(Action::LookFor, path)],
        Execute(path) => vec![(Action::Execute, path)],
        Truncate(path) => vec![(Action::Change, path)],
        MakeDirectory { path, .. } => vec![(Action::MakeDirectory, path)],
        MakeNode { path, .. } | Symlink(path) => vec![(Action::Create, path)],
        Unlink { path, .. } | RemoveDirectory(path) => vec![(Action::Remove, path)],
        Link { from, to } => vec![(Action::Read, from), (Action::Create, to)],
        Rename { from, to, .. } => vec![(Action::Remove, from), (Action::Create, to)],
        ChangeMode { file, .. }
        | ChangeOwner { file, .. }
        | SetTimes { file, .. }
        | SetAttribute(file)
        | RemoveAttribute(file) => match file {
            Target::Path(path, _) | Target::PathOrDescriptor(path, _) => {
                vec![(Action::Change, path)]
            }
            Target::Descriptor(_) => Vec::new(),
        },
        Signal { .. } | Adjust { .. } => Vec::new(),
    })
}

fn opening(flags: OpenFlags, caller: &Caller) -> io::Result<Action> {
    let flags = match flags {
        OpenFlags::Given { flags, .. } => caller.int(flags),
        OpenFlags::OfCreat { .. } => libc::O_CREAT,
        // The flags come first in `open_how`, and both of our architectures are little-endian.
        OpenFlags::BehindPointer(how) => {
            i32::from_le_bytes(caller.bytes(how, 4)?.try_into().unwrap_or_default())
        }
    };
    Ok(match flags {
        _ if flags & libc::O_PATH != 0 => Action::LookFor,
        _ if flags & libc::O_CREAT != 0 => Action::Write,
        _ if flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 => Action::Change,
        _ => Action::Read,
    })
}
