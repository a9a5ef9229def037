"""Makes a real SQLite store or a real trail fail at a chosen step, with no waiting.

The failures are raised by `sqlite3`'s connection and by `os.write`, so they do not
depend on how Bitjang is built. Only the files of the given project are affected.
"""

import errno
import os
import sqlite3
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple
from unittest.mock import patch


class Fault(NamedTuple):
    part: Literal["store", "trail"]
    # How many transactions or records pass first. With "tool", those before a tool has started.
    after: int | Literal["tool"] = 0
    # Whether the transaction or the record is saved, though its writer is told of a failure.
    saved: bool = False
    # Whether everything later fails too.
    lasting: bool = True


class Outages(ExitStack):
    """Enter it before the store is first used."""

    def __init__(self, project):
        super().__init__()
        self._project = project
        self.strikes = 0
        self._actions = {}
        self.end()

    def plan(self, fault):
        self._fault = fault
        self._left = None if fault.after == "tool" else fault.after
        if fault == Fault(fault.part):
            self.begin(fault.part)

    def begin(self, part):
        self.down.add(part)
        self.strikes += 1

    def end(self):
        self._fault = self._left = None
        self.down = set()

    @contextmanager
    def during(self, fault):
        self.plan(fault)
        try:
            yield
        finally:
            self.end()

    def tool_started(self):
        if self._fault and self._fault.after == "tool":
            self._left = 0

    def before_next_save(self, part, action):
        """Calls `action` once, in the thread that is about to commit or to write a record."""
        self._actions[part] = action

    def _save(self, part, save, error):
        """Commits a transaction or writes a record, unless this is the one that is to fail."""
        if action := self._actions.pop(part, None):
            action()
        fault = self._fault
        if part in self.down:
            raise error
        if fault is None or fault.part != part or self._left is None:
            return save()
        if self._left:
            self._left -= 1
            return save()
        self._fault = None
        self.strikes += 1
        if fault.saved:
            save()
        if fault.lasting:
            self.down.add(part)
        raise error

    def __enter__(self):
        super().__enter__()
        outages, connect, write = self, sqlite3.connect, os.write

        class Connection(sqlite3.Connection):
            def execute(self, sql, *params):
                error = sqlite3.OperationalError("disk I/O error")
                execute = super().execute
                if sql == "COMMIT":
                    return outages._save("store", lambda: execute(sql), error)
                if "store" in outages.down and sql != "ROLLBACK":
                    raise error
                return execute(sql, *params)

        def connect_to_store(path, *args, **options):
            if str(path) == str(self._project.store):
                options["factory"] = Connection
            return connect(path, *args, **options)

        def write_to_trail(fd, data):
            trail = self._project.audit
            if not (trail.is_file() and os.path.samestat(os.fstat(fd), trail.stat())):
                return write(fd, data)
            error = OSError(errno.EIO, os.strerror(errno.EIO))
            return self._save("trail", lambda: write(fd, data), error)

        self.enter_context(patch("sqlite3.connect", connect_to_store))
        self.enter_context(patch("os.write", write_to_trail))
        self.callback(self.end)
        return self
