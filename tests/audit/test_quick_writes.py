"""`write_if_quick` runs on an event loop, so it declines whatever could wait or take long."""

import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.trails import HEAD, add, fill

from bitjang._audit import Subject, masking, open_trail, read
from bitjang._audit.verify import verify
from bitjang._base.errors import Unavailable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def trail(path):
    trail = open_trail(str(path), rotate_at=5_000)
    add(trail, 0)
    yield trail
    trail.close()


def files(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


def declined(trail, path, args=None, fields=None):
    """Asserts that the quick write did nothing. Returns the write that its caller makes next."""
    record = Subject({**HEAD, "call": "late"}, args or {}), "result", fields or {}
    before = files(path)
    assert trail.write_if_quick(*record, keep=True) is False
    assert files(path) == before

    def write():
        trail.write(*record, keep=True)
        calls = [each.get("call") for each in read([str(path)])]
        assert (calls.count("late"), calls[-1]) == (1, "late")
        assert verify([str(path)]).records == len(calls)

    return write


@pytest.mark.parametrize("args", [{"path": "a/b"}, {"body": "word " * 700}, {"token": "hunter2"}])
def test_a_usual_record_is_written_at_once(trail, path, args):
    assert trail.write_if_quick(Subject({**HEAD, "call": 1}, args), "result", {"status": "ok"})
    assert trail.write_if_quick(Subject({**HEAD, "call": 2}, {}), "result", {"error": "it failed"})
    assert [record["call"] for record in read([str(path)])] == [0, 1, 2]
    assert b"hunter2" not in path.read_bytes()


def test_it_does_not_wait_for_another_process(trail, path):
    with path.open() as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        write = declined(trail, path)
    write()


def test_it_does_not_wait_for_another_thread(trail, path, monkeypatch):
    inside, go_on, write_line = threading.Event(), threading.Event(), trail._write_line

    def slowly(*args):
        inside.set()
        go_on.wait(30)
        write_line(*args)

    monkeypatch.setattr(trail, "_write_line", slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(add, trail, 1)
        inside.wait(30)
        write = declined(trail, path)
        go_on.set()
    write()


@pytest.mark.parametrize("change", ["closed", "moved", "full", "torn", "written by another"])
def test_it_does_not_open_rotate_or_read_the_file(trail, path, change):
    if change == "closed":
        trail.close()
    elif change == "moved":
        path.rename(f"{path}.1")
    elif change == "full":
        trail.write(Subject({**HEAD, "call": 1}, {"body": "word " * 1_000}), "result", {})
    elif change == "torn":
        path.write_bytes(path.read_bytes() + b'{"v":1,"ti')
    else:
        fill(path, [1])
    declined(trail, path)()


def test_it_does_not_write_the_backlog(trail, path, monkeypatch):
    monkeypatch.setattr("bitjang._audit.file.LOCK_WAIT", 0)
    with path.open() as other, pytest.raises(Unavailable):
        fcntl.flock(other, fcntl.LOCK_EX)
        add(trail, 1, keep=True)
    declined(trail, path)()


@pytest.mark.parametrize(
    ("args", "fields"),
    [
        ({"body": "word " * 20_000}, {}),
        ({"rows": list(range(20_000))}, {}),
        ({f"k{n}": ["word " * 20] * 60 for n in range(60)}, {}),
        ({"token": "x" * 2_000}, {}),
        ({}, {"error": "word " * 20_000}),
    ],
)
def test_it_does_not_mask_large_values(trail, path, monkeypatch, args, fields):
    with monkeypatch.context() as patch:
        patch.setattr(masking.Masker, "learn", lambda *_: pytest.fail("it was masked"))
        write = declined(trail, path, args, fields)
    write()


def test_it_does_not_reach_for_a_server():
    pytest.importorskip("psycopg")
    trail = open_trail("postgresql://kim@127.0.0.1/unused")
    assert trail.write_if_quick(Subject(HEAD), "turn", {}, keep=True) is False
    trail.close()
