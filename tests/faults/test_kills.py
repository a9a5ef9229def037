"""The application is killed at random moments, and each time its run is resumed."""

import collections
import json
import os
import random
import signal
import time
from pathlib import Path

from support.project import write
from support.trail import assert_verifies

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


def test_no_write_is_unrecorded_or_repeated_and_no_worker_is_left(project, scale):
    project.file("kill_tools.py", TOOLS)
    paid = project.file("out/paid")
    entry = write("order", args={"folder": {"value": str(paid.parent)}}, identity=["order"])
    tools = {
        "pay": entry | {"function": "kill_tools:pay"},
        "pay_in_worker": entry | {"function": "kill_tools:pay", "isolation": "process"},
        "pay_in_sandbox": entry
        | {"function": "kill_tools:pay", "isolation": "sandbox", "sandbox": {"write": ["out"]}},
    }
    project.guard(tools, agent={"limits": {"calls": "none"}})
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
