"""Makes a fork server one whose workers are confined."""

from __future__ import annotations

import fcntl
import gc
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType

from .. import importing, wire, worker
from ..tree import Tree
from . import namespaces
from .blame import judge
from .plan import Plan
from .survey import code_roots, loaded_modules, traced

_CO_COROUTINE = 0x80


def prepare(
    spec: wire.Spec, control: socket.socket
) -> tuple[Callable[[], Tree], Callable[[int, int], None]]:
    plan = spec.plan
    assert plan
    if plan.host.tier == "namespaces":
        namespaces.become_owner()  # While there is certainly one thread.
    importing.set_up(spec)
    # These need the installed packages.
    from .cells import tier

    module = None
    if spec.module:
        with _until_hangup():
            module = _import(spec)
        plan = _with_sources(plan)
    kept = _neutralise(control.fileno())
    # The import may have loaded a file of secrets.
    os.environ.clear()
    os.environ.update(spec.env)
    new_cell = tier(plan, spec.cwd, control, kept)
    gc.freeze()  # Or each worker's first collection copies the whole heap.
    # Woken to replace a worker, a batch process lets the caller finish its call first.
    defers = module is not None and os.sched_getscheduler(0) == os.SCHED_OTHER
    defers = defers and _schedule(os.SCHED_BATCH)

    def job(channel: int, group: int) -> None:
        if module:
            importing.trust_every_folder()
            worker.rehearse(partial(judge, plan))
            if defers:
                _schedule(os.SCHED_OTHER)
            wire.say(channel, "ready", group)
            worker.serve(channel, module, spec.idle, partial(judge, plan), once=True)
        else:
            wire.say(channel, "ready", group)
            _become(spec.command)

    return new_cell, job


def _schedule(policy: int) -> bool:
    try:
        os.sched_setscheduler(0, policy, os.sched_param(0))
    except OSError:
        return False
    return True


def _import(spec: wire.Spec) -> ModuleType:
    try:
        module = importing.load(spec)
    except KeyError as error:
        hint = "if it is a variable, list it under `sandbox: {env: [...]}`"
        raise KeyError(f"{error} was missing on import; {hint}") from None
    for value in list(vars(module).values()):
        if type(value) is type(_import):
            code = importing.original(value).__code__
            if code.co_flags & _CO_COROUTINE:
                import asyncio  # noqa: F401  (Once here, and not in every worker.)
    return module


@contextmanager
def _until_hangup() -> Iterator[None]:
    """Let the kernel end this process if the application dies during an import that hangs."""
    fd = 0  # A socket on which the application sends nothing.
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        if not os.read(fd, 1):
            os._exit(0)
    yield
    fcntl.fcntl(fd, fcntl.F_SETFL, flags)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, fd)
    os.close(null)


def _with_sources(plan: Plan) -> Plan:
    """Adds the tool's own source, and what it has imported."""
    layout = plan.layout
    files = [file for _, file in loaded_modules() if file and os.path.isfile(file)]
    roots = code_roots(files, layout.runtime, layout.project)
    _, links = traced({os.path.dirname(file) for file in files})
    runtime = (*layout.runtime, *roots)
    return plan._replace(layout=layout._replace(runtime=runtime, links=(*layout.links, *links)))


def _neutralise(control: int) -> list[int]:
    """Disarm what the import left behind. Returns the descriptors that a worker is to keep.

    A file or a connection that the module opened is a way out. Its number stays taken, so that the
    module's object cannot come to mean another file.
    """
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        ignored = number in (signal.SIGPIPE, signal.SIGXFSZ)
        signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
    kept = [0, 1, 2]
    opened = set(map(int, os.listdir("/proc/self/fd"))) - {*kept, control}
    useless = os.open(os.devnull, os.O_PATH)
    for fd in sorted(opened - {useless}):
        os.dup2(useless, fd, inheritable=False)
        kept.append(fd)
    os.close(useless)
    return kept


def _become(command: tuple[str, ...]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)
