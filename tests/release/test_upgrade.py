"""Version 0.1.0 itself writes a store and a trail, and this version goes on from all of them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import old_application
from support.old_application import POLICY, Application, refund
from support.postgres import running_server
from support.released import RELEASE, unpack_release
from support.trail import assert_verifies

from bitjang._cli import main
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder that holds the released package."""
    folder = unpack_release(tmp_path_factory.mktemp("released"))
    return folder or pytest.skip(f"this checkout's history lacks {RELEASE}, the commit of 0.1.0")


def run_released(released, folder, *arguments):
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(released)},
        capture_output=True,
        text=True,
    )


def write_policy(folder, store):
    """On PostgreSQL, the trail is in the store's database."""
    trail = "audit.jsonl" if store == "state.db" else store
    (folder / "policy.json").write_text(json.dumps(POLICY | {"store": store, "audit": trail}))


def trail_of(folder):
    trail = json.loads((folder / "policy.json").read_text())["audit"]
    return trail if "://" in trail else str(folder / trail)


def bitjang(*words):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def written(request, released, tmp_path_factory):
    """The old application's folder, its store, and what it kept."""
    folder = tmp_path_factory.mktemp("written")
    store = "state.db" if request.param == "sqlite" else running_server().create_database()
    write_policy(folder, store)
    done = run_released(released, folder, old_application.__file__)
    assert done.returncode == 0, done.stderr
    kept = json.loads(done.stdout)
    assert Path(kept["code"]).is_relative_to(released)
    return folder, store, kept


@pytest.fixture
def kept(written):
    return written[2]


@pytest.fixture
def app(written, tmp_path):
    """This version, on a copy of what the old one left."""
    folder, store, _ = written
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    if store != "state.db":
        server, original = running_server(), store.rpartition("/")[2]
        copy = f"copy_{os.urandom(6).hex()}"
        server.execute(f"CREATE DATABASE {copy} TEMPLATE {original}")
        write_policy(tmp_path, server.url(copy))
    app = Application(tmp_path / "policy.json")
    with app.guard:
        yield app
    assert_verifies(trail_of(tmp_path))


@pytest.mark.parametrize("new_prompt", ["", "Go on."])
def test_taint_and_vouchers_stand(app, new_prompt):
    run = app.guard.start("main", prompt=new_prompt, id="vouching")
    named = {"to": "kim@corp.example", "ticket": "TK-20417", "body": "https://wiki.example/a?b=1"}

    def verdict(**changes):
        return run.check("mail", named | changes).verdict

    assert verdict() == verdict(to="lee@corp.example") == "allow"
    assert verdict(to="eve@corp.example") == verdict(ticket="TK-20418") == "ask"
    assert verdict(body="https://wiki.example/a?b=2") == run.check("erase", {}).verdict == "ask"


def test_the_trail_goes_on_and_both_versions_verify_it(app, released, tmp_path):
    def by_the_old_version(*words):
        done = run_released(released, tmp_path, "-m", "bitjang", "audit", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    trail = trail_of(tmp_path)
    (tmp_path / "checkpoint").write_text(by_the_old_version("checkpoint", trail))
    old = bitjang("audit", "export", trail).splitlines()
    app.guard.start("main", id="writes").call(*refund("new", "1.00"))
    whole = bitjang("audit", "export", trail).splitlines()
    assert len(whole) == len(old) + 2 and set(old) < set(whole)
    verify = "verify", trail, "--checkpoint", f"@{tmp_path / 'checkpoint'}"
    for report in (bitjang("audit", *verify), by_the_old_version(*verify)):
        assert f"{len(whole)} records intact" in report
    shown = bitjang("audit", "show", trail, "--run", "writes")
    assert shown.index('refund(order="paid"') < shown.index('refund(order="new"')


def test_a_halt_stands(app):
    assert "may not call 'shell'" in app.guard.start("main", id="halted").halt_reason


def test_a_write_is_replayed(app):
    replayed = app.guard.start("main", id="writes").call(*refund("paid", "40.00"), call_id="paid")
    assert (replayed.status, app.done) == ("ok", []) and "receipt for paid" in replayed.text


def test_a_write_of_unknown_effect_is_still_held(app):
    run = app.guard.start("main", id="writes")
    assert run.call("charge", {"amount": "40.00"}, call_id="unknown").ran == "maybe"
    assert (run.call("charge", {"amount": "40.00"}).status, app.done) == ("pending", [])


def test_requests_stand_and_each_pays_once(app, kept):
    run = app.guard.start("main", id="requests")
    assert run.call(*refund("pending")).approval_id == kept["pending"]
    assert run.call(*refund("rejected")).status == "denied"
    app.guard.approvals.approve(kept["pending"], by="lee")
    outcomes = [run.call(*refund(order)) for order in ["approved", "pending"] * 2]
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "pending", "pending"]
    assert app.done == ["approved", "pending"]


@pytest.mark.parametrize("with_history", [True, False])
@pytest.mark.parametrize("chat_first", [False, True])
def test_a_waiting_conversation_goes_on(app, kept, with_history, chat_first):
    def go_on(prompt, *turns):
        nonlocal history
        run = app.guard.start("main", prompt=prompt, id="waiting")
        result = run_agent(run, ScriptedModel(turns), history=history if with_history else None)
        history = result.history
        return result

    history = kept["waiting"]
    waiting = go_on("Any news?", "Not yet.") if chat_first else go_on("")
    assert waiting.approval_ids == (kept["large"],)
    app.guard.approvals.approve(kept["large"], by="lee")
    assert (go_on("", "Refunded.").text, app.done) == ("Refunded.", ["large"])
    assert history[: len(kept["waiting"])] == kept["waiting"]
    assert all(f"receipt for {order}" in json.dumps(history) for order in ("small", "large"))


def test_a_finished_conversation_gives_its_answer_again(app, kept):
    result = run_agent(app.guard.start("main", id="finished"), ScriptedModel([]))
    assert (result.text, result.history) == ("Fine.", kept["finished"])


def test_a_finished_conversation_goes_on_and_its_own_results_do_not_taint_it(app, kept):
    run = app.guard.start("main", prompt="Erase it.", id="finished")
    result = run_agent(run, ScriptedModel([("erase", {}), "Erased."]), history=kept["finished"])
    assert (result.text, app.done) == ("Erased.", ["erase"])
    assert result.history[: len(kept["finished"])] == kept["finished"]


def test_the_old_version_refuses_the_upgraded_store(app, released, tmp_path):
    app.guard.start("main", prompt="Go on.", id="vouching")
    script = f"from runpy import run_path; old = run_path({old_application.__file__!r})\n"
    code = script + "old['Application']('policy.json').guard.start('main', id='vouching')"
    refused = run_released(released, tmp_path, "-c", code)
    assert refused.returncode == 1 and "from a newer Bitjang" in refused.stderr, refused.stderr
