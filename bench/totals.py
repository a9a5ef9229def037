"""What a call under a total costs with 100,000 entries in its window, beside 100.

The two sizes take turns in short rounds, and each figure is the median of its rounds. A small
window is made afresh for each round, so that the round's own calls do not make it large.
"""

from __future__ import annotations

import itertools
import statistics
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from time import perf_counter

from bitjang import Guard, Run
from bitjang._runtime.guard import services_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres import Server, find_binaries

FEW, MANY, ROUNDS, CALLS, GOAL = 100, 100_000, 15, 20, 1.5
TOTAL = {"sum": "amount", "max": "$most", "per": ["$customer"], "within": "1d"}
numbers = itertools.count()


def pay(amount: float, n: int) -> str:
    return "paid"


def with_entries(guard: Guard, entries: int) -> Run:
    """A customer's run. Its ledger is filled through the store, which is quicker than by calls."""
    bind = {"customer": next(numbers), "most": 10**6}
    run, store = guard.start("a", bind=bind), services_of(guard).control.store
    assert run.call("pay", {"amount": 1, "n": 0}).status == "ok"
    [(ledger,)] = store._database.query(
        "SELECT ledger FROM bitjang_slots ORDER BY taken DESC LIMIT 1"
    )
    for start in range(1, entries, 2_000):
        with store.transaction(None) as shared:
            for _ in range(min(2_000, entries - start)):
                shared.add_to_total(ledger, Decimal(1), 86_400, "filler")
    verdicts = [run.check("pay", {"amount": 10**6 - entries + more, "n": 0}) for more in (0, 1)]
    assert [each.verdict for each in verdicts] == ["allow", "deny"]
    return run


def seconds(run: Run) -> float:
    start = perf_counter()
    for _ in range(CALLS):
        assert run.call("pay", {"amount": 0.01, "n": next(numbers)}).status == "ok"
    return (perf_counter() - start) / CALLS


def guard_on(store: str, folder: Path) -> Guard:
    entry = {"effect": "write", "timeout": "9s", "args": {"amount": "any", "n": "any"}}
    policy = {
        "store": store,
        "audit": str(folder / f"audit{next(numbers)}.jsonl"),
        "tools": {"pay": entry | {"totals": [TOTAL]}},
        "agents": {"a": {"tools": ["pay"], "limits": {"calls": "none"}}},
    }
    return Guard(policy, [pay])


def report(name: str, stores: list[str], folder: Path) -> None:
    with guard_on(stores[0], folder) as large, guard_on(stores[1], folder) as small:
        full = with_entries(large, MANY)
        rounds = [(seconds(full), seconds(with_entries(small, FEW))) for _ in range(ROUNDS)]
    many, few = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
    verdict = "met" if many / few <= GOAL else "MISSED"
    print(
        f"{name:<12}{MANY:,} entries {many:6.2f} ms  {FEW} entries {few:6.2f} ms"
        f"  ratio {many / few:4.2f}  goal {GOAL}: {verdict}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        report("SQLite", [str(folder / f"{name}.db") for name in "ab"], folder)
        if not (binaries := find_binaries()):
            print("PostgreSQL is left out, since its initdb was not found")
            return
        server = Server(binaries, fsync=True)
        try:
            server.start()
            report("PostgreSQL", [server.create_database() for _ in "ab"], folder)
        finally:
            server.remove()


if __name__ == "__main__":
    main()
