//! What a call does, and where its arguments are. Each number is the index of an argument.

use super::Syscall;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Open {
        path: PathArgument,
        flags: OpenFlags,
    },
    /// Learns about a file without opening it.
    Inspect(PathArgument),
    Access {
        path: PathArgument,
        mode: usize,
    },
    Execute(PathArgument),
    Truncate(PathArgument),
    MakeDirectory {
        path: PathArgument,
        mode: usize,
    },
    MakeNode {
        path: PathArgument,
        mode: usize,
    },
    Symlink(PathArgument),
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    Unlink {
        path: PathArgument,
        flags: Option<usize>,
    },
    RemoveDirectory(PathArgument),
    Rename {
        from: PathArgument,
        to: PathArgument,
        flags: Option<usize>,
    },
    ChangeMode {
        file: Target,
        mode: usize,
    },
    ChangeOwner {
        file: Target,
        user: usize,
        group: usize,
    },
    SetTimes {
        file: Target,
        times: usize,
        unit: TimeUnit,
    },
    /// The name, the value, its size and the flags are arguments 1 to 4.
    SetAttribute(Target),
    /// The name is argument 1.
    RemoveAttribute(Target),
    Signal {
        pid: usize,
    },
    /// Changes a process's limits, priority or scheduling.
    Adjust {
        pid: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathArgument {
    /// The descriptor at which a relative path starts; otherwise it is the current directory.
    pub directory: Option<usize>,
    pub path: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenFlags {
    Given {
        flags: usize,
        mode: usize,
    },
    /// `O_WRONLY | O_CREAT | O_TRUNC`.
    OfCreat {
        mode: usize,
    },
    /// In an `open_how`, where a filter cannot see them.
    BehindPointer(usize),
}

/// The file whose metadata a call changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Descriptor(usize),
    Path(PathArgument, Follow),
    /// As `Path`, but a null path means the descriptor itself.
    PathOrDescriptor(PathArgument, Follow),
}

/// Whether a link at the end of a path is followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Always,
    Never,
    /// As the `AT_` flags in this argument say.
    ByFlags(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Microseconds,
    Nanoseconds,
}

const fn cwd(path: usize) -> PathArgument {
    PathArgument { directory: None, path }
}

const fn at(directory: usize, path: usize) -> PathArgument {
    PathArgument { directory: Some(directory), path }
}

impl Syscall {
    /// `None` for a call that names no file and no other process.
    pub fn operation(self) -> Option<Operation> {
        use Follow::*;
        use OpenFlags::*;
        use Operation::*;
        use Target::*;
        use TimeUnit::*;

        Some(match self {
            Self::open => Open { path: cwd(0), flags: Given { flags: 1, mode: 2 } },
            Self::openat => Open { path: at(0, 1), flags: Given { flags: 2, mode: 3 } },
            Self::openat2 => Open { path: at(0, 1), flags: BehindPointer(2) },
            Self::creat => Open { path: cwd(0), flags: OfCreat { mode: 1 } },
            Self::stat | Self::lstat | Self::statfs | Self::readlink | Self::chdir => {
                Inspect(cwd(0))
            }
            Self::getxattr | Self::lgetxattr | Self::listxattr | Self::llistxattr => {
                Inspect(cwd(0))
            }
            Self::newfstatat | Self::fstatat | Self::statx | Self::readlinkat => Inspect(at(0, 1)),
            Self::inotify_add_watch => Inspect(cwd(1)),
            Self::access => Access { path: cwd(0), mode: 1 },
            Self::faccessat | Self::faccessat2 => Access { path: at(0, 1), mode: 2 },
            Self::execve => Execute(cwd(0)),
            Self::execveat => Execute(at(0, 1)),
            Self::truncate => Truncate(cwd(0)),

            Self::mkdir => MakeDirectory { path: cwd(0), mode: 1 },
            Self::mkdirat => MakeDirectory { path: at(0, 1), mode: 2 },
            Self::mknod => MakeNode { path: cwd(0), mode: 1 },
            Self::mknodat => MakeNode { path: at(0, 1), mode: 2 },
            Self::symlink => Symlink(cwd(1)),
            Self::symlinkat => Symlink(at(1, 2)),
            Self::link => Link { from: cwd(0), to: cwd(1) },
            Self::linkat => Link { from: at(0, 1), to: at(2, 3) },
            Self::unlink => Unlink { path: cwd(0), flags: None },
            Self::unlinkat => Unlink { path: at(0, 1), flags: Some(2) },
            Self::rmdir => RemoveDirectory(cwd(0)),
            Self::rename => Rename { from: cwd(0), to: cwd(1), flags: None },
            Self::renameat => Rename { from: at(0, 1), to: at(2, 3), flags: None },
            Self::renameat2 => Rename { from: at(0, 1), to: at(2, 3), flags: Some(4) },

            Self::chmod => ChangeMode { file: Path(cwd(0), Always), mode: 1 },
            Self::fchmod => ChangeMode { file: Descriptor(0), mode: 1 },
            Self::fchmodat => ChangeMode { file: Path(at(0, 1), Always), mode: 2 },
            Self::fchmodat2 => ChangeMode { file: Path(at(0, 1), ByFlags(3)), mode: 2 },
            Self::chown => ChangeOwner { file: Path(cwd(0), Always), user: 1, group: 2 },
            Self::lchown => ChangeOwner { file: Path(cwd(0), Never), user: 1, group: 2 },
            Self::fchown => ChangeOwner { file: Descriptor(0), user: 1, group: 2 },
            Self::fchownat => ChangeOwner { file: Path(at(0, 1), ByFlags(4)), user: 2, group: 3 },
            Self::utime => SetTimes { file: Path(cwd(0), Always), times: 1, unit: Seconds },
            Self::utimes => SetTimes { file: Path(cwd(0), Always), times: 1, unit: Microseconds },
            Self::futimesat => {
                SetTimes { file: PathOrDescriptor(at(0, 1), Always), times: 2, unit: Microseconds }
            }
            Self::utimensat => {
                let file = PathOrDescriptor(at(0, 1), ByFlags(3));
                SetTimes { file, times: 2, unit: Nanoseconds }
            }
            Self::setxattr => SetAttribute(Path(cwd(0), Always)),
            Self::lsetxattr => SetAttribute(Path(cwd(0), Never)),
            Self::fsetxattr => SetAttribute(Descriptor(0)),
            Self::removexattr => RemoveAttribute(Path(cwd(0), Always)),
            Self::lremovexattr => RemoveAttribute(Path(cwd(0), Never)),
            Self::fremovexattr => RemoveAttribute(Descriptor(0)),

            Self::kill
            | Self::tkill
            | Self::tgkill
            | Self::rt_sigqueueinfo
            | Self::rt_tgsigqueueinfo => Signal { pid: 0 },
            Self::prlimit64
            | Self::sched_setparam
            | Self::sched_setscheduler
            | Self::sched_setattr
            | Self::sched_setaffinity => Adjust { pid: 0 },
            Self::setpriority | Self::ioprio_set => Adjust { pid: 1 },
            _ => return None,
        })
    }
}
