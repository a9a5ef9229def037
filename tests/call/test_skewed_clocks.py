"""Hosts that share a named run through PostgreSQL need not agree on the time."""

import pytest
from support.postgres import postgres_url  # noqa: F401
from support.project import read, write

ON_ANOTHER_HOST = """
import sys, time
true_time, skew = time.time, float(sys.argv[1])
time.time = lambda: true_time() + skew
from bitjang import Guard
guard = Guard("policy.yaml", {"echo": lambda n: n})
run = guard.start("main", id="r")
print(*(run.call("echo", {"n": n}).status for n in sys.argv[2:]))
"""


def echo(n):
    return n


@pytest.mark.parametrize("skew", [3600, -3600])
def test_skew_is_not_counted_as_a_runs_time(project, postgres_url, skew):  # noqa: F811
    limits = {"limits": {"duration": "10m"}}
    run = project.start({echo: read("n")}, id="r", agent=limits, top={"store": postgres_url})
    assert run.call("echo", {"n": "a"}).status == "ok"
    assert project.python(ON_ANOTHER_HOST, skew, "b") == "ok"
    assert (run.call("echo", {"n": "c"}).status, run.halt_reason) == ("ok", None)


def test_skew_does_not_end_a_poll(project, postgres_url):  # noqa: F811
    run = project.start({echo: read("n", poll="10m")}, id="r", top={"store": postgres_url})
    assert {run.call("echo", {"n": "a"}).status for _ in range(4)} == {"ok"}
    assert project.python(ON_ANOTHER_HOST, 3600, *"aaaa") == "ok ok ok ok"


def test_skew_does_not_expire_an_approval(project, postgres_url):  # noqa: F811
    guard = project.guard({echo: write("n", approval="always")}, top={"store": postgres_url})
    pending = guard.start("main", id="r").call("echo", {"n": "a"})
    guard.approvals.approve(pending.approval_id, by="kim")
    assert project.python(ON_ANOTHER_HOST, 7200, *"aa") == "ok pending"
