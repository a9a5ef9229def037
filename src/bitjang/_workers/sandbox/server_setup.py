"""Sets a fork server up for `isolation: sandbox`: imports the tool, then prepares the tier."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from types import FunctionType, ModuleType

from .. import protocol, safe_import
from ..process_tree import NewWorker, ProcessTree, WorkerMain
from . import keeper, namespaces
from .confined_process import set_up_tier
from .explain_denial import explain_denial
from .plan import INSIDE, Layout, Plan

_CO_COROUTINE = 0x80
_RECENT_JOBS = 8


def set_up_server(spec: protocol.Spec, control: socket.socket) -> NewWorker:
    """Returns what makes a confined worker for each job."""
    assert spec.host and spec.layout
    layout = spec.layout
    if spec.module:  # A server for commands starts sooner without this.
        from .. import worker
    if spec.host.tier == "namespaces":
        # This needs a single thread, and the tool's import may start more.
        namespaces.enter_user_namespace()
    safe_import.set_up(spec)
    module = None
    if spec.module:
        with _dying_with_application():
            module = _import(spec)
        layout = _with_sources(layout)
    kept = _undo_import_effects(control.fileno())
    # The import may have loaded secrets into the environment, as dotenv does.
    os.environ.clear()
    os.environ.update({**spec.env, INSIDE: "1"})
    new_process = set_up_tier(spec, control, kept)
    gc.freeze()  # Otherwise each worker's first garbage collection copies the whole heap.
    # A batch process does not preempt others when it wakes. So the server forks the next spare
    # without delaying the caller. Each worker goes back to normal scheduling.
    is_normal = os.sched_getscheduler(0) == os.SCHED_OTHER
    is_batch = module is not None and is_normal and _schedule(os.SCHED_BATCH)

    def serve_once(plan: Plan, lingers: bool, channel: int, process_group: int) -> None:
        if module is None:
            protocol.send_json(channel, "ready", process_group)
            _exec(channel)
            return
        safe_import.allow_every_folder()
        on_error = partial(explain_denial, plan)
        worker.rehearse(on_error)
        if is_batch:
            _schedule(os.SCHED_OTHER)
        protocol.send_json(channel, "ready", process_group)
        worker.serve(channel, module, spec.idle, on_error, once=True, lingers=lingers)

    @lru_cache(_RECENT_JOBS)
    def read_job(pickled: bytes) -> protocol.Job:
        job: protocol.Job = pickle.loads(pickled)
        return job._replace(plan=job.plan._replace(layout=layout))

    def new_worker(request: bytes) -> tuple[ProcessTree, WorkerMain]:
        job = read_job(request[protocol.TOKEN :])
        main: WorkerMain = partial(serve_once, job.plan, job.lasts is None)
        process = new_process(job, request[: protocol.TOKEN])
        if job.lasts is not None:
            main = partial(keeper.keep, job.plan, job.lasts, kept, main, process.take_refusals)
        return process, main

    return new_worker


def _schedule(policy: int) -> bool:
    try:
        os.sched_setscheduler(0, policy, os.sched_param(0))
    except OSError:
        return False
    return True


def _import(spec: protocol.Spec) -> ModuleType:
    try:
        module = safe_import.load(spec)
    except KeyError as error:
        hint = "if it is a variable, list it under `sandbox: {env: [...]}`"
        raise KeyError(f"{error} was missing on import; {hint}") from None
    for value in list(vars(module).values()):
        if type(value) is FunctionType:
            code = safe_import.undecorated(value).__code__
            if code.co_flags & _CO_COROUTINE:
                import asyncio  # noqa: F401  (Imported once here, and not by every worker.)
    return module


@contextmanager
def _dying_with_application() -> Iterator[None]:
    """Has the kernel kill this process if the application dies during an import that hangs."""
    # Stdin is a socket on which the application sends nothing, so any event means it closed.
    fd = 0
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


def _with_sources(layout: Layout) -> Layout:
    """Makes the tool's own source readable, with all that it has imported."""
    from .layout import code_roots, loaded_modules, resolve_with_links

    files = [file for _, file in loaded_modules() if file and os.path.isfile(file)]
    roots = code_roots(files, layout.runtime, layout.project)
    _, links = resolve_with_links({os.path.dirname(file) for file in files})
    runtime = (*layout.runtime, *roots)
    return layout._replace(runtime=runtime, links=(*layout.links, *links))


def _undo_import_effects(control: int) -> list[int]:
    """Resets signal handlers and disables open descriptors. Returns those a worker keeps.

    A file or a connection that the tool's module opened would bypass the sandbox. Each is replaced
    with a useless descriptor. Closing it would free its number, and the module's object could then
    come to mean another file.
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


def _exec(channel: int) -> None:
    """Becomes the command that the application sends. Its streams, if any, come first."""
    connection = socket.socket(fileno=channel)
    streams = socket.recv_fds(connection, 1, 3)[1]
    connection.detach()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    line: protocol.CommandLine = pickle.loads(protocol.read(channel))
    os.environ.update(line.env)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(line.cwd)
    except OSError as error:
        raise OSError(f"it cannot enter {line.cwd} ({error.strerror})") from None
    os.execvp(line.words[0], line.words)
