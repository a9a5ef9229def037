"""The cost of a check, a whole call, start-up and capping, each beside its yardstick in one run.

Contestants take turns in short rounds, and each figure is the median of its rounds. The peers get
the easier job: they match a path as text, where Bitjang resolves it in the file system.

cedarpy's policies are parsed ahead, and edictum runs without OpenTelemetry, which is its fastest.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import yaml

from bitjang import Guard
from bitjang._audit import Subject
from bitjang._audit.file import FileTrail
from bitjang._output.render import encode, wrap
from bitjang._runtime.deadline import Deadlines, Job

# edictum is faster when it cannot find this.
sys.modules["opentelemetry"] = None

import cedarpy  # noqa: E402
import edictum  # noqa: E402

ROUNDS = 31
CALLS = 200
Round = Callable[[], float]


async def read_async(path: str) -> str:
    return "hello"


def read_sync(path: str) -> str:
    return "hello"


class Project:
    """`count` tools, each with one path rule, as Bitjang and each peer would write them."""

    def __init__(self, folder: Path, count: int) -> None:
        self.names = [f"tool{n}" for n in range(count)]
        self.tool = self.names[-1]
        self.docs = folder / "docs"
        self.docs.mkdir(exist_ok=True)
        # More files than the longest cycle, so that the calls are no loop.
        self.good = [{"path": str(self.docs / f"{n}.md")} for n in range(8)]
        self.bad = {"path": "/etc/passwd"}
        for args in self.good:
            Path(args["path"]).touch()
        entry = {"effect": "read", "timeout": "3s", "args": {"path": {"path": {"under": ["docs"]}}}}
        self.policy = folder / f"policy{count}.yaml"
        agent = {"tools": self.names, "limits": {"calls": "none"}}
        document = {"version": 1, "tools": dict.fromkeys(self.names, entry), "agents": {"a": agent}}
        self.policy.write_text(yaml.dump(document, Dumper=_NoAliases))

    def guard(self, function: Callable) -> Guard:
        guard = Guard(self.policy, dict.fromkeys(self.names, function))
        assert guard.start("a").call(self.tool, self.bad).status == "denied"
        return guard

    def turns(self, count: int = CALLS) -> list[dict]:
        return list(itertools.islice(itertools.cycle(self.good), count))


class _NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def timed(call: Callable[[dict], bool], turns: list[dict]) -> float:
    start = perf_counter()
    for args in turns:
        assert call(args)
    return (perf_counter() - start) / len(turns)


async def atimed(call: Callable, passed: Callable[[object], bool], turns: list[dict]) -> float:
    start = perf_counter()
    for args in turns:
        assert passed(await call(args))
    return (perf_counter() - start) / len(turns)


def race(*rounds: Round, times: int = ROUNDS) -> list[float]:
    results = [[each() for each in rounds] for _ in range(times)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def our_check(project: Project) -> Round:
    run = project.guard(read_sync).start("a")
    assert run.check(project.tool, project.bad).verdict == "deny"
    return partial(timed, lambda a: run.check(project.tool, a).verdict == "allow", project.turns())


def cedar_check(project: Project) -> Round:
    policies = cedarpy.PolicySet.from_str(
        "".join(
            f'permit(principal == Agent::"a", action == Action::"{name}", resource) '
            f'when {{ context.path like "{project.docs}/*" }};'
            for name in project.names
        )
    )
    entities = cedarpy.Entities.from_json_str("[]")
    request = {
        "principal": 'Agent::"a"',
        "action": f'Action::"{project.tool}"',
        "resource": 'T::"t"',
    }

    def allowed(args: dict) -> bool:
        return cedarpy.is_authorized({**request, "context": args}, policies, entities).allowed

    assert not allowed(project.bad)
    return partial(timed, allowed, project.turns())


def our_acall(project: Project, runner: asyncio.Runner) -> Round:
    call = partial(project.guard(read_async).start("a").acall, project.tool)
    return lambda: runner.run(atimed(call, lambda o: o.status == "ok", project.turns()))


def floor_of_acall(project: Project, runner: asyncio.Runner) -> Round:
    """Only the check, the two records, the tool in a task with a deadline, and its wrapped result.

    It counts nothing, detects no loop, keeps no taint and survives no failure.
    """
    run, deadlines = project.guard(read_async).start("a"), Deadlines()
    trail = FileTrail(str(project.docs.with_name("floor.jsonl")), None)

    async def call(args: dict) -> str:
        decision = run.check(project.tool, args)
        subject = Subject({"run": run.id, "tool": project.tool, "effect": "read"}, decision.args)
        trail.write(subject, "intent", {"verdict": "allow", "rule": decision.rule})
        attempt = await deadlines.acall(project.tool, Job(read_async, True, (), decision.args), 3)
        text, _ = wrap(encode(attempt.value), project.tool, 50_000)
        trail.write(subject, "result", {"verdict": "allow", "rule": decision.rule, "status": "ok"})
        return text

    return lambda: runner.run(atimed(call, lambda text: "hello" in text, project.turns()))


def our_call(project: Project) -> Round:
    run = project.guard(read_sync).start("a")
    return partial(timed, lambda a: run.call(project.tool, a).status == "ok", project.turns())


def edictum_run(project: Project, runner: asyncio.Runner) -> Round:
    when = {"not": {"args.path": {"starts_with": f"{project.docs}/"}}}
    then = {"action": "block", "message": "outside"}
    rules = [
        {"id": name, "type": "pre", "tool": name, "when": when, "then": then}
        for name in project.names
    ]
    head = {"apiVersion": "edictum/v1", "kind": "Ruleset", "metadata": {"name": "bench"}}
    peer = edictum.Edictum.from_yaml_string(
        yaml.dump({**head, "defaults": {"mode": "enforce"}, "rules": rules}, Dumper=_NoAliases)
    )
    peer.limits = edictum.OperationLimits(max_attempts=10**9, max_tool_calls=10**9)
    call = partial(peer.run, project.tool, tool_callable=read_async)
    try:
        runner.run(call(project.bad))
    except edictum.EdictumDenied:
        return lambda: runner.run(atimed(call, lambda result: result == "hello", project.turns()))
    raise AssertionError("edictum allowed a path outside the folder")


def early_and_late(project: Project, runner: asyncio.Runner) -> list[float]:
    """The 96 calls around a run's 100th, and those from another's 10,000th on."""
    guard = project.guard(read_async)

    def calls(run: object, count: int) -> float:
        call = partial(run.acall, project.tool)
        return runner.run(atimed(call, lambda o: o.status == "ok", project.turns(count)))

    def early() -> float:
        run = guard.start("a")
        calls(run, 56)
        return calls(run, 96)

    old = guard.start("a")
    calls(old, 10_000)
    return race(partial(calls, old, 96), early)


def start_up(project: Project) -> list[float]:
    """Both with their bytecode cached, and without the interpreter's own start."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def seconds(code: str) -> float:
        program = f"import time; t = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", program], env=env))

    ours = (
        "from bitjang import Guard\ndef read(path: str): pass\n"
        f"Guard({str(project.policy)!r}, dict.fromkeys({project.names}, read))"
    )
    rounds = partial(seconds, ours), partial(seconds, "import anthropic")
    race(*rounds, times=1)
    return race(*rounds, times=7)


