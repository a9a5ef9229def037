"""A script that makes entries in the current folder in every way, and prints each outcome."""

import ctypes
import errno
import fcntl
import json
import os
import resource
import subprocess
import sys

libc = ctypes.CDLL(None, use_errno=True)
CREATE = os.O_WRONLY | os.O_CREAT


def c(function, *args):
    if getattr(libc, function)(*(os.fsencode(a) if type(a) is str else a for a in args)) < 0:
        raise OSError(ctypes.get_errno(), function)


def touch(name, flags=0, mode=0o666, **more):
    fd = os.open(name, CREATE | flags, mode, **more)
    os.write(fd, b"x")
    status = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_APPEND | os.O_NONBLOCK | os.O_ACCMODE)
    os.close(fd)
    return status


def link_unnamed(name):
    fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o640)
    c("linkat", -100, f"/proc/self/fd/{fd}", -100, name, 0x400)


def through_link(name):
    os.symlink(os.path.abspath(name), second := f"link-{len(os.listdir())}")
    os.symlink(second, f"{second}-first")
    touch(f"{second}-first")


def renamed(make, name):
    make(source := f"source-{len(os.listdir())}")
    os.rename(source, name)


def in_open_folder(name):
    folder, name = os.path.split(name)
    touch(name, dir_fd=os.open(folder, os.O_RDONLY))


def out_of_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        touch("unopened", os.O_EXCL)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


ROUTES = {
    "open": touch,
    "exclusive": lambda name: touch(name, os.O_EXCL | os.O_APPEND, 0o444),
    "creat": lambda name: c("creat", name, 0o600),
    "mkdir": os.mkdir,
    "slashes": lambda name: os.mkdir(f"{name}//"),
    "mknod": os.mknod,
    "pipe": os.mkfifo,
    "symlink": lambda name: os.symlink("../file", name),
    "hard link": lambda name: os.link("file", name),
    "unnamed": link_unnamed,
    "dangling link": through_link,
    "renamed file": lambda name: renamed(touch, name),
    "renamed folder": lambda name: renamed(os.mkdir, name),
    "open folder": in_open_folder,
    "proc": lambda name: touch(f"/proc/self/fd/{os.open('.', os.O_RDONLY)}/{name}"),
    "proc cwd": lambda name: touch(f"/proc/self/cwd/{name}"),
    "dots": lambda name: touch(f"../{os.path.basename(os.getcwd())}/./{name}"),
}
ODD = {
    "exists": lambda: touch("file", os.O_EXCL),
    "truncate": lambda: (touch("file", os.O_APPEND), touch("file", os.O_TRUNC)),
    "folder exists": lambda: os.mkdir("folder"),
    "mkdir dot": lambda: os.mkdir("folder/."),
    "open a folder": lambda: touch("folder"),
    "file with a slash": lambda: touch("new/"),
    "no folder": lambda: touch("missing/new"),
    "file as folder": lambda: touch("file/new"),
    "empty": lambda: touch(""),
    "long name": lambda: touch("n" * 300),
    "long path": lambda: touch("./" * 2100 + "new"),
    "bad address": lambda: c("mkdir", 8, 0o777),
    "bad descriptor": lambda: touch("new", dir_fd=999),
    "no descriptor left": out_of_descriptors,
    "loop": lambda: (os.symlink("loop", "loop"), touch("loop")),
    "no follow": lambda: (os.symlink("none", "dangling"), touch("dangling", os.O_NOFOLLOW)),
    "exclusive link": lambda: touch("dangling", os.O_EXCL),
    "link to a link": lambda: c("link", "dangling", "twin"),
    "link to a folder": lambda: os.link("folder", "other"),
    "link to nothing": lambda: os.link("none", "other"),
    "closed folder": lambda: (os.mkdir("closed", 0o555), touch("closed/new")),
    "closed file": lambda: (touch("fixed", mode=0o444), touch("fixed")),
    "no replace": lambda: c("renameat2", -100, "file", -100, "fixed", 1),
    "exchange": lambda: c("renameat2", -100, "file", -100, "folder", 2),
    "into itself": lambda: os.rename("file", "file/below"),
    "inherited": lambda: os.get_inheritable(libc.open(b"kept", CREATE, 0o600)),
    "not inherited": lambda: os.get_inheritable(os.open("kept", CREATE)),
    "odd bytes": lambda: touch(b"\xff\n"),
    "head": lambda: (touch("head"), os.mkdir("Head"), touch(".gitignore"), touch("a.git")),
    "shell": lambda: subprocess.getoutput(
        "mkfifo fifo; cat fifo & echo a >fifo; wait; (echo b >/dev/stderr) 2>log; cat log;"
        "cp /bin/echo own; ./own c"
    ),
}


def outcome(function, *args):
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def main(name):
    os.umask(0o027)
    touch("file")
    os.mkdir("folder")
    said = {}
    for route, make in ROUTES.items():
        os.mkdir(route)
        said[route] = outcome(make, f"{route}/{name}")
    if name == "plain":
        said |= {case: outcome(function) for case, function in ODD.items()}
        paths = (f"{top}/{each}" for top, *names in os.walk(".") for each in names[0] + names[1])
        said["entries"] = {path: (os.lstat(path)[0], os.lstat(path).st_nlink) for path in paths}
    print(json.dumps(said))


if __name__ == "__main__":
    main(sys.argv[1])
