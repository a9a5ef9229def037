"""With `pause`, a tree that would halt only refuses calls until the user's next prompt."""

import asyncio

from support.entries import every_entry
from support.project import read, statuses

from bitjang._runtime.guard import services_of

PAUSE = {"on_violation": "pause", "on_limit": "pause"}


def look():
    return "the same"


@every_entry
def test_a_violation_pauses_the_tree_until_the_users_prompt(project, entry, run_id):
    own = {"tools": ["look"], **PAUSE}
    guard = project.guard({look: read()}, agents={"main": own | {"delegates": ["kid"]}, "kid": own})
    run = guard.start("main", id=run_id)
    child = run.delegate("kid")
    refused = entry(child, "shell", {})
    assert refused.status == "denied" and "next message" in refused.text
    assert (run.paused, asyncio.run(run.apaused()), run.halted, run.halt_reason) == (
        True,
        True,
        False,
        None,
    )
    child.add_prompt("A task is no user's prompt.")
    run.delegate("kid", task="Nor is this.")
    assert statuses(entry(each, "look", {}) for each in (run, child)) == ["halted", "halted"]
    asyncio.run(run.aadd_prompt("Go on."))
    assert (run.paused, entry(child, "look", {}).status) == (False, "ok")
    assert (len(project.records("pause")), project.records("halt")) == (1, [])


def test_loops_and_iterations_pause_but_a_whole_runs_limit_halts(project, run_id):
    run = project.start(
        {look: read()}, agent=PAUSE | {"limits": {"iterations": 1, "calls": 7}}, id=run_id
    )
    for _ in range(2):
        seen = statuses(run.call("look", {}) for _ in range(6))
        assert (seen, run.paused) == (["ok"] * 3 + ["limited"] * 2 + ["halted"], True)
        run.add_prompt("Try again.")
    for _ in range(2):
        run.record_turn("m", 1, 1)
    assert run.paused
    run.add_prompt("Once more.")
    assert statuses(run.call("look", {}) for _ in range(2)) == ["ok", "limited"]
    run.add_prompt("Please.")
    assert (run.halted, run.paused) == (True, False)


def test_the_kill_switch_halts_a_paused_run(project):
    guard = project.guard({look: read()}, agent=PAUSE)
    guard.start("main", id="r").call("shell", {})
    services_of(guard).control.stop("main", by="kim")
    run = guard.start("main", id="r", prompt="Go on.")
    assert (run.halted, run.paused) == (True, False)
