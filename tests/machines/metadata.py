"""Makes every call that changes a mode, an owner, a time or an attribute of argv[1].

Prints each one's name, its result, and the file's state afterwards.
"""

import ctypes
import errno
import fcntl
import os
import platform
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
path = sys.argv[1]
name = os.path.basename(path)
directory = os.open(os.path.dirname(path) or ".", os.O_PATH)
handle = os.open(path, os.O_PATH)
fd = os.open(path, os.O_RDONLY)
ids = os.getuid(), os.getgid()
FCHMODAT2, AT_EMPTY_PATH = 452, 0x1000


def raw(number, *args):
    if libc.syscall(number, *args) == -1:
        raise OSError(ctypes.get_errno(), "")


def longs(*values):
    return struct.pack(f"{len(values)}l", *values)


calls = {
    "chmod": lambda: os.chmod(path, 0o601),
    "fchmod": lambda: os.chmod(fd, 0o602),
    "fchmodat": lambda: os.chmod(name, 0o603, dir_fd=directory),
    "by-proc": lambda: os.chmod(f"/proc/self/fd/{handle}", 0o604),
    "by-dev": lambda: os.chmod(f"/dev/fd/{directory}/{name}", 0o605),
    "by-link": lambda: os.chmod("link", 0o606),
    "nofollow": lambda: os.chmod(path, 0o607, follow_symlinks=False),
    "fchmodat2": lambda: raw(FCHMODAT2, handle, b"", 0o610, AT_EMPTY_PATH),
    "chown": lambda: os.chown(path, *ids),
    "lchown": lambda: os.lchown(path, -1, ids[1]),
    "fchown": lambda: os.chown(fd, *ids),
    "fchownat": lambda: os.chown(name, *ids, dir_fd=directory),
    "utimensat": lambda: os.utime(path, ns=(1, 2_000_000_003)),
    "futimens": lambda: os.utime(fd, (4, 5)),
    "setxattr": lambda: os.setxattr(path, "user.a", b"1"),
    "lsetxattr": lambda: os.setxattr(path, "user.b", b"", follow_symlinks=False),
    "fsetxattr": lambda: os.setxattr(fd, "user.c", b"3"),
    "removexattr": lambda: os.removexattr(path, "user.a"),
    "lremovexattr": lambda: os.removexattr(path, "user.b", follow_symlinks=False),
    "fremovexattr": lambda: os.removexattr(fd, "user.c"),
}
if platform.machine() == "x86_64":
    calls |= {
        "utime": lambda: raw(132, path.encode(), longs(6, 7)),
        "utimes": lambda: raw(235, path.encode(), longs(8, 0, 9, 10)),
        "futimesat": lambda: raw(261, directory, name.encode(), longs(11, 0, 12, 13)),
    }
if sys.argv[2:] == ["mistakes"]:
    calls = {
        "missing": lambda: os.chmod("missing", 0o600),
        "empty": lambda: os.chmod("", 0o600),
        "not-a-directory": lambda: os.chmod(path + "/", 0o600),
        "too-long": lambda: os.chmod("x/" * 3000, 0o600),
        "closed": lambda: os.chmod(99, 0o600),
        "bad-pointer": lambda: raw(FCHMODAT2, directory, 8, 0o600, 0),
        "exists": lambda: [os.setxattr(fd, "user.x", b"", os.XATTR_CREATE) for _ in "12"],
        "absent": lambda: os.removexattr(fd, "user.y"),
        "too-big": lambda: os.setxattr(fd, "user.z", bytes(70_000)),
    }
if sys.argv[2:] == ["flags"]:
    # As `chattr +d` does.
    flags = struct.unpack("i", fcntl.ioctl(fd, 0x80086601, bytes(4)))[0]
    calls = {"flags": lambda: fcntl.ioctl(fd, 0x40086602, struct.pack("i", flags | 0x40))}

for label, call in calls.items():
    try:
        call()
        result = "ok"
    except OSError as error:
        result = errno.errorcode[error.errno]
    state = os.stat(fd)
    attributes = [(key, os.getxattr(fd, key)) for key in sorted(os.listxattr(fd))]
    print(label, result, oct(state.st_mode), state.st_mtime_ns, attributes)
