"""A call's round trips to PostgreSQL, and its time across a network, beside release 0.1.0's.

The store and the trail are both on a real server with fsync on. A relay counts the round trips and
adds a delay to each. The two versions take turns, each in a process and a database of its own.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from fleet import guard_on

import bitjang

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.postgres import Server, find_binaries
from support.relay import relay_to
from support.released import RELEASE, unpack_release

SOURCE = Path(__file__).resolve().parents[1] / "src"
ROUNDS, CALLS, GOAL = 9, 15, 0.5
# The tool, the run's name, and the goal for the ratio of round trips.
CASES = {
    "write, named run": ("note", "writer", GOAL),
    "read, named run": ("look", "reader", None),
    "read with a rate, unnamed run": ("search", None, None),
    "read, unnamed run": ("look", None, None),
}


def serve(url):
    """Makes a round of calls for each case that it is sent, and answers with their times."""
    with guard_on(url, url) as guard:
        runs = {case: guard.start("agent", id=name) for case, (_, name, _) in CASES.items()}
        for case, run in runs.items():
            assert run.call(CASES[case][0], {"n": -1}).status == "denied"
        print(bitjang.__file__, flush=True)
        numbers = itertools.count()
        for case in map(str.strip, sys.stdin):
            times, cpu = [], time.process_time()
            for n in itertools.islice(numbers, CALLS):
                start = time.perf_counter()
                outcome = runs[case].call(CASES[case][0], {"n": n}, call_id=f"call-{n}")
                times.append(time.perf_counter() - start)
                assert outcome.status == "ok", outcome
            cpu = (time.process_time() - cpu) / CALLS
            print(json.dumps([statistics.median(times), cpu]), flush=True)


class Version:
    def __init__(self, stack, source, url, delay):
        self.relay = stack.enter_context(relay_to(url, delay))
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, __file__, "--serve", self.relay.url],
                env=os.environ | {"PYTHONPATH": str(source)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        assert Path(self.process.stdout.readline()).is_relative_to(source)

    def round(self, case):
        """For one call: its round trips, its time and the client's CPU time, in milliseconds."""
        before = self.relay.round_trips
        print(case, file=self.process.stdin, flush=True)
        took, cpu = json.loads(self.process.stdout.readline())
        return (self.relay.round_trips - before) / CALLS, took * 1000, cpu * 1000


def report(versions):
    print(f"{'':<31}{'round trips':>20}{'ms':>22}{'CPU ms':>22}")
    print(f"{'call':<29}" + f"{'0.1.0':>9}{'now':>6}{'ratio':>7}" * 3)
    for case, (*_, goal) in CASES.items():
        rounds = [[version.round(case) for version in versions] for _ in range(ROUNDS)]
        old, new = (
            [statistics.median(figure) for figure in zip(*own, strict=True)]
            for own in zip(*rounds, strict=True)
        )
        figures = "".join(f"{a:9.1f}{b:6.1f}{b / a:7.2f}" for a, b in zip(old, new, strict=True))
        verdict = goal and f"  goal {goal}: {'met' if new[0] / old[0] <= goal else 'MISSED'}"
        print(f"{case:<29}{figures}{verdict or ''}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=2, help="milliseconds for each round trip")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    if not (binaries := find_binaries()):
        return print("This is left out, since PostgreSQL's initdb was not found")
    with ExitStack() as stack:
        if not (released := unpack_release(stack.enter_context(tempfile.TemporaryDirectory()))):
            return print(f"This is left out, since this checkout's history lacks {RELEASE}")
        server = Server(binaries, fsync=True)
        stack.callback(server.remove)
        server.start()
        print(f"{options.delay:g} ms added to each round trip, load {os.getloadavg()[0]:.1f}")
        sources, delay = (released, SOURCE), options.delay / 1000
        return report([Version(stack, each, server.create_database(), delay) for each in sources])


if __name__ == "__main__":
    main()
