import fcntl
import gzip
import hashlib
import json
import os
import pwd
import random
import resource
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.trails import HEAD, add, fill, forked, succeeded

from bitjang._audit import Subject, file, open_trail, read
from bitjang._audit import trail as trail_module
from bitjang._audit.verify import Broken, verify
from bitjang._base.errors import Unavailable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "deep" / "audit.jsonl"


def calls(path, **window):
    return [record["call"] for record in read([str(path)], **window) if "call" in record]


def check(path):
    return verify([str(path)])


class full_disk:
    """Lets the file grow by `room` bytes, so that the kernel really cuts a write short."""

    def __init__(self, path, room):
        self.size = path.stat().st_size + room

    def __enter__(self):
        self.before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.before[1]))

    def __exit__(self, *_):
        resource.setrlimit(resource.RLIMIT_FSIZE, self.before)


def test_nothing_is_touched_until_the_first_write_and_then_it_is_private(path):
    trail = open_trail(str(path))
    trail.close()
    assert not path.parents[1].exists()
    add(trail)
    assert [p.stat().st_mode & 0o777 for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_a_record_can_be_checked_with_any_sha256(path):
    before = datetime.now(UTC)
    fill(path, range(2))
    prev = "0" * 64
    for seq, line in enumerate(path.read_bytes().splitlines(), 1):
        record = json.loads(line)
        assert (record["v"], record["seq"], record["prev"]) == (1, seq, prev)
        assert before <= datetime.fromisoformat(record["time"]) <= datetime.now(UTC)
        prev = hashlib.sha256(line[:-75]).hexdigest()
        assert record["hash"] == prev


@pytest.mark.parametrize("rotate_at", [None, 20_000])
def test_threads_and_forked_processes_share_one_chain(path, rotate_at):
    trail = open_trail(str(path), rotate_at=rotate_at)
    add(trail, -1)

    def work(base):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: add(trail, n, durable=n % 100 == 0), range(base, base + 300)))

    children = [forked(work, 300 * n) for n in range(1, 4)]
    work(0)
    assert all(map(succeeded, children))
    assert sorted(calls(path)) == list(range(-1, 1200))
    assert check(path).notes == []
    assert len({record["writer"] for record in read([str(path)])}) == 4
    assert (len(os.listdir(path.parent)) > 10) == bool(rotate_at)


def test_a_durable_write_is_synced_with_the_lock_free(path, monkeypatch):
    trail = open_trail(str(path))
    add(trail, 0)
    seen = []

    def fsync(fd):
        if os.fstat(fd).st_ino == path.stat().st_ino:
            other = threading.Thread(target=add, args=(trail, 2))
            other.start()
            other.join(5)
            fill(path, [3])
            seen.append(calls(path))

    monkeypatch.setattr(os, "fsync", fsync)
    add(trail, 1, durable=True)
    assert seen == [[0, 1, 2, 3]]


def test_a_crash_at_any_byte_leaves_a_trail_that_verifies_and_keeps_the_torn_line(path):
    fill(path, range(2))
    whole = path.read_bytes()
    for size in range(1, len(whole), 3):
        path.write_bytes(whole[:size])
        check(path)
        fill(path, [9])
        assert path.read_bytes().startswith(whole[:size])
        assert calls(path)[-1] == 9
        check(path)


def test_a_second_crash_during_the_repair_does_no_harm(path):
    fill(path, range(2))
    torn = path.read_bytes()[:-100]
    path.write_bytes(torn)
    fill(path, [2])
    repaired = path.read_bytes()
    for size in [*range(len(torn), len(torn) + 20), *range(len(torn) + 20, len(repaired), 7)]:
        path.write_bytes(repaired[:size])
        fill(path, [9])
        assert "cut short" in check(path).notes[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b'"n":1', b'"n":7').rstrip(),
        lambda data: data[:-2] + b"\n",
        lambda data: data.splitlines(True)[0] + json.dumps(json.loads(data.split()[1])).encode(),
    ],
)
def test_an_edit_to_the_last_record_does_not_pass_for_a_torn_line(path, edit):
    fill(path, range(2))
    path.write_bytes(edit(path.read_bytes()))
    fill(path, [9])
    with pytest.raises(Broken, match="record 2 was changed"):
        check(path)


def test_killed_writers_leave_a_sound_trail(path):
    def work():
        trail = open_trail(str(path), rotate_at=30_000)
        while True:
            add(trail)

    pause = random.Random(1)
    for _ in range(12):
        children = [forked(work) for _ in range(2)]
        time.sleep(pause.uniform(0.005, 0.03))
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    fill(path, [1])
    assert check(path).records > 1


