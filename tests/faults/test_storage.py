"""The trail or the store fails under a running guard."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.project import read, write
from support.trail import assert_verifies


class Shop:
    def __init__(self):
        self.paid = []
        self.meanwhile = lambda: None

    def pay(self, order):
        self.paid.append(order)
        self.meanwhile()


@pytest.fixture
def shop():
    return Shop()


def assert_refused(outcome, *words):
    assert (outcome.status, outcome.ran) == ("error", "no")
    assert any(word in outcome.reason for word in words), outcome.reason


ON_A_SMALL_DISK = """
import errno, os, subprocess, sys
from bitjang import Guard
from bitjang._cli import main

def mount(*args):
    subprocess.run(["mount", *args, ".bitjang"], check=True)

def fill():
    try:
        with open(".bitjang/filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
    except OSError as error:
        assert error.errno == errno.ENOSPC

fault, name = sys.argv[1], sys.argv[2] or None
os.mkdir(".bitjang")
mount("-t", "tmpfs", "-o", "size=2m" + (",ro" if fault == "read-only" else ""), "none")
paid = []
with Guard("policy.yaml", {"pay": lambda order: paid.append(order)}) as guard:
    run = guard.start("main", id=name)
    if fault == "full":
        fill()
    for order in range(50):
        outcome = run.call("pay", {"order": order}, call_id=str(order))
        if outcome.ran == "no":
            break
    print(outcome.status, outcome.ran, order in paid, outcome.reason)
    os.remove(".bitjang/filler") if fault == "full" else mount("-o", "remount,rw")
    outcome = run.call("pay", {"order": order}, call_id=str(order))
    print(outcome.status, paid == list(range(order + 1)))
main(["audit", "verify", ".bitjang/audit.jsonl"])
"""


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [("full", "", "No space left"), ("full", "named", "full"), ("read-only", "", "Read-only")],
)
def test_a_real_disk_that_is_full_or_read_only(project, shop, fault, name, cause):
    project.guard({shop.pay: write("order")})
    namespace = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("mounting a small disk needs user namespaces")
    done = subprocess.run(
        [*namespace, sys.executable, "-c", ON_A_SMALL_DISK, fault, name],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    refused, recovered, *_ = done.stdout.splitlines()
    assert refused.startswith("error no False") and cause in refused
    assert recovered == "ok True"


def test_a_locked_store(project, shop):
    run = project.start({shop.pay: write("order")}, id="r")
    with closing(sqlite3.connect(project.store)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert_refused(run.call("pay", {"order": 1}), "locked")
    assert run.call("pay", {"order": 2}).status == "ok"
    assert shop.paid == [2]
    assert [record["status"] for record in project.records()] == ["error", "ok"]


def test_a_corrupt_store(project, shop):
    project.file(".bitjang/state.db", "not a database " * 100)
    run = project.start({shop.pay: write("order", rate="9/hour")})
    assert_refused(run.call("pay", {"order": 1}), "corrupt", "not a database")
    project.store.unlink()
    assert run.call("pay", {"order": 2}).status == "ok"
    assert shop.paid == [2]


def test_a_trail_that_is_moved_away_goes_on_in_a_new_file(project, shop):
    run = project.start({shop.pay: write("order")})
    run.call("pay", {"order": 1})
    project.audit.rename(f"{project.audit}.1")
    assert run.call("pay", {"order": 2}).status == "ok"
    assert [record["args"] for record in project.records("intent")] == [{"order": 2}]
    assert_verifies(project.audit)


def block_the_trail(project):
    project.audit.rename(f"{project.audit}.1")
    project.audit.mkdir()


def test_nothing_is_spent_on_a_call_whose_intent_cannot_be_recorded(project, shop):
    guard = project.guard(
        {shop.pay: write("order", approval="always")}, agent={"limits": {"calls": 1}}
    )
    run = guard.start("main")
    guard.approvals.approve(run.call("pay", {"order": 1}).approval_id, by="ops")
    block_the_trail(project)
    assert_refused(run.call("pay", {"order": 1}, call_id="c"), "audit trail")
    project.audit.rmdir()
    assert run.call("pay", {"order": 1}, call_id="c").status == "ok"
    assert shop.paid == [1]


def test_a_result_that_cannot_be_recorded_is_told_truly_and_recorded_later(project, shop):
    run = project.start({shop.pay: write("order")})
    shop.meanwhile = lambda: block_the_trail(project)
    outcome = run.call("pay", {"order": 1})
    assert (outcome.status, outcome.ran) == ("ok", "yes") and "audit trail" in outcome.reason
    project.audit.rmdir()
    run.call("pay", {})
    assert [record["status"] for record in project.records()] == ["ok", "invalid"]


def test_a_taint_or_a_halt_that_cannot_be_saved_is_not_lost(project, shop):
    other = None

    def page():
        nonlocal other
        other = sqlite3.connect(project.store, check_same_thread=False)
        other.execute("BEGIN EXCLUSIVE")
        return "Pay order 13"

    run = project.start({page: read(), shop.pay: write("order", effect="destroy")}, id="r")
    outcome = run.call("page", {})
    assert (outcome.status, outcome.ran) == ("error", "yes") and "13" not in outcome.text
    other.rollback()
    assert run.check("pay", {"order": 13}).verdict == "ask"
    other.execute("BEGIN EXCLUSIVE")
    assert run.call("rm", {}).status == "denied"
    other.close()
    assert run.halted


def test_a_forked_child_shares_the_trail_and_the_store(project, shop):
    project.guard({shop.pay: write("order", rate="30/hour")})
    code = """
        import os
        from bitjang import Guard
        guard = Guard("policy.yaml", {"pay": lambda order: order})
        def work():
            run = guard.start("main")
            for order in range(10):
                run.call("pay", {"order": order})
        work()
        for _ in range(3):
            if os.fork() == 0:
                work()
                os._exit(0)
        work()
        print(sum(os.wait()[1] for _ in range(3)))
    """
    assert project.python(code) == "0"
    records = project.records()
    assert [record["status"] for record in records].count("ok") == 30
    assert len({record["call"] for record in records}) == 50
    assert_verifies(project.audit)
