"""Guarded calls a second that one database sustains, with the audit trail on it too.

Each process makes one call at a time, of a tool that does nothing. PostgreSQL is a real server on
loopback with fsync on, started here, so it shares this machine's cores with its clients.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bitjang import Guard

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.forks import together
from support.postgres import Server, find_binaries

# The tool, and the run's name for each process.
CASES = {
    "read, unnamed run": ("look", lambda _: None),
    "read, one shared rate": ("search", lambda _: None),
    "write, a named run each": ("note", lambda index: f"run-{index}"),
    "write, one named run": ("note", lambda _: "shared"),
}


def nothing(n: int) -> int:
    return n


def guard_on(store, audit):
    entry = {"effect": "read", "timeout": "30s", "args": {"n": {"number": {"min": 0}}}}
    tools = {
        "look": entry,
        "search": {**entry, "rate": "10000000/hour"},
        "note": {**entry, "effect": "write"},
    }
    agent = {"tools": list(tools), "on_violation": "continue", "limits": {"calls": "none"}}
    policy = {"store": store, "audit": audit, "tools": tools, "agents": {"agent": agent}}
    return Guard(policy, dict.fromkeys(tools, nothing))


def measure(guard, tool, name_of, processes, seconds):
    """Calls a second, and the median and the 99th percentile of a call in milliseconds."""

    def work(index):
        with guard, guard.start("agent", id=name_of(index)) as run:
            assert run.call(tool, {"n": -1 - index}).status == "denied"
            times = []
            start = time.perf_counter()
            while (before := time.perf_counter()) < start + seconds:
                n = len(times) * processes + index
                outcome = run.call(tool, {"n": n}, call_id=f"call-{n}")
                times.append(time.perf_counter() - before)
                assert outcome.status == "ok", outcome
            return start, before, times

    starts, ends, each = zip(*together(processes, work), strict=True)
    times = [took * 1000 for some in each for took in some]
    percentiles = statistics.quantiles(times, n=100)
    return len(times) / (max(ends) - min(starts)), percentiles[49], percentiles[98]


def report(label, new_places, counts, seconds):
    for case, (tool, name_of) in CASES.items():
        for processes in counts:
            with guard_on(*new_places()) as guard:
                rate, median, slow = measure(guard, tool, name_of, processes, seconds)
            print(f"{label:<11}{case:<25}{processes:>9}{rate:>9,.0f}{median:>10.2f}{slow:>9.2f}")


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 8])
    options = parser.parse_args(argv)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(f"{'store':<11}{'calls':<25}{'processes':>9}{'calls/s':>9}{'median ms':>10}{'p99 ms':>9}")
    with tempfile.TemporaryDirectory() as top:

        def files():
            folder = tempfile.mkdtemp(dir=top)
            return f"{folder}/state.db", f"{folder}/audit.jsonl"

        report("SQLite", files, options.processes, options.seconds)
    if not (binaries := find_binaries()):
        print("PostgreSQL is left out: its initdb is neither under /usr/lib/postgresql nor on PATH")
        return
    server = Server(binaries, fsync=True)
    try:
        server.start()
        report(
            "PostgreSQL", lambda: [server.create_database()] * 2, options.processes, options.seconds
        )
    finally:
        server.remove()


if __name__ == "__main__":
    main(sys.argv[1:])