def test_interrupts_break_no_chain_repeat_no_record_and_leave_no_lock(path):
    trail = open_trail(str(path), rotate_at=100_000)
    armed, finished, interrupted = [], [], 0

    def interrupt(*_):
        if armed:
            armed.clear()
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.0003, 0.0003)
    try:
        number = 0
        while interrupted < 100:
            number += 1
            try:
                armed.append(1)
                add(trail, number, keep=True)
                armed.clear()
                finished.append(number)
            except KeyboardInterrupt:
                interrupted += 1
                with suppress(FileNotFoundError), path.open() as other:
                    fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    trail.close()
    check(path)
    written = calls(path)
    assert len(set(written)) == len(written)
    assert set(finished) <= set(written)


def test_a_write_from_inside_a_write_is_held_not_deadlocked(path, monkeypatch):
    trail = open_trail(str(path))
    real = file.seal

    def seal(*args):
        monkeypatch.undo()
        with pytest.raises(Unavailable, match="during another write"):
            add(trail, 1, keep=True)
        return real(*args)

    monkeypatch.setattr(file, "seal", seal)
    add(trail, 0)
    trail.close()
    assert (calls(path), check(path).records) == ([0, 1], 2)


def test_a_full_disk_is_named_and_kept_records_follow_with_their_own_time(path):
    trail = open_trail(str(path))
    add(trail, 0)
    with full_disk(path, 50):
        for number, keep in ((1, False), (2, True), (3, False), (4, True)):
            with pytest.raises(
                Unavailable, match=r"audit\.jsonl cannot be written: File too large"
            ):
                add(trail, number, keep=keep)
    recovered = datetime.now(UTC)
    add(trail, 5)
    assert calls(path) == [0, 2, 4, 5]
    assert (calls(path, until=recovered), calls(path, since=recovered)) == ([0, 2, 4], [5])
    assert check(path).notes == []


def test_the_backlog_is_bounded_and_its_losses_are_on_record(path, monkeypatch):
    monkeypatch.setattr(trail_module, "BACKLOG", 2)
    trail = open_trail(str(path))
    add(trail, 0)
    with pytest.warns(UserWarning, match="5 audit records were not written"), full_disk(path, 0):
        for number in range(1, 6):
            with pytest.raises(Unavailable):
                add(trail, number, keep=True)
        trail.close()
    trail.close()
    assert calls(path) == [0, 1, 2]
    assert "3 records were lost" in check(path).notes[0]


def test_a_read_only_folder_is_named_and_it_recovers():
    def work():
        if os.geteuid() == 0:
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "audit.jsonl")
            trail = open_trail(str(path))
            os.chmod(folder, 0o500)
            with pytest.raises(Unavailable, match="Permission denied"):
                add(trail, 0)
            os.chmod(folder, 0o700)
            add(trail, 1)
            assert calls(path) == [1]

    assert succeeded(forked(work))


def test_a_device_is_no_trail():
    with pytest.raises(Unavailable, match="not a regular file"):
        add(open_trail(os.devnull))


def test_a_stuck_lock_fails_the_write_and_it_recovers(path, monkeypatch):
    monkeypatch.setattr(file, "LOCK_WAIT", 0.1)
    trail = open_trail(str(path))
    add(trail, 0)
    with path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(Unavailable, match="holds its lock"):
            add(trail, 1)
    add(trail, 2)
    assert calls(path) == [0, 2]


def test_a_deleted_trail_starts_again_and_says_so(path):
    trail = open_trail(str(path))
    add(trail, 0)
    fill(path, [1])
    shutil.rmtree(path.parent)
    add(trail, 2)
    assert calls(path) == [2]
    [note] = check(path).notes
    assert "records 1 to 2 were not checked" in note
    assert "moved away or deleted" in note


def test_a_file_moved_elsewhere_still_joins_the_chain(path, tmp_path):
    trail = open_trail(str(path))
    add(trail, 0)
    path.rename(tmp_path / "kept")
    add(trail, 1)
    assert verify([str(path), str(tmp_path / "kept")]).notes == []


