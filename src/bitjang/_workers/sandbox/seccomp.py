"""The system calls that a sandbox may make. Whatever is not listed here fails.

The application compiles the filter, and sends it with each request for a worker.
"""

from __future__ import annotations

import errno
import functools
import os
import socket
import stat
import struct
import termios

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, GE, LT, MASKED_EQ, NE, NOTIFY, Arg

from ..linux import NEWUTS
from .plan import Host
from .seccomp_loader import CREATING, METADATA, NEW_NAMES, SIGNALS

# These act on the caller alone, or on files, where Landlock decides.
_HARMLESS = """
    accept accept4 access alarm arch_prctl bind brk capget capset chdir clock_getres clock_gettime
    clock_nanosleep close close_range connect copy_file_range dup dup2 dup3 epoll_create
    epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat
    exit exit_group faccessat faccessat2 fadvise64 fallocate fchdir fdatasync fgetxattr flistxattr
    flock fork fstat fstatfs fsync ftruncate futex futex_waitv get_mempolicy getcpu getcwd getdents
    getdents64 getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid
    getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
    gettid gettimeofday getuid getxattr landlock_add_rule landlock_create_ruleset
    landlock_restrict_self lgetxattr listen listxattr llistxattr lseek lstat madvise mbind
    membarrier memfd_create mincore mlock mprotect mremap msync munlock munmap nanosleep newfstatat
    pause pipe pipe2 pkey_alloc pkey_free pkey_mprotect poll ppoll prctl pread64 preadv preadv2
    pselect6 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv recvfrom recvmmsg
    recvmsg restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
    rt_sigsuspend rt_sigtimedwait sched_get_priority_max sched_get_priority_min sched_getaffinity
    sched_getattr sched_getparam sched_getscheduler sched_yield select sendfile sendmmsg sendmsg
    sendto set_mempolicy set_robust_list set_tid_address setgid setitimer setregid setresgid
    setresuid setreuid setrlimit setsockopt setuid shutdown sigaltstack signalfd signalfd4 splice
    stat statfs statx sync sync_file_range syncfs sysinfo tee time timer_create timer_delete
    timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime
    times truncate umask uname unlink unlinkat vfork wait4 waitid write writev
"""
# These fail as "not supported", since that is the only error that file copying ignores.
_ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
_WATCHES = "inotify_init inotify_init1 inotify_add_watch inotify_rm_watch"
# These are allowed only with a process id of 0, which means the caller.
_ON_ITSELF = "prlimit64 sched_setaffinity sched_setparam sched_setscheduler"
# This leaves out TIOCSTI, which types into a terminal, and all that change a file's flags.
_IOCTLS = """
    FIOCLEX FIONBIO FIONCLEX FIONREAD TCFLSH TCGETS TCSBRK TCSETS TCSETSF TCSETSW TIOCGPGRP
    TIOCGWINSZ
"""
# These make and control a pseudo-terminal. TIOCGPTN, TIOCSPTLCK, TIOCGPTPEER and TIOCGSID have no
# name in Python.
_PTY_IOCTLS = "TIOCNOTTY TIOCPKT TIOCSCTTY TIOCSPGRP TIOCSWINSZ"
_UNNAMED_PTY_IOCTLS = (0x80045430, 0x40045431, 0x5441, 0x5429)
# A mapping of this many bytes can only be address space, as a sanitizer reserves.
_HUGE_MAPPING = 2**40
_TERMIOS2 = (0x802C542A, 0x402C542B, 0x402C542C, 0x402C542D)
# Commands up to F_SETLKW are allowed, and these for locks, duplication, pipe sizes and seals.
# F_SETOWN is left out, since it can send signals to other processes.
_F_SETLKW, _FCNTLS = 7, (9, 36, 37, 38, 1030, 1031, 1032, 1033, 1034)
_NEW_NAMESPACES = 0x7E020000
_INT = 0xFFFFFFFF

# System calls newer than these lists get ENOSYS, so that libraries fall back to older ones. The
# calls of the x32 ABI have higher numbers, and get it too.
_NEWEST = 450
_PREAMBLE = struct.pack(
    "HBBI" * 3,
    *(0x20, 0, 0, 0),  # Load the call's number.
    *(0x25, 0, 1, _NEWEST),  # If it is greater,
    *(0x06, 0, 0, ERRNO(errno.ENOSYS)),  # return.
)

# The other calls whose numbers a fork server needs.
_NAMED = "clone mmap pivot_root seccomp vfork"


@functools.cache
def compile_filter(host: Host, server_creates: bool) -> bytes:
    with open(os.memfd_create("filter"), "r+b") as file:
        _rules(host, NOTIFY if server_creates else ALLOW).export_bpf(file)
        file.seek(0)
        return _PREAMBLE + file.read()


def syscall_numbers() -> tuple[tuple[str, int], ...]:
    names = f"{METADATA} {SIGNALS} {CREATING} {_NAMED}".split()
    return tuple((name, _number_of(name)) for name in names)


