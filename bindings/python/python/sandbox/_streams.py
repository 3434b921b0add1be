"""The streams of a session's command. All but pipes, sockets and /dev/null are relayed."""

import codecs
import fcntl
import os
import re
import sys
import termios
from io import FileIO
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any

from ._arguments import Stream

CHUNK = 1 << 16
#: All but text, its layout and its colours could give orders to a terminal.
_CONTROLS = re.compile(r"\x1b(?!\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


class Output:
    """A pipe from the command. What comes is copied to `sink`, or else kept up to `room` bytes."""

    def __init__(self, pipe: FileIO, sink: FileIO | None = None, room: int = 0) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.pipe = pipe
        self._sink = sink
        self._room = room
        self._chunks: list[bytes] = []
        self._decoder = None
        if sink and sink.isatty():
            self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self, size: int = CHUNK) -> bool:
        """Reads once, without waiting. Returns whether more may come."""
        data = self.pipe.read(size)
        if data and self._sink:
            self._copy(data, self._sink)
        elif data:
            if self._room > 0:
                self._chunks.append(data[: self._room])
            self._room -= len(data)
        return data != b""

    def read_rest(self) -> bool:
        """Reads what the pipe holds now, and no more than a chunk of what a flood adds."""
        held = int.from_bytes(fcntl.ioctl(self.pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
        if held:
            self.read(held)
        return self.read()

    def take(self) -> tuple[bytes, bool]:
        """What was kept, and whether some was dropped. Nothing is kept from now on."""
        taken = b"".join(self._chunks), self._room < 0
        self._chunks, self._room = [], 0
        return taken

    def close(self) -> None:
        self.pipe.close()
        if self._sink:
            self._sink.close()

    def _copy(self, data: bytes, sink: FileIO) -> None:
        if self._decoder:
            data = _CONTROLS.sub("\ufffd", self._decoder.decode(data)).encode()
        while data:
            data = data[os.write(sink.fileno(), data) :]


class Streams:
    """The three descriptors to send, and our ends of the pipes among them."""

    def __init__(self, stdin: Stream, stdout: Stream, stderr: Stream) -> None:
        #: Our ends of the streams that were given as `PIPE`.
        self.pipes: dict[int, FileIO] = {}
        #: Our end of each relayed stream, and the file or terminal that it stands for.
        self.relays: dict[int, tuple[FileIO, FileIO]] = {}
        self.descriptors: list[int] = []
        self._theirs: list[FileIO] = []
        try:
            for number, given in enumerate([DEVNULL if stdin is None else stdin, stdout, stderr]):
                self.descriptors.append(self._open(number, number if given is None else given))
        except BaseException:
            self.close()
            raise

    def _open(self, number: int, given: int | IO[Any]) -> int:
        fd = given if isinstance(given, int) else given.fileno()
        if fd == STDOUT and number == 2:
            return self.descriptors[1]
        if fd == DEVNULL:
            self._theirs.append(FileIO(os.devnull, "w" if number else "r"))
            return self._theirs[-1].fileno()
        if fd != PIPE:
            name = os.readlink(f"/proc/self/fd/{fd}")
            if name == os.devnull or name.startswith(("pipe:", "socket:")):
                return fd
            # One pipe for both keeps their lines in order.
            first = self.relays.get(1)
            if first and os.path.sameopenfile(fd, first[1].fileno()):
                return self.descriptors[1]
        reader, writer = os.pipe()
        ours, theirs = FileIO(reader), FileIO(writer, "w")
        if number == 0:
            ours, theirs = theirs, ours
        self._theirs.append(theirs)
        if fd == PIPE:
            self.pipes[number] = ours
        else:
            self.relays[number] = ours, FileIO(os.dup(fd), "w" if number else "r")
        return theirs.fileno()

    def close_theirs(self) -> None:
        for file in self._theirs:
            file.close()

    def close(self) -> None:
        self.close_theirs()
        for file in [*self.pipes.values(), *sum(self.relays.values(), ())]:
            file.close()
