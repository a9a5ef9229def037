"""An application that is killed again and again. Each life first finishes what the last one left.

    python killed_application.py WORK

It starts a life for each line of the pipe `lives`. The folder `journal` says what the tools really
did, and what the application had been told.
"""

import itertools
import os
import sys
import traceback
from pathlib import Path

from bitjang import Guard, ToolError
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel


def note(what, number):
    with open(f"journal/{what}", "a") as file:
        file.write(f"{number}\n")


def noted(what):
    """The number in each note of this kind."""
    path = Path("journal", what)
    return list(map(int, path.read_text().split())) if path.exists() else []


def look_up(order: int):
    return {"id": order, "total": "0.3"}


def pay(order: int, amount: float, key: str):
    if key.startswith("declined"):
        raise ToolError("the bank declined it")
    note("paid", order)


def remind(order: int, key: str):
    note("reminded", order)


def ship(order: int, key: str):
    note("shipped", order)


def mail(to: str):
    note("mailed", int(to.partition("@")[0]))


def call(run, tool, order, prefix="", **args):
    """Each call has a key of its own, so an earlier one of unknown effect does not hold it."""
    return run.call(tool, {"order": order, "key": prefix + os.urandom(6).hex(), **args}).status


def totals(guard, order):
    """Pays and reminds until each total is spent. The payments are in a new run each time."""
    with guard.start("main", id=os.urandom(6).hex()) as run:
        assert run.call("look_up", {"order": order}).status == "ok"
        assert call(run, "pay", order, "declined", amount=0.1) in ("error", "limited")
        assert "limited" in (call(run, "pay", order, amount=0.1) for _ in range(4))
    with guard.start("main", id=f"order-{order}") as run:
        assert "limited" in (call(run, "remind", order) for _ in range(4))


def records(guard, order):
    """Looks an order up at most once, which permits one shipment."""
    # A run keeps only so many records, which a fast machine could reach.
    with guard.start("main", id=f"run-{order // 500}") as run:
        if order not in noted("looking"):
            note("looking", order)
            assert run.call("look_up", {"order": order}).status == "ok"
            note("looked", order)
        # So that many lives end between the two calls.
        for other in range(3):
            run.call("look_up", {"order": -3 * order - other - 1})
        is_owed = order in noted("looked") and order not in noted("shipping")
        note("shipping", order)
        assert call(run, "ship", order) in (("ok",) if is_owed else ("ok", "denied"))
        for shipped in {max(order - 1, 0), order}:
            assert call(run, "ship", shipped) == "denied"


def approvals(guard, number):
    """Has an address approved always, mails it once, and revokes every second one."""
    address, requests = f"{number}@shop.example", guard.approvals

    def remembered():
        return [each.id for each in requests.remembered() if each.value == address]

    with guard.start("main", id=f"mail-{number}") as run:
        run.add_untrusted(f"Write to {address}.")
        if number not in noted("asked"):
            Path(f"request-{number}").write_text(run.call("mail", {"to": address}).approval_id)
            note("asked", number)
        id = Path(f"request-{number}").read_text()
        if requests.get(id).state == "pending":
            assert not remembered() and number not in noted("approved")
            requests.approve(id, by="lee", remember=True)
        note("approved", number)
        assert len(remembered()) == 1 or number in noted("revoking")
        outcome = run.call_approved(id)
        assert outcome.status == "ok" or outcome.ran == "maybe", outcome
    if number % 2:
        note("revoking", number)
        for entry in remembered():
            requests.revoke(entry, by="lee")


def conversation(guard, order):
    """One exchange of a long chat, in which the model sends one reminder."""

    def turn(last):
        """Like a real model, it gives a call a new id whenever it is asked."""
        if last == f"Remind {order}.":
            return "remind", {"order": order, "key": os.urandom(6).hex()}, os.urandom(6).hex()
        return f"Reminded {order}."

    with guard.start("main", id="chat") as run:
        if order not in noted("prompted"):
            run.add_prompt(f"Remind {order}.")
            note("prompted", order)
        result = run_agent(run, ScriptedModel([turn, turn]), keep=True)
        assert (result.stop, result.text) == ("done", f"Reminded {order}."), result.reason


TOOLS = [look_up, pay, remind, ship, mail]


def live(work, is_last):
    with Guard("policy.yaml", TOOLS) as guard:
        first = max(noted("begun"), default=0)
        for number in itertools.count(first):
            note("begun", number)
            work(guard, number)
            if is_last:
                return
            if number == first:
                print(os.getpid(), flush=True)


if __name__ == "__main__":
    # It forks, so that each life costs no imports.
    with Guard("policy.yaml", TOOLS) as first_guard:
        first_guard.start("main", id="first").call("look_up", {"order": 0})
    for line in open("lives"):  # noqa: SIM115
        if (pid := os.fork()) == 0:
            try:
                live(globals()[sys.argv[1]], line == "last\n")
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print("ended with", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
