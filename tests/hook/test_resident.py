"""The resident process: however it fails, no call runs unchecked, and the next one is served."""

import marshal
import os
import shutil
import signal
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from hook.workplace import Workplace, read, write
from support.processes import eventually

import bitjang
from bitjang._hook import resident
from bitjang._hook.thin_client import OUTPUT

POLICY = """
    tools:
      read: {effect: read, timeout: 30s, args: {path: {path: {under: [./src]}}}}
      write: {effect: write, timeout: 30s, args: {path: {path: {under: [.]}}}}
    agents:
      coder: {tools: [read, write], on_violation: continue}
"""
FINE, FORBIDDEN = read("claude", "src/a"), read("claude", "secret")


@pytest.fixture
def place():
    with Workplace() as made:
        made.file("policy.yaml", POLICY)
        yield made


def test_events_that_come_together_start_one_process_behind_a_private_socket(place):
    # The project's modules must not be taken for the resident process's own.
    place.file("json.py", "raise SystemExit")
    sessions = [place.session("claude", PYTHONPATH=str(place.project)) for _ in range(5)]
    with ThreadPoolExecutor(5) as pool:
        assert {*pool.map(lambda each: each.call(*FINE).verdict, sessions)} == {"allow"}
    assert len(place.residents()) == 1
    folder = place.home / ".cache" / "bitjang-hook"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o755)
    assert "only you can use" in sessions[0].before(*FINE).reason


def test_with_no_home_folder_no_socket_is_put_in_the_project(place):
    answer = place.session("claude", HOME="~").before(*FINE)
    assert answer.verdict == "deny" and "XDG_RUNTIME_DIR" in answer.reason
    assert os.listdir(place.project) == ["policy.yaml"]


def test_a_killed_process_is_replaced_and_the_next_finishes_its_calls(place):
    session = place.session("claude")
    session.before(*write("claude", "lost"))
    session.before(*write("claude", "reported"))
    os.kill(*place.residents(), signal.SIGKILL)
    session.after()
    assert session.before(*FORBIDDEN).verdict == "deny"
    assert session.call(*write("claude", "next")).verdict == "allow"
    ends = [(Path(each["args"]["path"]).name, each["ran"]) for each in session.results()]
    assert ends == [("reported", "yes"), ("lost", "maybe"), ("secret", "no"), ("next", "yes")]


def test_half_an_answer_is_not_printed_before_the_next_process_gives_a_whole_one(place):
    session = place.session("claude")
    session.call(*FINE)
    [path] = (each for each in place.home.glob(".cache/bitjang-hook/*") if each.is_socket())
    path.unlink()
    with socket.socket(socket.AF_UNIX) as dying, ThreadPoolExecutor() as pool:
        dying.bind(str(path))
        dying.listen()
        answer = pool.submit(session.before, *FORBIDDEN)
        with dying.accept()[0] as connection, connection.makefile("rb") as request:
            marshal.load(request)
            dying.close()
            connection.sendall(marshal.dumps((OUTPUT, b"{}\n")))
        assert "outside" in answer.result().reason


def test_half_of_a_policy_that_is_being_saved_is_not_taken_up(place, monkeypatch):
    half = "agents: {coder: {tools: [read]}}\ntools:\n  read:\n    effect: read\n    timeout: 9s\n"
    rest = ["    approval: always\n"]

    def go_on_saving(seconds):
        if rest:
            place.policy.write_text(half + rest.pop())

    with socket.socket(socket.AF_UNIX) as listener:
        process = resident.Resident(listener, str(place.policy), "coder")
        process._current()
        place.policy.write_text(half)
        monkeypatch.setattr(resident, "time", SimpleNamespace(sleep=go_on_saving))
        assert process._current().services.policy.tools["read"].always_ask
        process._unload()


def test_a_policy_that_never_stops_changing_is_refused(place, monkeypatch):
    def edit(seconds):
        place.policy.write_text(place.policy.read_text() + "\n")

    monkeypatch.setattr(resident, "time", SimpleNamespace(sleep=edit, monotonic=float))
    with socket.socket(socket.AF_UNIX) as listener:
        process = resident.Resident(listener, str(place.policy), "coder")
        with pytest.raises(bitjang.BitjangError, match="keeps changing"):
            process._current()


def test_a_frozen_process_means_a_refusal_in_time(place):
    session, hasty = place.session("claude"), place.session("claude")
    hasty.command = hasty.command.replace("coder 20", "coder 0.3")
    session.call(*FINE)
    [pid] = place.residents()
    os.kill(pid, signal.SIGSTOP)
    answer = hasty.before(*FINE)
    assert answer.verdict == "deny" and "no answer within 0.3 s" in answer.reason
    [record] = place.home.glob(".cache/bitjang-hook/*.pid")
    assert str(record) in answer.reason and record.read_text() == str(pid)
    os.kill(pid, signal.SIGCONT)
    assert session.call(*FINE).verdict == "allow"
    assert place.records(None, hasty.run) == []


def test_it_follows_the_policy_and_admits_nothing_while_that_is_broken(place):
    session = place.session("claude")
    assert session.call(*FORBIDDEN).verdict == "deny"
    place.file("policy.yaml", POLICY.replace("./src", "."))
    assert session.call(*FORBIDDEN).verdict == "allow"
    for text, why in [
        (POLICY.replace("timeout", "timeuot"), "policy.yaml:3"),
        (POLICY.replace("coder", "other"), "no agent called 'coder'"),
        (POLICY.replace("effect: read", "effect: read, isolation: process"), "isolat"),
        (POLICY.replace("{path: {under: [.]}}", "{value: a}"), "cannot fill in"),
        (POLICY.replace("continue", "continue, limits: {tokens: 9}"), "not told of"),
        (POLICY + "    audit: /dev/null/audit.jsonl", "audit"),
    ]:
        place.file("policy.yaml", text)
        answer = session.before(*FINE)
        assert answer.verdict == "deny" and why in answer.reason
    place.policy.unlink()
    assert session.before(*FINE).verdict == session.prompt("Hello").verdict == "deny"
    place.file("policy.yaml", POLICY)
    assert session.call(*FINE).verdict == "allow"


def test_it_is_replaced_after_an_upgrade_and_ends_when_idle(place):
    environment = place.root / "venv"
    place.run([sys.executable, "-m", "venv", "--without-pip", environment])
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(p for p in sys.path if "-packages" in p))
    installed = Path(bitjang.__file__).parent
    shutil.copytree(installed, packages / "bitjang")
    session = place.session("claude")
    session.command = session.command.replace(str(installed), str(packages / "bitjang"))
    session.command = session.command.replace(sys.executable, f"{environment}/bin/python")
    assert session.call(*FINE).verdict == "allow"
    assert len(place.residents()) == 1
    own_code = write("claude", f"{packages}/bitjang/_hook/thin_client.py")
    assert "own installation" in session.before(*own_code).reason

    gateway = packages / "bitjang" / "_hook" / "gateway.py"
    gateway.write_text(gateway.read_text().replace("IDLE = 1_800.0", "IDLE = 2.0"))
    (packages / "bitjang" / "__init__.py").touch()
    assert session.call(*FINE).verdict == "allow"
    eventually(lambda: not place.residents())

    gateway.write_text("raise ImportError")
    assert "keeps ending" in session.before(*FINE).reason
    shutil.rmtree(environment)
    assert "Bitjang blocked this" in session.before(*FINE).reason
