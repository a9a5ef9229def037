"""The stored form of a record: a body, then a seal that ties it to the record before."""

from __future__ import annotations

import os
import re
from hashlib import sha256
from time import gmtime, strftime, time_ns
from typing import NamedTuple

from orjson import JSONDecodeError, dumps, loads

ORIGIN = b"0" * 64
# Ends a line that a crash cut short. No record holds a raw tab.
TORN = b"\t<torn>\n"

_SEAL = re.compile(rb',"seq":(\d{1,18}),"prev":"([0-9a-f]{64})","hash":"([0-9a-f]{64})"\}\n?\Z')
_LONGEST_SEAL = 180
# The last second that was formatted, and the start of a record in that second.
_second = (b"", b"")


class Seal(NamedTuple):
    seq: int
    prev: bytes
    hash: bytes


def new_writer() -> bytes:
    """A name, as JSON, that no other writer has had."""
    host = re.sub(r"[^A-Za-z0-9.-]", "-", os.uname().nodename)
    return dumps(f"{host}:{os.getpid()}:{os.urandom(6).hex()}")


def body(event: str, members: bytes) -> bytes:
    """A record without its seal, timed now. `members` is JSON members, each ending in a comma."""
    global _second
    now = dumps(time_ns())
    second, opening = _second
    if now[:-9] != second:
        opening = strftime('{"v":1,"time":"%Y-%m-%dT%H:%M:%S.', gmtime(int(now[:-9]))).encode()
        _second = now[:-9], opening
    return b"".join((opening, now[-9:-3], b'Z","event":', dumps(event), b",", members))


def notice(event: str, **fields: object) -> bytes:
    """The body of a record that is about the trail itself."""
    return body(event, dumps({"policy": None, **fields})[1:-1] + b",")


def seal(record: bytes, writer: bytes, seq: int, prev: bytes) -> tuple[bytes, bytes]:
    """The line to store, and its hash."""
    covered = b"".join(
        (record, b'"writer":', writer, b',"seq":', dumps(seq), b',"prev":"', prev, b'"')
    )
    digest = sha256(covered).hexdigest().encode()
    return b"".join((covered, b',"hash":"', digest, b'"}\n')), digest


def seal_of(line: bytes) -> Seal | None:
    """The seal that the line ends with. It is not checked against the line."""
    found = _SEAL.search(line, max(0, len(line) - _LONGEST_SEAL))
    return Seal(int(found[1]), found[2], found[3]) if found else None


def hash_of(line: bytes) -> bytes:
    return sha256(line[: line.rindex(b',"hash":"')]).hexdigest().encode()


def is_torn(line: bytes) -> bool:
    """Whether this is a write that a crash cut short. A whole record, even edited, is not."""
    if line.endswith(TORN):
        line = line.removesuffix(TORN)
    elif line.endswith(b"\n"):
        return False
    try:
        loads(line)
    except JSONDecodeError:
        return seal_of(line) is None
    return False


def index_of(line: bytes) -> tuple[str, int, str]:
    """The writer, seq and time of a whole line. A database keeps them in columns beside it."""
    record = loads(line)
    return record["writer"], record["seq"], record["time"]
