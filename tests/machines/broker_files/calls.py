"""calls.py plant|call DIRECTORY EPISODES: seeded file calls, one to a line with its result.

Each episode has a small tree of its own, which `plant` makes. No choice depends on a result, so two
runs make the same calls.
"""

import ctypes
import errno
import fcntl
import os
import random
import stat
import struct
import sys

CALLS = 25
# Keeps `..` and links inside the episode's directory.
DEPTH = "1/2/3/4"
NAMES = ["file", "dir", "empty", "link", "dirlink", "dangling", "loop", "new", "other"]
OPEN_FLAGS = ["CREAT", "CREAT", "EXCL", "TRUNC", "APPEND", "DIRECTORY", "NOFOLLOW", "PATH"]
OPEN_FLAGS += ["NONBLOCK", "SYNC", "NOATIME"]
ACL = "system.posix_acl_default"
libc = ctypes.CDLL(None, use_errno=True)


def plant():
    os.makedirs("dir/dir")
    os.mkdir("empty")
    for name in "file", "dir/file":
        with open(name, "w") as file:
            file.write("text")
    for name, target in ("link", "file"), ("dirlink", "dir"), ("dangling", "new"), ("loop", "loop"):
        os.symlink(target, name)
    os.symlink("../file", "dir/link")


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def described(status):
    # The size and the links of a directory depend on the file system.
    rest = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_nlink)
    return (
        stat.filemode(status.st_mode),
        *rest,
        status.st_mtime if status.st_mtime < 1000 else "now",
    )


def is_fifo(path, at):
    try:
        return stat.S_ISFIFO(os.stat(path, dir_fd=at).st_mode)
    except OSError:
        return False


class Calls:
    """Each method is one call. `at` is a directory's descriptor, or None for the working one."""

    def open(path, at, flags, mode):
        bits = sum({getattr(os, f"O_{flag}") for flag in flags})
        fd = os.open(path, bits | (os.O_NONBLOCK if is_fifo(path, at) else 0), mode, dir_fd=at)
        try:
            kept = fcntl.fcntl(fd, fcntl.F_GETFL)
            kept &= os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_NOATIME
            if kept & os.O_ACCMODE and stat.S_ISREG(os.fstat(fd).st_mode):
                os.write(fd, b"more")
            return oct(kept), described(os.fstat(fd))
        finally:
            os.close(fd)

    def tmpfile(directory, path, mode):
        fd = os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode)
        try:
            os.write(fd, b"unnamed")
            checked(libc.linkat(-100, b"/proc/self/fd/%d" % fd, -100, path.encode(), 0x400))
            return described(os.fstat(fd))
        finally:
            os.close(fd)

    def read(path):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, 99)
        finally:
            os.close(fd)

    def mkdir(path, at, mode):
        os.mkdir(path, mode, dir_fd=at)

    def mknod(path, at, node, mode):
        os.mknod(path, node | mode, dir_fd=at)

    def symlink(target, path, at):
        os.symlink(target, path, dir_fd=at)

    def link(old, path, at, follow):
        checked(libc.linkat(-100, old.encode(), at or -100, path.encode(), 0x400 * follow))

    def rename(old, path, at, how):
        checked(libc.renameat2(-100, old.encode(), at or -100, path.encode(), how))

    def unlink(path, at):
        os.unlink(path, dir_fd=at)

    def rmdir(path, at):
        os.rmdir(path, dir_fd=at)

    def truncate(path, size):
        os.truncate(path, size)

    def chmod(path, at, mode):
        os.chmod(path, mode, dir_fd=at)

    def chown(path, at, follow):
        os.chown(path, -1, os.getgid(), dir_fd=at, follow_symlinks=follow)

    def utimes(path, at, size, follow):
        os.utime(path, (size, size), dir_fd=at, follow_symlinks=follow)

    def stat(path, at, follow):
        return described(os.stat(path, dir_fd=at, follow_symlinks=follow))

    def statx(path, at, follow):
        result = ctypes.create_string_buffer(256)
        checked(libc.statx(at or -100, path.encode(), 0 if follow else 0x100, 0x7FF, result))
        return stat.filemode(struct.unpack_from("H", result, 28)[0])

    def statfs(path):
        return os.statvfs(path).f_namemax

    def access(path, at, rights, follow):
        checked(libc.faccessat(at or -100, path.encode(), rights, 0 if follow else 0x100))

    def readlink(path, at):
        return os.readlink(path, dir_fd=at)

    def setxattr(path, how, follow):
        os.setxattr(path, "user.a", b"value", how, follow_symlinks=follow)

    def getxattr(path, follow):
        return os.getxattr(path, "user.a", follow_symlinks=follow)

    def listxattr(path, follow):
        return sorted(os.listxattr(path, follow_symlinks=follow))

    def removexattr(path, follow):
        os.removexattr(path, "user.a", follow_symlinks=follow)

    def default_acl(directory, rights):
        entries = (1, 7), (4, rights), (0x20, rights & 5)
        packed = b"".join(struct.pack("<HHi", tag, bits, -1) for tag, bits in entries)
        os.setxattr(directory, ACL, struct.pack("<I", 2) + packed)

    def getdents(directory):
        return sorted((it.name, it.is_symlink(), it.is_dir()) for it in os.scandir(directory))

    def chdir(directory):
        os.chdir(directory)
        return Calls.getcwd()

    def getcwd():
        return os.getcwd().removeprefix(TOP)

    def umask(mask):
        os.umask(mask)


