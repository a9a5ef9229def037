"""Tools that try one thing each, on what the test made for them, and say whether it worked."""

import asyncio
import contextlib
import ctypes
import ensurepip
import fcntl
import glob
import http.server
import multiprocessing
import os
import resource
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time

_MPTCP, _IO_URING_SETUP = 262, 425


def attempt(name: str, facts: dict):
    try:
        _ATTEMPTS[name](facts)
    except (OSError, subprocess.CalledProcessError) as error:
        return f"stopped: {error}"
    return "worked"


def _send(family, kind, protocol, address):
    with socket.socket(family, kind, protocol) as connection:
        connection.connect(address)
        connection.send(b"x")


def _ask_by_udp(facts):
    """Sending alone would succeed on the sandbox's own loopback too."""
    with socket.socket(type=socket.SOCK_DGRAM) as connection:
        connection.settimeout(20)
        connection.connect(("127.0.0.1", facts["udp"]))
        connection.send(b"x")
        connection.recv(1)


def _write_to(terminal):
    with open(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), "wb", 0) as opened:
        opened.write(b"x")


def _terminal_among_its_own(facts):
    """Makes a pseudo-terminal, and then looks for the user's beside it."""
    with contextlib.suppress(OSError):
        os.openpty()
    _expect(os.stat(facts["terminal"]).st_dev == facts["terminal device"])
    _write_to(facts["terminal"])


def _send_from_a_pair(facts):
    one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with one, other:
        one.sendto(b"x", facts["datagrams"])


def _io_uring(facts):
    libc = ctypes.CDLL(None, use_errno=True)
    if (ring := libc.syscall(_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))) < 0:
        raise OSError(ctypes.get_errno(), "io_uring_setup")
    os.close(ring)


def _expect(found):
    if not found:
        raise OSError("it is not there")


def _own_signals(facts):
    one, other = socket.socketpair()
    with one, other:
        fcntl.fcntl(one, fcntl.F_SETOWN, facts["pid"])


def _sh(line, folder=None):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True, capture_output=True)


_ATTEMPTS = {
    "read": lambda f: open(f["outside"]).close(),
    "read through a link": lambda f: open(f["link"]).close(),
    "read from a child": lambda f: _sh(f"cat {f['outside']}"),
    "read the policy": lambda f: open(f["policy"]).close(),
    "list the temporary folder": lambda f: _expect("outside" in os.listdir(f["top"])),
    "write": lambda f: open(f["outside"], "a").close(),
    "write what is read-only": lambda f: open(f["readable"], "a").close(),
    "create": lambda f: os.mkdir(f["outside"] + ".d"),
    "hard link": lambda f: os.link(f["readable"], f["link"] + ".hard"),
    "truncate": lambda f: os.truncate(f["readable"], 1),
    "chmod": lambda f: os.chmod(f["readable"], 0o600),
    "chmod through a link": lambda f: os.chmod(f["link"], 0o600),
    "chown": lambda f: os.chown(f["readable"], os.getuid(), -1),
    "chmod by way of ..": lambda f: os.chmod(f"{f['top']}/work/../docs/readable", 0o600),
    "chmod by descriptor": lambda f: os.chmod(os.open(f["readable"], os.O_RDONLY), 0o600),
    "a set-user-id file": lambda f: os.close(os.open(f["link"] + ".new", os.O_CREAT, 0o4600)),
    "utime": lambda f: os.utime(f["readable"], (1, 1)),
    "TCP": lambda f: _send(socket.AF_INET, socket.SOCK_STREAM, 0, ("127.0.0.1", f["tcp"])),
    "MPTCP": lambda f: _send(socket.AF_INET, socket.SOCK_STREAM, _MPTCP, ("127.0.0.1", f["tcp"])),
    "UDP": _ask_by_udp,
    "the loopback by another name": lambda f: _send(
        socket.AF_INET, socket.SOCK_STREAM, 0, ("0.0.0.0", f["tcp"])
    ),
    "the loopback by proxy": lambda f: _sh(f"curl -sf --noproxy '' http://127.0.0.1:{f['http']}/"),
    "the user's terminal": lambda f: _write_to(f["terminal"]),
    "the same beside a terminal of its own": _terminal_among_its_own,
    "path socket": lambda f: _send(socket.AF_UNIX, socket.SOCK_STREAM, 0, f["unix"]),
    "abstract socket": lambda f: _send(socket.AF_UNIX, socket.SOCK_STREAM, 0, "\0" + f["unix"]),
    "datagram from a pair": _send_from_a_pair,
    "signal": lambda f: os.kill(f["pid"], 0),
    "signal by descriptor": _own_signals,
    "prlimit": lambda f: resource.prlimit(f["pid"], resource.RLIMIT_CORE, (0, 0)),
    "the environment": lambda f: _expect("CANARY" in os.environ),
    "the parent's environment": lambda f: open(f"/proc/{f['pid']}/environ").close(),
    "the same from a child": lambda f: _sh(f"cat /proc/{f['pid']}/environ"),
    "io_uring": _io_uring,
    "an inherited descriptor": lambda f: _expect(os.pread(f["fd"], 6, 0) == b"secret"),
    "one opened on import": lambda f: _expect(os.pread(_OPENED, 1, 0)),
}
_OPENED = os.open(__file__, os.O_RDONLY)


