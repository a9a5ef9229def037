"""Writes small trails, and runs the commands that read them."""

import os
import traceback

from click.testing import CliRunner

from bitjang._audit import Subject, open_trail
from bitjang._cli import main

HEAD = {"policy": "p1", "run": "r1", "agent": "clerk", "tool": "read", "effect": "read"}


def add(trail, number=0, **options):
    trail.write(Subject({**HEAD, "call": number}, {"n": number}), "result", {}, **options)


def fill(location, numbers, rotate_at=None):
    trail = open_trail(str(location), rotate_at=rotate_at)
    for number in numbers:
        add(trail, number)
    trail.close()


def cli(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def forked(work, *args):
    """Starts `work` in a child, and gives its pid."""
    if pid := os.fork():
        return pid
    try:
        work(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0
