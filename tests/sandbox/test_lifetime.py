"""`lifetime: run` for a Python tool under a guard: what lasts, and what ends it."""

import asyncio
import os
import sys
import threading
import time

import pytest
from support.processes import descendants, eventually, sleepers, table, unique_seconds
from support.project import Project, read, write

from bitjang._workers import Workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def watch(path: str):
    """Runs in the application, and tells whether the file grew meanwhile."""
    size = os.path.getsize(path)
    time.sleep(0.2)
    return os.path.getsize(path) > size


def make_guard(project):
    project.file("work/ticks")
    sandbox = {"write": ["$folder"], "hide": ["$folder/.env"], "lifetime": "run"}
    shell = write(
        "line", isolation="sandbox", sandbox=sandbox, function="support.worker_tools:shell"
    )
    entries = {
        "shell": shell,
        "brief": shell | {"timeout": "1s"},
        watch: read(args={"path": {"path": {"under": ["work"]}}}),
    }
    agents = {
        "main": {"tools": ["shell", "brief", "watch"]},
        "pausing": {"tools": ["shell"], "on_violation": "pause"},
    }
    return project.guard(entries, agents=agents)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("lifetime")) as project:
        yield project, make_guard(project)


@pytest.fixture
def start(shared):
    _, guard = shared
    runs = []

    def start(agent="main", bind=None, **options):
        runs.append(guard.start(agent, bind={"folder": "work", **(bind or {})}, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.__exit__(None, None, None)


def start_job(run, tool="shell"):
    seconds = unique_seconds()
    line = f"touch /tmp/mine; sleep {seconds} > /dev/null 2>&1 &"
    assert run.call(tool, {"line": line}).unwrap()["code"] == 0
    eventually(lambda: sleepers(seconds))
    return seconds


def has_tmp(run, tool="shell"):
    line = f"test -e /tmp/mine # {unique_seconds()}"
    return asyncio.run(run.acall(tool, {"line": line})).unwrap()["code"] == 0


def test_each_run_and_each_tool_has_its_own_and_a_timeout_ends_only_its_call(start):
    run, cut_short = start(), unique_seconds()
    job = start_job(run, "brief")
    assert (has_tmp(run, "brief"), has_tmp(run), has_tmp(start(), "brief")) == (True, False, False)
    line = f"(setsid sleep {cut_short} &); sleep {cut_short}"
    assert run.call("brief", {"line": line}).status == "timeout"
    assert sleepers(job) and not sleepers(cut_short)


def test_first_calls_that_come_together_share_one_sandbox(start):
    run = start()

    async def together():
        lines = (f"echo {n} >> /tmp/all; readlink /proc/self/ns/pid" for n in range(5))
        return await asyncio.gather(*(run.acall("shell", {"line": line}) for line in lines))

    assert len({outcome.unwrap()["output"] for outcome in asyncio.run(together())}) == 1
    assert run.call("shell", {"line": "wc -l < /tmp/all"}).unwrap()["output"] == "5\n"


@pytest.mark.parametrize("how", ["closed", "halted", "paused", "rebound"])
def test_the_jobs_are_dead_once_the_run_is(start, how):
    agent, id = "pausing" if how == "paused" else "main", os.urandom(4).hex()
    run, bystander = start(agent, id=id), start()
    job, other = start_job(run), start_job(bystander)
    if how == "closed":
        run.__exit__(None, None, None)
    elif how == "rebound":
        start(id=id, bind={"user": "another"}, rebind=True)
    else:
        assert run.call("unlisted", {}).status == "denied"
    assert not sleepers(job) and sleepers(other)
    if how == "paused":
        run.add_prompt("go on")
        assert not has_tmp(run)


def test_jobs_stand_still_while_a_tool_with_a_path_rule_runs_outside(shared, start):
    run, ticks = start(), shared[0].folder / "work/ticks"
    run.call("shell", {"line": f"while true; do echo >> {ticks}; sleep 0.01; done >&- 2>&- &"})
    assert run.call("watch", {"path": str(ticks)}).unwrap() is False
    assert asyncio.run(run.acall("watch", {"path": str(ticks)})).unwrap() is False
    size = ticks.stat().st_size
    eventually(lambda: ticks.stat().st_size > size)


def test_a_link_that_was_swapped_just_before_the_freeze_is_noticed(shared, start, monkeypatch):
    project, _ = shared
    checked, secret = project.file("work/checked"), project.file("secret")
    freeze = Workers.freeze

    def swap_and_freeze(*args):
        checked.unlink()
        checked.symlink_to(secret)
        return freeze(*args)

    monkeypatch.setattr(Workers, "freeze", swap_and_freeze)
    outcome = start().call("watch", {"path": str(checked)})
    assert (outcome.status, outcome.ran) == ("error", "no") and "path changed" in outcome.reason


def test_a_result_says_that_a_host_was_blocked(start):
    outcome = start().call("shell", {"line": "curl -so /dev/null http://unlisted.invalid"})
    assert outcome.status == "ok" and "The sandbox blocked a connection" in outcome.text
    assert "list unlisted.invalid under `sandbox.hosts`" in outcome.reason


def test_closing_the_guard_leaves_nothing_behind(project):
    def use():
        with make_guard(project) as guard:
            run = guard.start("main", bind={"folder": "work"})
            start_job(run)
            assert run.call("watch", {"path": "ticks"}).status == "ok"
            assert (project.folder / "work/.env").exists()
            started = set(descendants()) - before
        assert not started & set(table()) and not (project.folder / "work/.env").exists()
        threads = [each for each in threading.enumerate() if each.name == "bitjang-proxy"]
        return len(os.listdir("/dev/fd")), len(threads)

    before = set(descendants())
    first, second = use(), use()
    assert second[0] <= first[0] and second[1] <= first[1]
