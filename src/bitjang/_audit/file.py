"""The audit trail as a file: one hash chain, shared by every thread and process that writes to it.

A writer remembers where the chain ended, and relies on that only while the path still names the
same file with the same size. Otherwise it reads the end of the file again. That one check covers
other processes' records, rotation, and a write of its own that was interrupted.
"""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from hashlib import sha256
from threading import RLock
from typing import Any

from .._base.errors import Unavailable
from . import segments
from .chain import ORIGIN, TORN, Seal, new_writer, notice, seal
from .subject import Subject
from .trail import Trail, WouldWait

LOCK_WAIT = 5.0
# Once a wait has failed, the callers queued behind it do not each wait as long again.
_BRIEF_WAIT = 0.02
_TRY_LOCK = LOCK_EX | LOCK_NB
# The lowest size to rotate at. A new file must have room for more than its "continued" notice.
_MIN_ROTATE_AT = 1_000


class _File:
    """Closes with its last reference, so one thread can sync it while another moves on."""

    fd = -1

    def __init__(self, path: str, flags: int) -> None:
        self.fd = os.open(path, flags, 0o600)
        status = os.fstat(self.fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        self.inode, self.device = status.st_ino, status.st_dev
        # The file's size (-1 if unknown), and its last record's seq and hash, as last seen.
        # They are one tuple, so that Ctrl-C cannot leave them half updated.
        self.end = (-1, 0, ORIGIN)
        # Whether the folder has been synced, so that the file's name survives a power cut.
        self.folder_synced = False

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class FileTrail(Trail):
    _file: _File | None = None
    # The file that was moved away while open. It is kept until the new file continues its chain.
    _moved_file: _File | None = None

    def __init__(self, path: str, rotate_at: int | None) -> None:
        self._path = os.path.abspath(path)
        self._rotate_at = max(rotate_at, _MIN_ROTATE_AT) if rotate_at else float("inf")
        super().__init__()

    def _reset(self) -> None:
        super()._reset()
        # This also runs in a forked child. A descriptor that it inherited shares the parent's
        # flock, and would keep the file locked if the parent died while writing.
        for file in filter(None, (self._file, self._moved_file)):
            file.close()
        self._file = self._moved_file = None
        self._lock = RLock()
        self._writing = False
        self._wait_briefly_until = 0.0
        self._writer = new_writer()

    def _disconnect(self) -> None:
        with self._lock:
            self._file = self._moved_file = None

    def write_if_quick(
        self, subject: Subject, event: str, fields: dict[str, Any], keep: bool = False
    ) -> bool:
        if not (subject.masks_quickly(fields) and self._lock.acquire(blocking=False)):
            return False
        try:
            self.write(subject, event, fields, durable=False, keep=keep, wait=False)
        except WouldWait:
            return False
        finally:
            self._lock.release()
        return True

    def _append(self, unwritten: list[bytes], durable: bool, wait: bool) -> None:
        """`unwritten` holds one record, and is emptied as soon as that is in the file."""
        try:
            with self._lock:
                if self._writing:
                    raise OSError("a signal handler or a finalizer wrote during another write")
                try:
                    self._writing = True
                    while unwritten:
                        if not (wait or self._file):
                            raise WouldWait
                        file = self._file or self._open()
                        self._try_append(file, unwritten, wait)
                finally:
                    self._writing = False
            if durable:
                self._sync(file)
        except segments.UNREADABLE as error:
            cause = getattr(error, "strerror", None) or error
            raise Unavailable(f"the audit trail {self._path} cannot be written: {cause}") from error

    def _try_append(self, file: _File, unwritten: list[bytes], wait: bool) -> None:
        """Writes the record, unless the path now names another file or this one is full."""
        try:
            try:
                flock(file.fd, _TRY_LOCK)
            except BlockingIOError:
                if not wait:
                    raise WouldWait from None
                self._wait_for_lock(file)
            try:
                now = os.stat(self._path)
            except FileNotFoundError:
                now = None
            if now is None or now.st_ino != file.inode or now.st_dev != file.device:
                self._moved_file, self._file = file, None
            elif now.st_size == file.end[0] and 0 < now.st_size < self._rotate_at:
                self._write_line(file, unwritten)
            elif not wait:
                raise WouldWait
            elif now.st_size >= self._rotate_at:
                self._rotate(file, now.st_size)
            elif now.st_size or self._wait_for_earlier_writers(file):
                if now.st_size != file.end[0]:
                    self._find_end(file, now.st_size)
                self._write_line(file, unwritten)
            flock(file.fd, LOCK_UN)
        except BaseException:
            # Not `finally`: Ctrl-C can land inside that, before the unlock.
            flock(file.fd, LOCK_UN)
            raise

    def _write_line(self, file: _File, unwritten: list[bytes], prefix: bytes = b"") -> None:
        """Appends the record as the chain's next. `prefix` ends an unfinished line before it."""
        size, seq, prev = file.end
        line, digest = seal(unwritten[0], self._writer, seq + 1, prev)
        line = prefix + line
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

    def _wait_for_lock(self, file: _File) -> None:
        start = time.monotonic()
        deadline = start + (_BRIEF_WAIT if start < self._wait_briefly_until else LOCK_WAIT)
        pause = 0.0
        while True:
            try:
                flock(file.fd, _TRY_LOCK)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    self._wait_briefly_until = time.monotonic() + LOCK_WAIT
                    raise OSError("another process holds its lock and does not let go") from None
                time.sleep(pause)
                pause = min(pause * 2 + 0.00002, 0.001)
            else:
                self._wait_briefly_until = 0.0
                return

    def _wait_for_earlier_writers(self, file: _File) -> bool:
        """Waits for any writer that is putting the first record into a file that was just rotated.

        Returns False if `file` has been rotated too.
        """
        live = os.path.realpath(self._path)
        earlier = [path for path in segments.files_of(live) if path != live]
        with suppress(FileNotFoundError):
            # Only the newest file's writer waits, so two never wait for each other.
            if os.stat(live).st_ino == file.inode:
                for path in earlier:
                    if not segments.size_of(path):
                        with suppress(FileNotFoundError, PermissionError):
                            # This is called only to wait for the file's lock.
                            self._last_seal_under_lock(_File(path, os.O_RDONLY))
                return True
        return False

    def _find_end(self, file: _File, size: int) -> None:
        """Sets `file.end`, and writes a notice if the file is torn or continues another."""
        last, lines = segments.read_tail(file.fd, size)
        _, seq, prev = file.end
        # If records were cut off, going on from the remembered end lets `verify` see the gap.
        if last and last.seq > seq:
            seq, prev = last.seq, last.hash
        notices = []
        prefix = b"\n" if lines and not lines[-1].endswith(b"\n") else b""
        if torn := segments.torn_end(lines):
            prefix = TORN if prefix else b""
            torn += prefix
            notices.append(notice("torn", bytes=len(torn), sha256=sha256(torn).hexdigest()))
        if last is None:
            with suppress(PermissionError):
                if os.fstat(file.fd).st_mode & stat.S_IRWXO:
                    os.fchmod(file.fd, 0o600)
            seq, prev, name = self._end_of_earlier_files(Seal(seq=seq, prev=b"", hash=prev))
            if seq:
                notices.append(notice("continued", previous=name))
        self._moved_file = None
        try:
            file.end = (size, seq, prev)
            for record in notices:
                self._write_line(file, [record], prefix)
                prefix = b""
            if prefix:
                file.end = (size + os.write(file.fd, prefix), seq, prev)
        except BaseException:
            file.end = (-1, seq, prev)
            raise

    def _end_of_earlier_files(self, remembered: Seal) -> tuple[int, bytes, str | None]:
        """The last seq and hash before this file, and the name of the rotated file with them."""
        ends: list[tuple[Seal | None, str | None]] = []
        live = os.path.realpath(self._path)
        earlier = [path for path in segments.files_of(live) if path != live]
        readable = [each.path for each in segments.in_order(earlier) if each.first]
        if readable:
            path = readable[-1]
            name = os.path.basename(path).encode(errors="replace").decode()
            try:
                if path.endswith(".gz"):
                    ends.append((segments.last_seal_in_gzip(path), name))
                else:
                    ends.append((self._last_seal_under_lock(_File(path, os.O_RDONLY)), name))
            except FileNotFoundError:
                # logrotate has just packed or renumbered it.
                return self._end_of_earlier_files(remembered)
        if self._moved_file:
            ends.append((self._last_seal_under_lock(self._moved_file), None))
        ends.append((remembered, None))
        found = [(end, file_name) for end, file_name in ends if end]
        latest, file_name = max(found, key=lambda pair: pair[0].seq)
        return latest.seq, latest.hash, file_name

    def _last_seal_under_lock(self, file: _File) -> Seal | None:
        """The lock waits for a writer that checked the path just before the file was moved."""
        try:
            self._wait_for_lock(file)
            return segments.read_tail(file.fd, os.fstat(file.fd).st_size)[0]
        finally:
            flock(file.fd, LOCK_UN)

    def _rotate(self, file: _File, size: int) -> None:
        self._find_end(file, size)
        # Otherwise a power cut could keep the new file's records and lose the ones before them.
        os.fsync(file.fd)
        live = os.path.realpath(self._path)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        os.rename(live, f"{live}.{stamp}-{file.end[1]:010d}")
        self._moved_file, self._file = file, None

    def _sync(self, file: _File) -> None:
        os.fsync(file.fd)
        if not file.folder_synced:
            _sync_folder(os.path.dirname(os.path.realpath(self._path)))
            file.folder_synced = True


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
