"""One chain in one file, shared by every thread and process that writes to it.

The file is the truth. A writer remembers where the chain ended, and believes that only while the
path still names the same file with the same size; so an interruption anywhere costs one re-read.
"""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from hashlib import sha256
from threading import RLock

from .._base.errors import Unavailable
from . import segments
from .chain import ORIGIN, TORN, Seal, new_writer, notice, seal
from .trail import Trail

LOCK_WAIT = 5.0
# Once a wait has failed, the callers queued behind it do not each wait as long again.
_BRIEF_WAIT = 0.02
_TRY_LOCK = LOCK_EX | LOCK_NB
# A file must have room for more than the record that opens it.
_SMALLEST_FILE = 1_000


class _File:
    """Closes with its last reference, so one thread can sync it while another moves on."""

    fd = -1

    def __init__(self, path: str, flags: int) -> None:
        self.fd = os.open(path, flags, 0o600)
        status = os.fstat(self.fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        self.inode, self.device = status.st_ino, status.st_dev
        # The size, and the last seq and hash, as last seen. One value, so never half updated.
        self.end = (-1, 0, ORIGIN)
        self.name_synced = False

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class FileTrail(Trail):
    _file: _File | None = None
    # The file that was moved away under this writer, until the chain has gone on from it.
    _former: _File | None = None

    def __init__(self, path: str, rotate_at: int | None) -> None:
        self._path = os.path.abspath(path)
        self._rotate_at = max(rotate_at, _SMALLEST_FILE) if rotate_at else float("inf")
        super().__init__()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        # An inherited descriptor shares its flock with the parent, and would outlive it.
        for file in filter(None, (self._file, self._former)):
            file.close()
        self._file = self._former = None
        self._lock = RLock()
        self._busy = False
        self._stuck_until = 0.0
        self._writer = new_writer()

    def _release(self) -> None:
        with self._lock:
            self._file = self._former = None

    def _append(self, unwritten: list[bytes], durable: bool) -> None:
        try:
            with self._lock:
                if self._busy:
                    raise OSError("a signal handler or a finalizer wrote during another write")
                try:
                    self._busy = True
                    while unwritten:
                        file = self._file or self._open()
                        self._try_append(file, unwritten)
                finally:
                    self._busy = False
            if durable:
                self._sync(file)
        except segments.UNREADABLE as error:
            cause = getattr(error, "strerror", None) or error
            raise Unavailable(f"the audit trail {self._path} cannot be written: {cause}") from error

    def _try_append(self, file: _File, unwritten: list[bytes]) -> None:
        """Write the record, unless the path now names another file or this one is full."""
        try:
            try:
                flock(file.fd, _TRY_LOCK)
            except BlockingIOError:
                self._wait_for(file)
            try:
                now = os.stat(self._path)
            except FileNotFoundError:
                now = None
            if now is None or now.st_ino != file.inode or now.st_dev != file.device:
                self._former, self._file = file, None
            elif now.st_size >= self._rotate_at:
                self._rotate(file, now.st_size)
            elif now.st_size or self._wait_out_earlier_files(file):
                if now.st_size != file.end[0]:
                    self._find_end(file, now.st_size)
                self._put(file, unwritten)
            flock(file.fd, LOCK_UN)
        except BaseException:
            # Not `finally`: Ctrl-C can land inside that, before the unlock.
            flock(file.fd, LOCK_UN)
            raise

    def _put(self, file: _File, unwritten: list[bytes], lead: bytes = b"") -> None:
        size, seq, prev = file.end
        line, digest = seal(unwritten[0], self._writer, seq + 1, prev)
        line = lead + line
        try:
            done = os.write(file.fd, line)
            while done < len(line):
                done += os.write(file.fd, line[done:])
            unwritten.clear()
        except BaseException:
            if os.fstat(file.fd).st_size == size + len(line):
                unwritten.clear()
            else:
                # If this fails too, the next writer finds a torn line.
                with suppress(OSError):
                    os.ftruncate(file.fd, min(size, os.fstat(file.fd).st_size))
            raise
        file.end = (size + done, seq + 1, digest)

    def _open(self) -> _File:
        _make_folder(os.path.dirname(self._path))
        self._file = _File(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        return self._file

    def _wait_for(self, file: _File) -> None:
        start = time.monotonic()
        deadline = start + (_BRIEF_WAIT if start < self._stuck_until else LOCK_WAIT)
        pause = 0.0
        while True:
            try:
                flock(file.fd, _TRY_LOCK)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    self._stuck_until = time.monotonic() + LOCK_WAIT
                    raise OSError("another process holds its lock and does not let go") from None
                time.sleep(pause)
                pause = min(pause * 2 + 0.00002, 0.001)
            else:
                self._stuck_until = 0.0
                return

    def _wait_out_earlier_files(self, file: _File) -> bool:
        """A file moved while still empty may have a writer. False if `file` itself was moved."""
        live = os.path.realpath(self._path)
        earlier = [path for path in segments.relatives(live) if path != live]
        with suppress(FileNotFoundError):
            # Only the newest file's writer waits, so two never wait for each other.
            if os.stat(live).st_ino == file.inode:
                for path in earlier:
                    if not segments.size_of(path):
                        with suppress(FileNotFoundError, PermissionError):
                            self._settled_end(_File(path, os.O_RDONLY))
                return True
        return False

    def _find_end(self, file: _File, size: int) -> None:
        """Learn where the chain ends, and first record whatever explains a seam in it."""
        last, lines = segments.ending(file.fd, size)
        _, seq, prev = file.end
        # If the file has less than this writer saw in it, going on from memory shows the cut.
        if last and last.seq > seq:
            seq, prev = last.seq, last.hash
        notices = []
        lead = b"\n" if lines and not lines[-1].endswith(b"\n") else b""
        if torn := segments.torn_end(lines):
            lead = TORN if lead else b""
            torn += lead
            notices.append(notice("torn", bytes=len(torn), sha256=sha256(torn).hexdigest()))
        if last is None:
            with suppress(PermissionError):
                if os.fstat(file.fd).st_mode & stat.S_IRWXO:
                    os.fchmod(file.fd, 0o600)
            seq, prev, name = self._earlier_end(Seal(seq, b"", prev))
            if seq:
                notices.append(notice("continued", previous=name))
        self._former = None
        try:
            file.end = (size, seq, prev)
            for record in notices:
                self._put(file, [record], lead)
                lead = b""
            if lead:
                file.end = (size + os.write(file.fd, lead), seq, prev)
        except BaseException:
            file.end = (-1, seq, prev)
            raise

    def _earlier_end(self, remembered: Seal) -> tuple[int, bytes, str | None]:
        """The chain's end before this file, and the name of the file beside it that has it."""
        ends: list[tuple[Seal | None, str | None]] = []
        live = os.path.realpath(self._path)
        earlier = [path for path in segments.relatives(live) if path != live]
        readable = [each.path for each in segments.in_order(earlier) if each.first]
        if readable:
            path = readable[-1]
            name = os.path.basename(path).encode(errors="replace").decode()
            try:
                if path.endswith(".gz"):
                    ends.append((segments.last_packed_seal(path), name))
                else:
                    ends.append((self._settled_end(_File(path, os.O_RDONLY)), name))
            except FileNotFoundError:
                # logrotate has just packed or renumbered it.
                return self._earlier_end(remembered)
        if self._former:
            ends.append((self._settled_end(self._former), None))
        ends.append((remembered, None))
        best, home = max(((end, home) for end, home in ends if end), key=lambda pair: pair[0].seq)
        return best.seq, best.hash, home

    def _settled_end(self, file: _File) -> Seal | None:
        """Taking the lock waits out a writer that looked at the path just before the move."""
        try:
            self._wait_for(file)
            return segments.ending(file.fd, os.fstat(file.fd).st_size)[0]
        finally:
            flock(file.fd, LOCK_UN)

    def _rotate(self, file: _File, size: int) -> None:
        self._find_end(file, size)
        # Else a power cut could keep the new file's records and lose the ones before them.
        os.fsync(file.fd)
        live = os.path.realpath(self._path)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        os.rename(live, f"{live}.{stamp}-{file.end[1]:010d}")
        self._former, self._file = file, None

    def _sync(self, file: _File) -> None:
        os.fsync(file.fd)
        if not file.name_synced:
            _sync_folder(os.path.dirname(os.path.realpath(self._path)))
            file.name_synced = True


def _make_folder(folder: str) -> None:
    # os.makedirs gives its mode to the last folder only.
    if not os.path.exists(folder):
        _make_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        _sync_folder(os.path.dirname(folder))


def _sync_folder(folder: str) -> None:
    # A folder may allow writing and not listing.
    with suppress(PermissionError):
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