def capping(folder: Path, make: Callable[[int], object]) -> tuple[float, float, float]:
    """The seconds for 50 MB and for 5 MB, and the memory that capping 50 MB takes, in results."""
    results = {size: make(size * 1_000_000) for size in (5, 50)}
    policy = {
        "version": 1,
        "audit": str(folder / "audit.jsonl"),
        "store": str(folder / "state.db"),
        "tools": {"big": {"effect": "read", "timeout": "60s", "args": {"size": "any"}}},
        "agents": {"a": {"tools": ["big"]}},
    }
    with Guard(policy, {"big": lambda size: results[size]}) as guard:

        def capped(args: dict) -> bool:
            outcome = guard.start("a").call("big", args)
            return outcome.status == "ok" and 40_000 < len(outcome.text.encode()) <= 50_000

        large, small = race(*(partial(timed, capped, [{"size": n}]) for n in (50, 5)), times=9)
        tracemalloc.start()
        assert capped({"size": 50})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return large, small, peak / 50e6


def report(work: str, ours: float, yardstick: str, theirs: float, goal: float | None) -> None:
    scale, unit = (1e6, "µs") if ours < 1e-3 else (1e3, "ms")
    ratio = ours / theirs
    verdict = "" if goal is None else f"  goal {goal}: {'met' if ratio <= goal else 'MISSED'}"
    print(
        f"{work:<34}{ours * scale:8.1f} {unit}  {yardstick:<22}{theirs * scale:8.1f} {unit}"
        f"  ratio {ratio:5.2f}{verdict}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, asyncio.Runner() as runner:
        folder = Path(temporary).resolve()
        few, many = Project(folder, 10), Project(folder, 1_000)

        check, check_many, cedar = race(our_check(few), our_check(many), cedar_check(few))
        report("check, 10 tools", check, "cedarpy", cedar, 0.5)
        report("check, 1,000 tools", check_many, "ours at 10", check, 1.2)
        ours, theirs = race(our_check(many), cedar_check(many), times=7)
        report("check, 1,000 tools", ours, "cedarpy", theirs, None)

        rounds = our_acall(few, runner), floor_of_acall(few, runner), our_call(few)
        acall, floor, call, peer = race(*rounds, edictum_run(few, runner))
        report("acall, 10 tools", acall, "edictum", peer, 0.8)
        report("  its floor", floor, "edictum", peer, None)
        report("call in a thread, 10 tools", call, "edictum", peer, 1.5)
        ours, theirs = race(our_acall(many, runner), edictum_run(many, runner), times=7)
        report("acall, 1,000 tools", ours, "edictum", theirs, None)

        late, early = early_and_late(few, runner)
        report("the 10,000th call", late, "the 100th", early, 1.2)
        ours, theirs = start_up(few)
        report("import and load 10 tools", ours, "import anthropic", theirs, 0.2)

        for shape, make in {
            "text": lambda size: "A line of a long log.\n" * (size // 22),
            "rows": lambda size: [{"id": n, "text": "x" * 76} for n in range(size // 100)],
        }.items():
            large, small, memory = capping(folder, make)
            report(f"capping 50 MB of {shape}", large, "5 MB", small, 12)
            print(f"  its peak memory is {memory:.2f} times the result  goal 3")


if __name__ == "__main__":
    main()
