"""The application is killed at random moments, and each time its run is resumed."""

import collections
import json
import os
import random
import runpy
import signal
import time
from pathlib import Path

import pytest
from support.postgres import running_server
from support.project import read, write
from support.trail import assert_verifies

from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

KILLED = Path(__file__).with_name("killed_application.py")

TOOLS = """
    import os, time

    def pay(order: int, folder: str):
        descriptor = os.open(f"{folder}/paid", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, b"%d\\n" % order)
        os.close(descriptor)
        time.sleep(0.001)
"""

# It forks, so that each life costs no imports. The tools' own workers still start by exec.
APPLICATION = """
    import itertools, os, sys
    from bitjang import Guard

    def live(life, first):
        run = Guard("policy.yaml").start("main", id="run")
        names = ["pay", "pay_in_worker", "pay_in_sandbox"]
        tool = lambda order: names[order // 1000 % 3]
        # What an application does that lost its last steps: it sends the same calls again.
        for order in first:
            if run.call(tool(order), {"order": order}, call_id=f"call-{order}").ran == "maybe":
                # And what a model does that got no answer: it asks again, under a new id.
                asked = run.call(tool(order), {"order": order}, call_id="new")
                assert asked.status in ("pending", "limited"), asked
        for order in itertools.count(life * 1000):
            assert run.call(tool(order), {"order": order}, call_id=f"call-{order}").status == "ok"
            if order == life * 1000:
                print(os.getpid())

    for line in open("lives"):
        life, *first = map(int, line.split())
        if (pid := os.fork()) == 0:
            try:
                live(life, first)
            except BaseException as error:
                print(repr(error))
                os._exit(1)
        os.waitpid(pid, 0)
        print("dead")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return "state.db" if request.param == "sqlite" else running_server().create_database()


def parents():
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            found.append((int(process.name), parent))
        except OSError:
            continue
    return found


def descendants(pid):
    table, family = parents(), [pid]
    for member in family:
        family += [child for child, parent in table if parent == member]
    return family[1:]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_no_write_is_unrecorded_or_repeated_and_no_worker_is_left(project, store, scale):
    project.file("kill_tools.py", TOOLS)
    paid = project.file("out/paid")
    entry = write("order", args={"folder": {"value": str(paid.parent)}}, identity=["order"])
    tools = {
        "pay": entry | {"function": "kill_tools:pay"},
        "pay_in_worker": entry | {"function": "kill_tools:pay", "isolation": "process"},
        "pay_in_sandbox": entry
        | {"function": "kill_tools:pay", "isolation": "sandbox", "sandbox": {"write": ["out"]}},
    }
    project.guard(tools, agent={"limits": {"calls": "none"}}, top={"store": store})
    os.mkfifo(project.folder / "lives")
    application = project.spawn(APPLICATION)
    moments, workers, again = random.Random(7), [], []
    with open(project.folder / "lives", "w", buffering=1) as lives:
        for life in range(20 * scale):
            print(life, *again, file=lives)
            pid = int(application.stdout.readline())
            time.sleep(moments.uniform(0, 0.05))
            workers += descendants(pid)
            os.kill(pid, signal.SIGKILL)
            assert application.stdout.readline() == "dead\n"
            last = int(paid.read_text().split()[-1])
            again = list(range(max(life * 1000, last - 2), last + 2))

    deadline = time.monotonic() + 30
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert workers and not any(map(is_alive, workers))
    assert_verifies(project.audit)
    effects = collections.Counter(map(int, paid.read_text().split()))
    assert max(effects.values()) == 1
    whole = [line for line in project.audit.read_text().splitlines() if line.endswith("}")]
    records = list(map(json.loads, whole))
    assert set(effects) <= {each["args"]["order"] for each in records if each["event"] == "intent"}
    assert any(each.get("replayed") for each in records)


class Killed:
    """Has killed_application.py do one kind of work. Its last life finishes what is left."""

    def __init__(self, project, store, kills):
        self.project, self.kills, code = project, kills, runpy.run_path(str(KILLED))
        looked_up = {"call": "look_up", "args": {"order": "$args.order"}}
        paid = {"sum": "amount", "max": "$order.total", "per": ["$order.id"], "within": "forever"}
        keyed = write("order", "key", identity=["key"])
        tools = {
            code["look_up"]: read("order"),
            code["pay"]: write("amount", **keyed, requires={"order": looked_up}, totals=[paid]),
            code["remind"]: keyed | {"totals": [{"max": 3, "per": ["$args.order"]}]},
            code["ship"]: keyed | {"requires": {"order": looked_up | {"once": True}}},
            code["mail"]: write(args={"to": {"vouched": "email"}}),
        }
        top = {"store": store, "remember": {"per": [], "within": "1d"}}
        self.guard = project.guard(tools, agent={"limits": {"calls": "none"}}, top=top)

    def while_doing(self, work):
        """Gives the number of each piece of work, and how many lives ended in it."""
        folder, moments, ended_in = self.project.folder, random.Random(7), collections.Counter()
        (folder / "journal").mkdir()
        os.mkfifo(folder / "lives")
        script = f"import runpy; runpy.run_path({str(KILLED)!r}, run_name='__main__')"
        output = self.project.spawn(script, work).stdout
        with open(folder / "lives", "w", buffering=1) as lives:
            for _ in range(self.kills):
                print("next", file=lives)
                pid = int(output.readline())
                time.sleep(moments.uniform(0, 0.1))
                os.kill(pid, signal.SIGKILL)
                assert output.readline() == f"ended with {-signal.SIGKILL}\n"
                ended_in[max(self.noted("begun"))] += 1
            print("last", file=lives)
            assert output.readline() == "ended with 0\n"
        assert_verifies(self.project.audit)
        return {number: ended_in[number] for number in sorted(self.noted("begun"))}

    def noted(self, what):
        notes = (self.project.folder / "journal" / what).read_text()
        return collections.Counter(map(int, notes.split()))


@pytest.fixture
def killed(project, store, scale):
    return Killed(project, store, 15 * scale)


def test_no_total_is_passed_and_a_kill_costs_it_at_most_one_amount(killed):
    kills = killed.while_doing("totals")
    for done in (killed.noted("paid"), killed.noted("reminded")):
        assert [order for order in kills if not 3 - kills[order] <= done[order] <= 3] == []


def test_a_record_is_never_lost_and_permits_one_call(killed):
    kills, shipped = killed.while_doing("records"), killed.noted("shipped")
    assert [order for order in kills if not 1 - kills[order] <= shipped[order] <= 1] == []


def test_an_approval_is_remembered_with_its_decision_and_used_once(killed):
    kills, mailed = killed.while_doing("approvals"), killed.noted("mailed")
    assert [number for number in kills if not 1 - kills[number] <= mailed[number] <= 1] == []
    assert killed.guard.approvals.list() == []
    with killed.guard.start("main") as run:
        run.add_untrusted("A note.")
        verdicts = [run.check("mail", {"to": f"{n}@shop.example"}).verdict for n in kills]
    assert verdicts == ["ask" if number % 2 else "allow" for number in kills]


def test_a_kept_conversation_loses_no_turn_and_repeats_no_write(killed):
    kills, reminded = killed.while_doing("conversation"), killed.noted("reminded")
    assert [order for order in kills if not 1 - kills[order] <= reminded[order] <= 1] == []
    with killed.guard.start("main", prompt="Thanks.", id="chat") as run:
        *history, _, _ = run_agent(run, ScriptedModel(["Welcome."]), keep=True).history
    assert len(history) == 4 * len(kills)
    for order in kills:
        prompt, call, result, answer = (each["content"] for each in history[4 * order :][:4])
        assert (prompt, answer[0]["text"]) == (f"Remind {order}.", f"Reminded {order}.")
        assert (call[0]["input"]["order"], call[0]["id"]) == (order, result[0]["tool_use_id"])
        # The model is never told of a success that did not happen.
        assert reminded[order] or result[0]["is_error"]