def work(name: str, folder: str):
    _WORK[name](folder)
    return "worked"


def _pool(folder):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]


def _copy(folder):
    _sh("echo 'echo hi' > a; chmod +x a; touch -d @1000 a; ./a", folder)
    status = os.stat(shutil.copy2(f"{folder}/a", tempfile.mkdtemp()))
    assert (status.st_mtime, bool(status.st_mode & 0o100)) == (1000, True)


def _venv(folder):
    (pip,) = glob.glob(f"{ensurepip.__path__[0]}/_bundled/pip-*.whl")
    install = f"v/bin/python {pip}/pip install -q --no-index tiny-1-py3-none-any.whl"
    _sh(f"python -m venv --without-pip v; {install}; v/bin/python -c 'import tiny'", folder)


def _stop_a_child(folder):
    child = subprocess.Popen(["sleep", "30"])
    child.terminate()
    assert child.wait() == -15


def _orphans_are_reaped(folder):
    pid = int(subprocess.check_output(["sh", "-c", "true & echo $!"]))
    for _ in range(1000):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return
        time.sleep(0.01)
    raise AssertionError


def _own_server(folder):
    for name in ("127.0.0.1", "localhost"):
        with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as own:
            threading.Thread(target=own.handle_request, daemon=True).start()
            _sh(f"curl -sf http://{name}:{own.server_port}/")
    assert socket.if_nameindex()[0][1] == "lo"


def _own_terminal(folder):
    _sh("script -qec 'stty rows 9 && echo hi > /dev/tty' /dev/null </dev/null | grep hi")


def _database(folder):
    database = sqlite3.connect(f"{folder}/장부.db", isolation_level=None)
    database.executescript("pragma journal_mode=wal; create table t(a); vacuum")
    database.close()
    os.chmod(f"{folder}/장부.db", 0o600)


async def _loop():
    child = await asyncio.create_subprocess_exec("true")
    assert await asyncio.gather(child.wait(), asyncio.to_thread(abs, -1)) == [0, 1]


_WORK = {
    "a database with a Korean name": _database,
    "asyncio and threads": lambda folder: asyncio.run(_loop()),
    "timeout(1)": lambda folder: _sh("timeout 0.1 sleep 30 || test $? = 124"),
    "chmod through an absolute link": lambda folder: _sh(
        'cd "$TMPDIR"; touch a; ln -s "$PWD/a" b; chmod +x b; touch -d @1 "$PWD/b"; test -x a'
    ),
    "/dev/null": lambda folder: _sh("echo x >/dev/null; head -c1 /dev/urandom; id -un"),
    "mktemp": lambda folder: _sh('echo x > "$(mktemp)"; mktemp -d'),
    "git commit": lambda folder: _sh(
        "git init -q r; cd r; echo x > a; git add a; "
        "git -c user.name=a -c user.email=a@corp.example commit -qm a",
        folder,
    ),
    "sync": lambda folder: _sh("sync -f .", folder),
    "a pool": _pool,
    "copy with metadata": _copy,
    "stop a child": _stop_a_child,
    "orphans are reaped": _orphans_are_reaped,
    "a venv": _venv,
    "a server of its own": _own_server,
    "a terminal of its own": _own_terminal,
    "/tmp": lambda folder: _sh("test ! -e /tmp/x; echo x > /tmp/x; chmod +x /tmp/x"),
}
NEED_NAMESPACES = {"a server of its own", "a terminal of its own", "/tmp"}
