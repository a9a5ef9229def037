"""Runs this interpreter as root or as an ordinary user, whichever the tests are run as."""

import os
import shlex
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import bitjang

NOBODY = 65534


@contextmanager
def home_of(user):
    """A folder that `user` owns, and the words that run a command as that user."""
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        home = Path(top, "home")
        home.mkdir()
        if (user == "root") == (os.geteuid() == 0):
            yield home, []
        elif user == "root":
            yield home, ["unshare", "--map-root-user"]
        else:
            os.chmod(top, 0o755)
            os.chown(home, NOBODY, NOBODY)
            yield home, _as_nobody(top)


def _as_nobody(top):
    """The interpreter may lie in a folder that only root can enter.

    In a mount namespace of the command's own, such a folder is covered by an empty one that holds
    the interpreter alone. Nothing changes for any other process.
    """
    needed = {sys.base_prefix, sys.prefix, os.path.dirname(bitjang.__path__[0])}
    keep, cover, restore = [], {}, []
    for index, folder in enumerate(sorted(Path(path).resolve() for path in needed)):
        closed = [above for above in folder.parents if not above.stat().st_mode & 0o001]
        if closed:
            spare, place = f"{top}/{index}", shlex.quote(str(folder))
            keep.append(f"mkdir -p {spare}; mount --bind {place} {spare}")
            cover[f"mount -t tmpfs -o mode=755 none {shlex.quote(str(closed[-1]))}"] = None
            restore.append(f"mkdir -p {place}; mount --bind {spare} {place}")
    drop = f'exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"'
    script = "; ".join(["umask 022", *keep, *cover, *restore, drop])
    return ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, "sh"]
