"""What a coding client runs for each event. It passes the event on to the resident process.

    python -I -S thin_client.py CLIENT POLICY AGENT SECONDS    a hook: the event is on stdin
    python -I -S thin_client.py line SOCKET TOKEN LABEL        a shell line that was admitted

It starts for every tool call, so it imports only what is built into Python. Most clients run the
tool if a hook crashes or is late. They all stop at exit code 2, so every failure here ends in that.

`hook install` writes this file's path and arguments into clients' settings, so neither may change.
"""

# The public `signal` and `socket` modules would take longer to import than all the rest takes.
import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time
import zlib

MAX_EVENT = 32_000_000
# The kinds of message from the resident process. The first two are also file descriptors.
OUTPUT, ERRORS, EXIT, RETIRED = 1, 2, 3, 4
BLOCKED = 2
# A line that did not run ends as a command does that the shell could not run.
NOT_RUN = 126


def installation() -> list[tuple[int, int]]:
    """Changes when Bitjang is upgraded or installed again."""
    files = __file__, os.path.dirname(os.path.dirname(__file__)) + "/__init__.py"
    return [(status.st_ino, status.st_mtime_ns) for status in map(os.stat, files)]


def socket_folder() -> str:
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.access(base, os.W_OK) or os.stat(base).st_uid != os.geteuid():
        base = os.path.expanduser("~/.cache")
    return f"{base}/bitjang-hook"


def private_folder() -> str:
    """Makes the folder of the sockets. Other users cannot enter it."""
    if not os.path.isabs(folder := socket_folder()):
        raise ValueError("its socket needs HOME or XDG_RUNTIME_DIR to be a folder's whole path")
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} must be a folder that only you can use (mode 700)")
    return folder


def socket_for(policy: str, agent: str) -> str:
    """A process keeps the variables that it started with, so those that matter are in its name."""
    variables = map(os.environ.get, ("BITJANG_ENV", "BITJANG_SANDBOX"))
    name = ascii((policy, agent, sys.executable, os.uname().nodename, *variables)).encode()
    return f"{private_folder()}/{zlib.crc32(name):08x}{zlib.adler32(name):08x}"


def _connect(path: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(path)
    return connection


def _start_resident(path: str, policy: str, agent: str) -> _socket.socket:
    """Listens on its behalf, so that requests simply queue while it starts."""
    import fcntl

    with open(f"{path}.pid", "a") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        try:
            return _connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
        except FileNotFoundError:
            pass
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(path)
        listener.listen(128)
        connection = _connect(path)
        streams: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
            (os.POSIX_SPAWN_OPEN, 1, f"{path}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        # -E and -P keep the project's own modules out of it.
        command = [sys.executable, "-E", "-P", "-m", "bitjang._hook.resident", policy, agent]
        pid = os.posix_spawn(command[0], command, os.environ, file_actions=streams, setsid=True)
        listener.close()
        record.truncate(0)
        record.write(str(pid))
    return connection


def _print(stream: int, data: bytes) -> None:
    with open(stream, "wb", closefd=False) as file:
        file.write(data)


def _exchange(connection: _socket.socket, request: dict[str, object]) -> int | None:
    """Prints the answer and returns its exit code. None if the process went away first.

    A line's output is printed as it comes. A hook's waits for the exit code, since the event may
    be sent again, and a client that reads two answers takes them for none and runs the tool.
    """
    held: list[tuple[int, bytes]] = []
    try:
        connection.sendall(marshal.dumps(request | {"environment": dict(os.environ)}))
        with open(connection.fileno(), "rb", closefd=False) as answers:
            while (message := marshal.load(answers))[0] in (OUTPUT, ERRORS):
                if "token" in request:
                    _print(*message)
                else:
                    held.append(message)
    except (EOFError, ConnectionError):
        return None
    finally:
        connection.close()
    for each in held:
        _print(*each)
    return int(message[1]) if message[0] == EXIT else None


def _hook(client: str, policy: str, agent: str, seconds: str) -> int:
    def give_up(*_: object) -> None:
        message = f"it had no answer within {seconds} s. If that lasts, the user should end the"
        raise TimeoutError(f"{message} process whose id is in {path}.pid; a new one will start")

    path = socket_for(policy, agent)
    _signal.signal(_signal.SIGALRM, give_up)
    _signal.setitimer(_signal.ITIMER_REAL, float(seconds))
    request: dict[str, object] = {"deadline": time.time() + float(seconds), "client": client}
    event = sys.stdin.buffer.read(MAX_EVENT + 1)
    if len(event) > MAX_EVENT:
        raise ValueError(f"the event is larger than {MAX_EVENT:,} bytes")
    request |= {"event": event, "folder": os.getcwd(), "installation": installation()}
    for _ in range(3):
        try:
            connection = _connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            connection = _start_resident(path, policy, agent)
        if (code := _exchange(connection, request)) is not None:
            return code
    raise ConnectionError(f"its resident process keeps ending; see {path}.log")


def _line(path: str, token: str, label: str) -> int:
    """The resident process has the line itself. `label` is only for people to read."""
    try:
        connection = _connect(path)
    except OSError as error:
        advice = "Send it again. If that fails too, the user must turn the client's own sandbox off"
        message = f"its resident process is out of reach ({error.strerror}). {advice}"
        raise ConnectionError(message) from None
    if (code := _exchange(connection, {"token": token})) is None:
        raise ConnectionError("its resident process ended, and the sandbox with it")
    return code


def main() -> None:
    is_line = sys.argv[1:2] == ["line"]
    code = NOT_RUN if is_line else BLOCKED
    try:
        code = _line(*sys.argv[2:]) if is_line else _hook(*sys.argv[1:])
    except BaseException as error:
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        what = "could not run this line to its end" if is_line else "could not check this"
        print(f"Bitjang {what}: {error or repr(error)}.", file=sys.stderr, flush=True)
    finally:
        os._exit(code)


if __name__ == "__main__":
    main()