def test_a_running_writer_does_not_go_along_with_a_cut_tail(path):
    trail = open_trail(str(path))
    for number in range(3):
        add(trail, number)
    path.write_bytes(path.read_bytes().splitlines(True)[0])
    add(trail, 3)
    with pytest.raises(Broken, match="records 2 to 3 were removed"):
        check(path)


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("style", ["move", "create", "compress", "copytruncate"])
def test_the_chain_survives_logrotate(path, style, running):
    trail = open_trail(str(path))
    for number in range(3):
        add(trail, 2 * number)
        fill(path, [2 * number + 1])
        # logrotate's numbers run backwards.
        rotated = Path(f"{path}.{3 - number}")
        if style == "copytruncate":
            shutil.copy(path, rotated)
            os.truncate(path, 0)
        else:
            path.rename(rotated)
        if style == "create":
            path.touch(0o644)
        if style == "compress":
            Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
            rotated.unlink()
        if not running:
            trail = open_trail(str(path))
    add(trail, 6)
    assert calls(path) == list(range(7))
    assert check(path).notes == []
    assert path.stat().st_mode & 0o777 == 0o600


def test_moving_the_file_under_busy_writers_loses_nothing(path):
    fill(path, [-1])
    children = [forked(fill, path, range(1000 * n, 1000 * (n + 1))) for n in range(3)]
    for number in range(25):
        time.sleep(0.004)
        with suppress(FileNotFoundError):
            path.rename(f"{path}.{number}")
    assert all(map(succeeded, children))
    assert sorted(calls(path)) == list(range(-1, 3000))
    assert check(path).notes == []


def test_a_file_moved_as_its_first_record_is_written_keeps_one_chain(path, monkeypatch):
    fill(path, [0])
    path.rename(f"{path}.1")
    slow, other = open_trail(str(path)), threading.Thread(target=fill, args=(path, [2]))
    put = slow._write_line

    def put_after_a_move(*args):
        if other.ident is None:
            path.rename(f"{path}.2")
            other.start()
            other.join(0.3)
        put(*args)

    monkeypatch.setattr(slow, "_write_line", put_after_a_move)
    add(slow, 1)
    other.join()
    assert check(path).notes == []
    assert calls(path) == [0, 1, 2]


def test_each_record_is_read_once_whatever_is_named_or_copied(path):
    fill(path, range(20), rotate_at=2_000)
    oldest = sorted(path.parent.iterdir())[1]
    Path(f"{oldest}.gz").write_bytes(gzip.compress(oldest.read_bytes()))
    Path(f"{path}.html").write_text("not a trail\n")
    records = read([str(each) for each in (path, oldest, path)], damaged=pytest.fail)
    assert [record["call"] for record in records if "call" in record] == list(range(20))


def test_a_rotation_during_a_read_skips_nothing(path):
    fill(path, range(10), rotate_at=2_000)
    records = read([str(path)])
    first = next(records)
    fill(path, range(10, 30), rotate_at=2_000)
    assert [record["call"] for record in (first, *records) if "call" in record] == list(range(30))


def test_damage_is_reported_and_the_rest_is_read(path):
    fill(path, [0])
    with path.open("ab") as trail:
        trail.write(b"[1]\n\xff\n")
    fill(path, [1])
    Path(f"{path}.1.gz").write_bytes(b"not gzip")
    damage, progress = [], []
    assert calls(path, damaged=damage.append, progress=lambda *p: progress.append(p)) == [0, 1]
    assert damage[:2] == [f"{path}:{line}: not an audit record" for line in (2, 3)]
    assert "1.gz cannot be read" in damage[2]
    assert progress[-1][0] == path.stat().st_size


def test_a_later_format_is_refused_by_name(path):
    fill(path, [0])
    path.write_bytes(path.read_bytes().replace(b'"v":1', b'"v":2'))
    with pytest.raises(Unavailable, match="reads audit format 1, not 2"):
        calls(path)


def test_a_damaged_archive_stops_no_write(path):
    fill(path, range(500))
    Path(f"{path}.1.gz").write_bytes(gzip.compress(path.read_bytes())[:-20])
    Path(f"{path}.2.gz").write_bytes(b"not gzip")
    path.unlink()
    fill(path, [9])
    assert b'"n":9' in path.read_bytes()
    with pytest.raises(Unavailable, match="cannot be read"):
        check(path)


def test_skimming_leaves_out_only_the_details_of_a_reads_intent(path):
    trail = open_trail(str(path))
    for effect in ("read", "write"):
        subject = Subject({**HEAD, "effect": effect}, {"a": 1, "effect": "read", "args": {}})
        trail.write(subject, "intent", {})
    records = read([str(path)], skim=True)
    assert {each["effect"]: "run" in each for each in records} == {"read": False, "write": True}
