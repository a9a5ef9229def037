"""What a call and a turn of a named conversation cost after 1,000 prompts, beside after 10.

The two sizes take turns in short rounds, and each figure is the median of its rounds. Each round of
turns has a young conversation of its own, since a turn adds a prompt. Only the time from the moment
that the model has its request until it responds is left out, so the loop's part in building the
request counts. Bytes are all that the process wrote, to the store and the trail; Linux counts them.

Two parts have to grow, and are shown as floors. A caller may have changed any part of the history
that it gives, so the loop compares them all with copies. That counts in the turn, and is also timed
alone, as `==` on the history and its deep copy. And a process that has not seen a conversation has
to read all of it to build a request. That is timed as the first turn of a new guard, which has
served another conversation. A guard stands for a process, since two share no messages in memory.
"""

from __future__ import annotations

import itertools
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from bitjang import Guard
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

FEW, MANY = 10, int(sys.argv[1]) if len(sys.argv) > 1 else 1_000
ROUNDS = 15
STEPS = 4
GOAL = 1.5
LINKS = [f"https://wiki.example/page/{n}" for n in range(50)]
_READ = {"effect": "read", "timeout": "20s"}
_WRITE = {"effect": "write", "timeout": "20s"}
TOOLS = {
    "look": _READ | {"args": {"n": "any"}},
    "mail": _WRITE | {"args": {"n": "any", "value": {"vouched": "email"}}},
    "close": _WRITE | {"args": {"n": "any", "value": {"vouched": "ticket"}}},
    "post": _WRITE | {"args": {"n": "any", "value": {"outgoing": True}}},
}
FUNCTIONS = {"look": lambda n: f"Page {n}."} | dict.fromkeys(
    ["mail", "close", "post"], lambda n, value: "done"
)
# So that no two calls are the same, and none is a loop.
numbers = itertools.count()


class Cost(NamedTuple):
    seconds: float
    written: float


def bytes_written() -> int:
    io = Path("/proc/self/io")
    return int(re.findall(r"wchar: (\d+)", io.read_text())[0]) if io.exists() else 0


def cost_of(step: Callable[[], float | None]) -> Cost:
    """The mean of a few steps. A step may give a number of seconds that do not count."""
    written, start = bytes_written(), perf_counter()
    left_out = sum(step() or 0 for _ in range(STEPS))
    return Cost((perf_counter() - start - left_out) / STEPS, (bytes_written() - written) / STEPS)


def prompt(n: int) -> str:
    return (
        f"Message {n}: please look into ticket TK-{50_000 + n} for person{n}@corp.example, who "
        f"wrote about https://shop.example/order/{n} last week. "
    ) + "The parcel came late, its box was wet, and one of the two lamps does not work. " * 4


class Conversation:
    """A named run that an application starts again for each message, in each guard by turns."""

    def __init__(self, guards: list[Guard], prompts: int, keep: bool = False) -> None:
        self.guards, self.keep, self.id = guards, keep, f"run-{next(numbers)}"
        self.prompts, self.history = 0, None
        self.turn(f"Write to kim@corp.example about {' and '.join(LINKS)}")
        while self.prompts < prompts:
            self.turn()

    @property
    def guard(self) -> Guard:
        return self.guards[self.prompts % len(self.guards)]

    def turn(self, text: str | None = None) -> float:
        """One message, one read and one answer. Gives the seconds that the model took."""
        model = TimedModel([("look", {"n": next(numbers)}), "It is in hand."])
        self.prompts += 1
        with self.guard.start("a", prompt=text or prompt(self.prompts), id=self.id) as run:
            result = run_agent(run, model, history=self.history, keep=self.keep)
        assert (result.stop, [each.status for each in result.outcomes]) == ("done", ["ok"])
        assert len(model.requests[-1]["messages"]) == 4 * self.prompts - 1
        self.history = None if self.keep else result.history
        return model.seconds

    def comparisons(self) -> Cost:
        copy = deepcopy(self.history)

        def compare() -> None:
            assert self.history == copy

        return cost_of(compare)

    def first_turns(self, folder: Path) -> Cost:
        with ExitStack() as stack:
            self.guards = [stack.enter_context(open_guard(folder)) for _ in range(STEPS)]
            Conversation(self.guards, STEPS)
            return cost_of(self.turn)

    def calls(self, tool: str, value: str, status: str) -> Cost:
        def call() -> None:
            outcome = run.call(tool, {"n": next(numbers), "value": value})
            assert outcome.status == status, outcome

        with self.guard.start("a", id=self.id) as run:
            return cost_of(call)


class TimedModel(ScriptedModel):
    seconds = 0.0

    def _respond(self, request: dict) -> object:
        start = perf_counter()
        response = super()._respond(request)
        self.seconds += perf_counter() - start
        return response


def report(work: str, *rounds: Callable[[], Cost], goal: float | None = GOAL) -> None:
    """`rounds` are those of the long conversation and of the short one."""
    results = [[each() for each in rounds] for _ in range(ROUNDS)]
    for field, scale, unit in (("seconds", 1e3, "ms"), ("written", 1e-3, "kB")):
        many, few = (
            statistics.median(getattr(cost, field) for cost in column) * scale
            for column in zip(*results, strict=True)
        )
        if few:
            verdict = goal and f"goal {goal}: {'met' if many / few <= goal else 'MISSED'}"
            print(
                f"{work:<38}{many:8.2f} {unit}  at {FEW}{few:8.2f} {unit}"
                f"  ratio {many / few:5.2f}  {verdict or 'the floor'}"
            )
        work = "  bytes written"


def open_guard(folder: Path) -> Guard:
    policy = {
        "audit": str(folder / "audit.jsonl"),
        "store": str(folder / "state.db"),
        "tools": TOOLS,
        "agents": {"a": {"tools": list(TOOLS), "limits": {"calls": "none"}}},
    }
    return Guard(policy, FUNCTIONS)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        many, few = Path(temporary, "many"), Path(temporary, "few")
        large, small = ([stack.enter_context(open_guard(f)) for _ in range(2)] for f in (many, few))
        long, short = Conversation(large[:1], MANY), Conversation(small[:1], FEW)
        print(f"In a tainted, named run after {MANY:,} prompts:")
        for work, tool, value, status in (
            ("an address from the first prompt", "mail", "kim@corp.example", "ok"),
            ("a ticket from the latest prompt", "close", "TK-{}", "ok"),
            ("a ticket that nobody named", "close", "TK-7000000", "pending"),
            ("50 links from the first prompt", "post", " ".join(LINKS), "ok"),
        ):
            rounds = (
                partial(each.calls, tool, value.format(50_000 + each.prompts), status)
                for each in (long, short)
            )
            report(work, *rounds)

        def young(guards: list[Guard], keep: bool) -> Conversation:
            return Conversation(guards, FEW - STEPS // 2, keep)

        def turns(work: str, guards: int, keep: bool) -> None:
            long.guards, long.keep = large[:guards], keep
            long.history = None if keep else long.history
            report(
                work,
                partial(cost_of, long.turn),
                lambda: cost_of(young(small[:guards], keep).turn),
            )

        turns("a turn with one read, history given", 1, False)
        report("comparing it with a copy", long.comparisons, short.comparisons, goal=None)
        turns("a turn with one read and keep=True", 1, True)
        turns("the same in two guards by turns", 2, True)
        report(
            "the first turn in a new guard",
            partial(long.first_turns, many),
            lambda: young(small, True).first_turns(few),
            goal=None,
        )


if __name__ == "__main__":
    main()
