"""A process that is connected already when another version changes the store."""

import os
import subprocess
import sys

import pytest
from support.fleet import App
from support.released import RELEASE, unpack_release
from support.store import get, put

OLD_PROCESS = """
import sys, time, bitjang
tool = {"effect": "read", "timeout": "30s"}
tools = {"look": tool, "search": tool | {"rate": "100/hour"}}
policy = {"store": sys.argv[1], "tools": tools, "agents": {"main": {"tools": list(tools)}}}
run = bitjang.Guard(policy, dict.fromkeys(tools, lambda: "done")).start("main")
print(run.call("search", {}).status.value, flush=True)
input()
time.sleep(0.3)  # It has now to read the kill switches again.
for name in "look", "search":
    outcome = run.call(name, {})
    print(outcome.status.value, outcome.reason)
"""


def test_a_connected_process_of_the_first_release_makes_no_more_calls(connect, location, tmp_path):
    released = unpack_release(tmp_path) or pytest.skip(f"this checkout's history lacks {RELEASE}")
    with subprocess.Popen(
        [sys.executable, "-P", "-c", OLD_PROCESS, location],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(released)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as old:
        assert old.stdout.readline() == "ok\n"
        connect(location).kill_switches()
        first, second = old.communicate("\n")[0].splitlines()
    assert first.startswith("error ")
    assert second.startswith("error ") and "from a newer Bitjang" in second


def test_a_run_of_a_later_format_is_refused_and_left_alone(connect, tmp_path):
    app = App(tmp_path, str(tmp_path / "state.db"))
    store = connect(app.store)
    with app.guard() as guard:
        run = guard.start("clerk", id="a")
        later = get(store, "a", "tree") | {"format": 3}
        put(store, "a", "tree", later)
        outcome = run.call("note", {"text": "x"})
    assert outcome.status == "error" and "format 3). Upgrade Bitjang" in outcome.reason
    assert (app.notes(), get(store, "a", "tree")) == ([], later)
