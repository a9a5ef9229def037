"""A policy that is swapped under an open run holds from the run's next call."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from support.entries import every_entry
from support.project import read, write

from bitjang._runtime.guard import services_of
from bitjang._runtime.snapshot import Snapshot

CONTINUE = {"on_violation": "continue"}


def look():
    return "seen"


def send(to):
    return "sent"


def swap(project, guard, tools, **options):
    """Rewrites the policy, and has `guard` go by it."""
    project.guard(tools, **options)
    snapshot = Snapshot(project.policy, {tool.__name__: tool for tool in tools}, None, False)
    services_of(guard).snapshot = project.enter_context(closing(snapshot))


@every_entry
def test_rights_are_lost_and_gained_and_taint_stays(project, entry, run_id):
    guard = project.guard({look: read()}, agent=CONTINUE)
    run = guard.start("main", id=run_id)
    assert entry(run, "look", {}).status == "ok"
    assert entry(run, "send", {"to": "a"}).status == "denied"
    swap(project, guard, {send: write("to")}, agent=CONTINUE)
    assert entry(run, "look", {}).status == "denied"
    assert entry(run, "send", {"to": "a"}).status == "ok"
    assert project.records()[-1]["tainted"] is True


@every_entry
def test_a_call_in_flight_ends_under_the_policy_that_admitted_it(project, entry, run_id):
    def send(to):
        started.set()
        assert swapped.wait(20)
        return "sent"

    started, swapped = threading.Event(), threading.Event()
    guard = project.guard({send: write("to")}, agent=CONTINUE)
    run = guard.start("main", id=run_id)
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(entry, run, "send", {"to": "a"})
        assert started.wait(20)
        swap(project, guard, {look: read()}, agent=CONTINUE)
        assert entry(run, "send", {"to": "b"}).status == "denied"
        swapped.set()
        assert (in_flight.result().status, in_flight.result().value) == ("ok", "sent")
    intent, refusal, result = project.records(None)
    assert intent["call"] == result["call"]
    assert intent["policy"] == result["policy"] != refusal["policy"]


def test_a_child_loses_what_its_parent_loses_and_stays_as_narrow_as_it_was_made(project, run_id):
    def team(*leads_tools):
        return {
            "main": {"tools": list(leads_tools), "delegates": ["helper"], **CONTINUE},
            "helper": {"tools": list(leads_tools), **CONTINUE},
        }

    tools = {look: read(), send: write("to")}
    guard = project.guard(tools, agents=team("look", "send"))
    child = guard.start("main", id=run_id).delegate("helper", tools=["look"])
    assert child.call("look", {}).status == "ok"
    swap(project, guard, tools, agents=team("send"))
    assert child.call("look", {}).status == child.call("send", {"to": "a"}).status == "denied"


def test_a_run_whose_agent_is_gone_may_call_nothing(project, run_id):
    guard = project.guard({look: read()})
    run = guard.start("main", id=run_id)
    swap(project, guard, {look: read()}, agents={"other": {"tools": ["look"]}})
    assert run.call("look", {}).status == "denied"