def _number_of(name: str) -> int:
    """The number of a system call. It is negative if this architecture has no such call."""
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def _rules(host: Host, on_creating: int) -> pyseccomp.SyscallFilter:
    # A call made as another architecture ends the process.
    rules = pyseccomp.SyscallFilter(ERRNO(errno.EPERM))
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    rules.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, 2)

    def add(action: int, names: str, *conditions: Arg) -> None:
        for call in map(_number_of, names.split()):
            if call >= 0:
                rules.add_rule(action, call, *conditions)

    add(ALLOW, _HARMLESS)
    add(NOTIFY, METADATA)
    add(ERRNO(errno.ENOTSUP), _ATTRIBUTES)
    add(ALLOW, _ON_ITSELF, Arg(0, EQ, 0))
    add(ALLOW, "setpriority", Arg(0, EQ, os.PRIO_PROCESS), Arg(1, EQ, 0))
    add(ALLOW, "clone", Arg(0, MASKED_EQ, _NEW_NAMESPACES, 0))
    add(ERRNO(errno.ENOSYS), "clone3 openat2")  # A filter cannot read their flags.
    add(on_creating, NEW_NAMES)
    # No file may be created set-user-id or set-group-id, as anyone outside could then run it.
    special, unnamed = stat.S_ISUID | stat.S_ISGID, os.O_TMPFILE & ~os.O_DIRECTORY
    for names, mode in (("creat mknod", 1), ("mknodat", 2)):
        add(on_creating, names, Arg(mode, MASKED_EQ, special, 0))
    for names, flags in (("open", 1), ("openat", 2)):
        plain, creating = Arg(flags + 1, MASKED_EQ, special, 0), os.O_CREAT | unnamed
        add(ALLOW, names, Arg(flags, MASKED_EQ, creating, 0))
        add(ALLOW, names, Arg(flags, MASKED_EQ, creating, unnamed), plain)
        add(on_creating, names, Arg(flags, MASKED_EQ, creating, os.O_CREAT), plain)
    for request in (*(getattr(termios, name) for name in _IOCTLS.split()), *_TERMIOS2):
        add(ALLOW, "ioctl", Arg(1, MASKED_EQ, _INT, request & _INT))
    for command in (*range(_F_SETLKW + 1), *_FCNTLS):
        add(ALLOW, "fcntl", Arg(1, EQ, command))

    # A datagram socket, even one of a pair, can send to any path.
    unix = Arg(0, EQ, socket.AF_UNIX)
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        add(ALLOW, "socketpair", unix, Arg(1, MASKED_EQ, 0xF, kind))

    if host.tier == "namespaces":
        stream, datagram = (
            Arg(1, MASKED_EQ, 0xF, kind) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        )
        # These reach only the sandbox's own loopback.
        for family in (socket.AF_INET, socket.AF_INET6):
            for kind, protocol in ((stream, socket.IPPROTO_TCP), (datagram, socket.IPPROTO_UDP)):
                add(ALLOW, "socket", Arg(0, EQ, family), kind, Arg(2, EQ, 0))
                add(ALLOW, "socket", Arg(0, EQ, family), kind, Arg(2, EQ, protocol))
        # Servers list the network's interfaces with this. Changing one takes a capability.
        add(ALLOW, "socket", Arg(0, EQ, socket.AF_NETLINK), Arg(2, EQ, socket.NETLINK_ROUTE))
        # From version 9, Landlock checks connections to Unix sockets.
        if host.abi >= 9:
            add(ALLOW, "socket", unix, stream)
        for request in (*(getattr(termios, n) for n in _PTY_IOCTLS.split()), *_UNNAMED_PTY_IOCTLS):
            add(ALLOW, "ioctl", Arg(1, MASKED_EQ, _INT, request))
        # Landlock lets a process trace only those of its own sandbox.
        add(ALLOW, f"setsid setpgid {_WATCHES} {SIGNALS} pidfd_open pidfd_send_signal ptrace")
        add(ALLOW, "mmap", Arg(1, LT, _HUGE_MAPPING))
        add(NOTIFY, "mmap", Arg(1, GE, _HUGE_MAPPING))
        # Only the keeper of a lasting sandbox has the capability for this.
        add(ALLOW, "unshare", Arg(0, EQ, NEWUTS))
        return rules
    add(ALLOW, "mmap")
    # In the Landlock tier, only the process group lets us kill all descendants. So calls to leave
    # it succeed and do nothing. So does a signal to one's own group, which timeout(1) sends in the
    # belief that it has left.
    add(ERRNO(0), "setsid setpgid")
    add(ERRNO(0), "kill", Arg(0, EQ, 0))
    # From version 6, Landlock keeps signals inside the sandbox. Before it, the server checks them.
    if host.abi >= 6:
        add(ALLOW, SIGNALS, Arg(0, NE, 0))
        add(ALLOW, "pidfd_open pidfd_send_signal")
    else:
        add(NOTIFY, SIGNALS, Arg(0, NE, 0))
        add(ERRNO(errno.ENOSYS), "pidfd_open")
    return rules
