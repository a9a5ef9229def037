import errno
import fcntl
import os
import random
import subprocess
import sys

import pytest
from support.rules import check

from bitjang._base.rule import Violation
from bitjang._rules.path import PathRule
from bitjang._runtime import resolve as module
from bitjang._runtime.resolve import resolve

NAMES = ["a", "b", "l", "m", "file", "new", "..", ".", "root"]


@pytest.fixture(params=["kernel", "walk"], autouse=True)
def either_way(request, monkeypatch):
    if request.param == "walk":
        monkeypatch.setattr(module, "_open_unless_linked", None)


def tangle(top, rng):
    """Folders and links, deep enough in `top` that no path made of NAMES climbs out of it."""
    base = top.joinpath(*"0123456789" * 3)
    folders = [base / name for name in ("", "a", "root", "root/a", "root/a/b", "root/b")]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "file").touch()
        for link in ("l", "m"):
            target = "/".join(rng.choices(NAMES, k=rng.randint(1, 2)))
            (folder / link).symlink_to(f"{base}/{target}" if rng.random() < 0.3 else target)
    return base


@pytest.mark.parametrize("seed", range(6))
def test_a_path_resolves_to_the_file_that_the_kernel_opens(tmp_path, seed):
    rng = random.Random(seed)
    base = tangle(tmp_path.resolve(), rng)
    rule = PathRule(under=["root"], folder=str(base), home="/", resolve=resolve)
    opened = 0
    for _ in range(400):
        typed = "/".join(rng.choices(NAMES, k=rng.randint(1, 4)))
        path = f"{base}/root/{typed}"
        try:
            admitted = check(rule, typed, effect="write")
        except Violation:
            admitted = None
        else:
            assert os.path.realpath(admitted) == admitted
        existed = os.path.exists(path)
        try:
            if not existed:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
        except OSError as error:
            assert error.errno != errno.ELOOP or admitted is None
            continue
        real = os.path.realpath(path, strict=True)
        assert admitted == (real if f"{real}/".startswith(f"{base}/root/") else None)
        assert admitted is None or os.path.samefile(admitted, path)
        opened += 1
        if not existed:
            os.unlink(real)
    assert opened > 40


def test_a_tail_that_does_not_exist_is_kept(tmp_path, monkeypatch):
    top = tmp_path.resolve()
    (top / "file").touch()
    (top / "a (deleted)").touch()
    monkeypatch.chdir(top)
    for name in ("new/deeper", "file/under", "a (deleted)"):
        assert resolve(f"{top}//./{name}") == resolve(name) == f"{top}/{name}"
    assert resolve("/..") == "/"


def test_resolving_does_not_wait_on_a_fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert resolve(f"{tmp_path}/fifo") == f"{tmp_path.resolve()}/fifo"


def test_resolving_the_store_does_not_drop_its_locks(tmp_path):
    take = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with open(tmp_path / "state.db", "w") as store:
        fcntl.lockf(store, fcntl.LOCK_EX)
        resolve(store.name)
        other = subprocess.run([sys.executable, "-IS", "-c", take, store.name], capture_output=True)
    assert b"BlockingIOError" in other.stderr