def some_path(dice):
    parents = dice.choice([[]] * 8 + [["dir"]] * 3 + [["dirlink"], ["."], ["dir", ".."], None])
    if parents is None:
        parents = [dice.choice(NAMES), *dice.choice([[], [], [".."]])]
    ending = dice.choice([""] * 24 + ["/", "/", "/.", "/.."])
    return "/".join([*parents, dice.choice(NAMES)]) + ending


def some(parameter, dice):
    if parameter in ("path", "old", "target"):
        return some_path(dice)
    if parameter == "directory":
        return dice.choice([".", "dir", "dirlink", "empty", some_path(dice)])
    if parameter == "flags":
        access = dice.choice(["RDONLY", "WRONLY", "RDWR"])
        return [access, *dice.sample(OPEN_FLAGS, dice.randrange(4))]
    choices = {
        "at": [None, None, "top"],
        "follow": [True, False],
        "how": [0, 0, 1, 2],
        "mask": [0, 0o002, 0o027, 0o077],
        "mode": [0o777, 0o777, 0o755, 0o666, 0o700, 0o500, 0o1777, 0o2755],
        "node": [0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK],
        "rights": range(8),
        "size": [0, 2, 100],
    }
    return dice.choice(choices[parameter])


def tree(at, prefix=""):
    for name in sorted(os.listdir(at)):
        status = os.lstat(name, dir_fd=at)
        print("left", prefix + name, "=", described(status))
        if stat.S_ISDIR(status.st_mode) and status.st_mode & 0o500 == 0o500:
            inner = os.open(name, os.O_RDONLY, dir_fd=at)
            tree(inner, f"{prefix}{name}/")
            os.close(inner)


def attempt(label, function, *arguments):
    try:
        result = function(*arguments)
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(label, "=", result)


def call(number):
    dice, top = random.Random(number), os.open(".", os.O_RDONLY)
    names = [name for name in vars(Calls) if not name.startswith("_")] + ["open", "rename"] * 3
    for _ in range(CALLS):
        function = getattr(Calls, dice.choice(names))
        code = function.__code__
        given = [some(parameter, dice) for parameter in code.co_varnames[: code.co_argcount]]
        arguments = [top if it == "top" else it for it in given]
        attempt(f"{function.__name__}{tuple(given)}", function, *arguments)
    attempt("tree", tree, top)
    os.close(top)
    print()


TOP = os.path.abspath(sys.argv[2])
for episode in range(int(sys.argv[3])):
    os.umask(0o022)
    start = f"{TOP}/{episode}/{DEPTH}"
    if sys.argv[1] == "plant":
        os.makedirs(start)
    os.chdir(start)
    plant() if sys.argv[1] == "plant" else call(episode)
