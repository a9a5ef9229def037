"""Another process tells a write that still runs from one whose process has stopped."""

import signal
import time

import pytest
from support.project import write

from bitjang._core.call import _LEASE_WAIT

LONG_WRITE = """
import signal, bitjang

def pay(order):
    print("paying")
    signal.sigwait([signal.SIGUSR1])

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with bitjang.Guard("policy.yaml", [pay]) as guard:
    print(guard.start("main", id="r").call("pay", {"order": 1}).status)
"""


def pay(order):
    return "paid"


@pytest.fixture
def run(project):
    # With no `identity`, any call of the tool may repeat a write whose effect is unknown.
    return project.start({pay: write("order", timeout="2m")}, id="r")


@pytest.fixture
def writer(project, run):
    """A process that is in the middle of a write of the same run."""
    process = project.spawn(LONG_WRITE)
    assert process.stdout.readline() == "paying\n"
    return process


def test_a_long_write_keeps_its_lease(project, run, writer):
    assert run.call("pay", {"order": 2}).status == "ok"
    time.sleep(_LEASE_WAIT)  # One renewal is not enough.
    assert run.call("pay", {"order": 3}).status == "ok"
    writer.send_signal(signal.SIGUSR1)
    assert writer.stdout.readline() == "ok\n"
    assert [record["args"]["order"] for record in project.records()] == [2, 3, 1]


def test_a_write_whose_process_has_died_holds_the_next(run, writer):
    writer.kill()
    writer.wait()
    assert run.call("pay", {"order": 2}).status == "pending"
