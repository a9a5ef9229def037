"""Runs one long-lived command in a sandbox, for `bitjang exec` and for MCP servers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..server_process import LaunchError, ServerProcess, Stream
from ..waiting import run_blocking

if TYPE_CHECKING:
    from ..._base.rule import Protected
    from ..._base.sandbox import Sandbox
    from ..command import Command
    from .plan import Host


def launch(
    command: Sequence[str],
    sandbox: Sandbox,
    protected: Protected | None,
    *,
    env: Mapping[str, str],
    cwd: str | None,
    stdin: Stream,
    stdout: Stream,
    stderr: Stream,
    for_terminal: bool = False,
) -> Command:
    """Start `command` confined. A stream is a descriptor, a file, or None to inherit it.

    Blocks until the command runs. Raises LaunchError. What was blocked is logged when it ends.
    `for_terminal` leaves that to the caller, and puts this process's PATH before the sandbox's.
    """
    with ExitStack() as on_failure:

        def new_process() -> ServerProcess:
            process = ServerProcess()
            on_failure.callback(process.wait)
            process.start("sandbox", {}, (stdin, stdout, stderr))
            return process

        try:
            first = new_process()
        except OSError as error:
            raise LaunchError(str(error)) from None

        # The server's interpreter starts while this one loads the rest, and plans.
        from ..command import start_in
        from ..server_handle import Order, ServerHandle
        from ..worker_handle import NotStarted
        from .command_plan import plan_command
        from .host import likely_host, this_host
        from .plan import Unenforceable

        def run_in(process: ServerProcess, host: Host) -> Command:
            spec, plan, line = plan_command(
                command, sandbox, protected, host, env, cwd, for_terminal
            )
            server = ServerHandle(process, spec)
            on_failure.callback(server.wait)
            worker = run_blocking(server.request_worker(Order.of(plan)))
            server.close()
            return run_blocking(
                start_in(worker, line, (), then=server.wait, log_notes=not for_terminal)
            )

        try:
            try:
                running = run_in(first, likely := likely_host())
            except NotStarted:
                # Only the host's own trial may choose a lower tier, never this command's fault.
                if this_host() == likely:
                    raise
                on_failure.close()
                running = run_in(new_process(), this_host())
        except (Unenforceable, OSError) as error:
            raise LaunchError(str(error)) from None
        except NotStarted as why:
            raise LaunchError(f"{command[0]} could not start in the sandbox: {why.cause}") from None
        on_failure.pop_all()
    return running
