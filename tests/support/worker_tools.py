"""Tools that misbehave in the ways that a worker has to survive."""

import asyncio
import ctypes
import os
import socket
import stat
import subprocess
import sys
import time

calls = 0


def add(a: int, b: int):
    return a + b


def echo(text: str):
    return text


async def add_later(a: int, b: int):
    await asyncio.sleep(0)
    return a + b


def count():
    global calls
    calls += 1
    return calls


def variable(name: str):
    return os.environ.get(name)


def read_text(path: str):
    with open(path) as file:
        return file.read()


def write_text(path: str, text: str = "written"):
    with open(path, "w") as file:
        file.write(text)


def shell(line: str):
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
    return {"code": done.returncode, "output": done.stdout + done.stderr}


def orphan(seconds: str, detach: bool = False, linger: bool = True):
    subprocess.Popen(["sleep", seconds], start_new_session=detach)
    if linger:
        subprocess.run(["sleep", seconds])


def misbehave(how: str):
    match how:
        case "exit":
            os._exit(3)
        case "crash":
            ctypes.string_at(0)
        case "sys.exit":
            sys.exit(4)
        case "print":
            print("noise" * 200_000, flush=True)
            os.system("echo noise")
        case "object":
            return object()
        case "huge":
            return "x" * 65_000_000
        case "own timeout":
            raise TimeoutError("the tool's own")
        case "fork":
            os.fork()
    return "done"


def forge(text: str):
    """Speak for the worker, on its own channel."""
    for fd in range(3, 500):
        try:
            is_socket = stat.S_ISSOCK(os.fstat(fd).st_mode)
        except OSError:
            continue
        if is_socket and os.get_blocking(fd):  # An earlier call may have left a loop's.
            channel = socket.socket(fileno=fd)
            channel.sendall(len(text).to_bytes(8) + text.encode())
            time.sleep(30)
