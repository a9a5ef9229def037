"""Checks chains, and holds them against a checkpoint that was kept elsewhere."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from typing import Any

import orjson

from .._base.errors import BitjangError
from .._db import is_postgres
from . import segments
from .chain import ORIGIN, Seal, hash_of, index_of, is_torn, seal_of
from .reading import Progress, file_batches, segments_of

# The seq and hash of each chain's last record, by writer. A file's one chain is under "".
Checkpoint = Mapping[str, tuple[int, bytes]]
# Where a line is, and the line: (file, number, line), or in a database (writer, 0, line).
Line = tuple[str, int, bytes]

_MARK = re.compile(r"(?:(\S+):)?([1-9]\d{0,17}):([0-9a-f]{64})")


class Broken(BitjangError):
    """The trail is not as it was written. The message names the first record that is wrong."""


@dataclass
class Verified:
    records: int = 0
    ends: dict[str, tuple[int, bytes]] = field(default_factory=dict)
    # What a reader should know, though it breaks no chain.
    notes: list[str] = field(default_factory=list)

    @property
    def checkpoint(self) -> str:
        marks = (f"{name}:{seq}:{digest.decode()}" for name, (seq, digest) in self.ends.items())
        return ",".join(mark.removeprefix(":") for mark in marks)


def parse_checkpoint(text: str) -> Checkpoint:
    marks = {}
    for part in text.split(","):
        if not (found := _MARK.fullmatch(part.strip())):
            raise ValueError("it is not a value that `bitjang audit checkpoint` printed")
        marks[found[1] or ""] = int(found[2]), found[3].encode()
    return marks


def verify(
    locations: Sequence[str], checkpoint: Checkpoint | None = None, progress: Progress | None = None
) -> Verified:
    """Check one trail: a database, or the files at these paths. Raises Broken."""
    marks, verified = checkpoint or {}, Verified()
    chains = _database(locations[0]) if is_postgres(locations[0]) else _files(locations, progress)
    for name, lines in chains:
        _Chain(name, lines, marks.get(name), verified).check()
    for name, (seq, _) in marks.items():
        last, _ = verified.ends.get(name, (0, b""))
        if last < seq:
            raise Broken(
                f"{_records_were(last + 1, seq)} removed from the end{name and f' of {name}'}: "
                f"the checkpoint was taken at record {seq}"
            )
    return verified


def _files(paths: Sequence[str], progress: Progress | None) -> Iterator[tuple[str, Iterator[Line]]]:
    batches = file_batches(paths, progress)
    yield "", ((path, n, line) for path, at, lines in batches for n, line in enumerate(lines, at))
    for _, path, copies in segments_of(paths):
        for copy in copies:
            _compare(path, copy)


def _compare(path: str, copy: str) -> None:
    """Only `path` was checked, so its copy must hold nothing else."""
    # logrotate may be packing, renumbering or removing either just now.
    with (
        suppress(FileNotFoundError, EOFError),
        segments.lines_of(path) as (checked, _),
        segments.lines_of(copy) as (lines, _),
    ):
        try:
            for number, line in enumerate(lines, 1):
                if not checked.readline().startswith(line):
                    if segments.first_seal(path) != segments.first_seal(copy):
                        return
                    raise Broken(f"{copy}:{number}: this copy of {path} differs from it here")
        except (OSError, zlib.error) as error:
            raise Broken(f"{copy} cannot be read: {error}") from error


def _database(url: str) -> Iterator[tuple[str, Iterator[Line]]]:
    from .postgres import rows_by_writer

    def checked(writer: str, seq: int, time: str, line: bytes) -> Line:
        # Readers select by these columns, so an edit to one could hide a record.
        try:
            if index_of(line) == (writer, seq, time):
                return writer, 0, line
        except (ValueError, KeyError, TypeError):
            pass
        raise Broken(f"{writer}: record {seq} was changed or moved: it does not match its row")

    for writer, rows in groupby(rows_by_writer(url), key=lambda row: row[0]):
        yield writer, (checked(*row) for row in rows)


class _Chain:
    def __init__(
        self, name: str, lines: Iterator[Line], mark: tuple[int, bytes] | None, into: Verified
    ) -> None:
        self._name, self._lines, self._into = name, lines, into
        self._mark_seq, self._mark_hash = mark or (0, b"")
        self._seq, self._hash = 0, ORIGIN
        self._torn: list[Line] = []
        # The first seq, if it is above 1 and no `continued` notice has explained that yet.
        self._late_start = 0

    def check(self) -> None:
        before: Line = ("", 0, b"")
        for here in self._lines:
            line = here[2]
            if self._torn and self._torn[0][0] != here[0]:
                self._note_torn()
            seal = seal_of(line)
            if seal is None and not self._name and is_torn(line):
                self._torn.append(here)
                continue
            if seal is None or hash_of(line) != seal.hash:
                raise _broken_at(
                    here, f"record {self._number(seal)} was changed: {_describe_change(line, seal)}"
                )
            if not self._seq and seal.seq > 1 and not self._name:
                self._seq, self._hash, self._late_start = seal.seq - 1, seal.prev, seal.seq
                self._check_mark(here)
            if seal.seq != self._seq + 1:
                raise _broken_at(here, self._out_of_place(seal))
            if seal.prev != self._hash:
                raise _broken_at(
                    before if self._seq else here,
                    f"record {self._seq or 1} was changed or replaced: "
                    f"record {seal.seq} was written after a different one",
                )
            if self._torn or self._late_start or b'"policy":null' in line:
                self._check_notice(here)
            self._seq, self._hash, before = seal.seq, seal.hash, here
            if self._seq == self._mark_seq:
                self._check_mark(here)
            self._into.records += 1
        self._note_torn()
        if self._seq:
            self._into.ends[self._name] = self._seq, self._hash

    def _number(self, seal: Seal | None) -> int:
        return seal.seq if seal and not self._seq else self._seq + 1

    def _out_of_place(self, seal: Seal) -> str:
        wanted = self._seq + 1
        if seal.seq < wanted:
            return f"record {seal.seq} was repeated or reordered: it follows record {self._seq}"
        return self._missing(wanted, seal.seq)

    def _missing(self, wanted: int, found: int) -> str:
        for place, number, line in self._lines:
            if (later := seal_of(line)) and later.seq == wanted:
                return (
                    f"record {wanted} was reordered: record {found} stands in its place, "
                    f"and it is at {place}:{number}"
                )
        return f"{_records_were(wanted, found - 1)} removed: record {found} stands here"

    def _check_mark(self, here: Line) -> None:
        if self._mark_seq == self._seq and self._mark_hash != self._hash:
            raise _broken_at(
                here,
                f"record {self._seq} is not the checkpoint's: the trail was rewritten at or "
                "before it, or the checkpoint is another trail's",
            )
        if 0 < self._mark_seq < self._seq:
            raise _broken_at(
                here,
                f"the checkpoint is of record {self._mark_seq}, and these files begin at "
                f"{self._seq + 1}: name the earlier ones too, or use a later checkpoint",
            )

    def _check_notice(self, here: Line) -> None:
        """Checks that a torn line, or a start in mid-chain, has the notice that explains it."""
        record = _parsed(here[2])
        event = record.get("event")
        if event == "torn" or self._torn:
            digest = sha256(b"".join(line for *_, line in self._torn)).hexdigest()
            if event != "torn" or record.get("sha256") != digest:
                raise _broken_at(
                    [*self._torn, here][0],
                    f"a torn line was added, changed or removed before record {self._seq + 1}",
                )
            self._note_torn()
        elif self._late_start:
            if event != "continued":
                raise _broken_at(here, self._missing(1, self._late_start))
            fate = f"in {record['previous']}" if record.get("previous") else "moved away or deleted"
            self._into.notes.append(
                f"{_records_were(1, self._late_start - 1)} not checked: these files continue a "
                f"trail that was {fate} at {record.get('time')}"
            )
            self._late_start = 0
        elif event == "lost":
            self._into.notes.append(
                f"{_place(here)}: {record.get('records')} records were lost while the trail "
                "could not be written"
            )

    def _note_torn(self) -> None:
        if self._torn:
            note = "a write was cut short here, as by a crash; the line is no record"
            self._into.notes.append(f"{_place(self._torn[0])}: {note}")
            self._torn = []


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        return dict(orjson.loads(line))
    except (ValueError, TypeError):
        return {}


def _describe_change(line: bytes, seal: Seal | None) -> str:
    if line.endswith(b"\r\n"):
        return "its line ending is CRLF, as after an editor or a transfer in text mode"
    return "it does not match its hash" if seal else "this line is not a record as it was written"


def _records_were(first: int, last: int) -> str:
    return f"record {first} was" if first == last else f"records {first} to {last} were"


def _place(here: Line) -> str:
    return f"{here[0]}:{here[1]}" if here[1] else here[0]


def _broken_at(here: Line, message: str) -> Broken:
    return Broken(f"{_place(here)}: {message}")
