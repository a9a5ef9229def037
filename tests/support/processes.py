"""The kinds of worker, and a look at the processes that a test started."""

import os
import subprocess
import sys
import time
import uuid

TIERS = ["namespaces", "landlock"]
KINDS = ["process", *TIERS * (sys.platform == "linux")]


def table():
    """The parent and command line of every live process, by id."""
    listing = subprocess.run(
        ["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], capture_output=True, text=True, check=True
    )
    rows = (line.split(None, 3) for line in listing.stdout.splitlines())
    return {int(row[0]): (int(row[1]), row[-1]) for row in rows if not row[2].startswith("Z")}


def descendants(pid=None):
    """Each process before its children."""
    processes, found = table(), [pid or os.getpid()]
    for parent in found:
        found += [child for child, (above, _) in processes.items() if above == parent]
    return [child for child in found[1:] if not processes[child][1].startswith("ps ")]


def servers():
    """The fork servers of this process."""
    return {
        pid
        for pid, (parent, line) in table().items()
        if parent == os.getpid() and "bitjang._workers" in line
    }


def unique_seconds():
    """A time to sleep, by which that `sleep` can be told from every other."""
    return f"60.{uuid.uuid4().int % 10**12}"


def sleepers(seconds):
    return [pid for pid, (_, line) in table().items() if line == f"sleep {seconds}"]


def eventually(condition):
    until = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < until, "it never happened"
        time.sleep(0.02)
    return result


def isolate(kind, patch):
    """The `isolation` for one of `KINDS`, whose tier is forced through `patch`."""
    if kind == "process":
        return kind
    patch.setenv("BITJANG_SANDBOX", kind)
    return "sandbox"
