"""Runs one long-lived command in a sandbox, for `bitjang exec` and for MCP servers."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence

from ..._base.policy import Sandbox
from ..._base.rule import Protected
from ..command import Command, LaunchError, start_in
from ..paths import outermost
from ..protocol import CommandLine, Spec
from ..server_handle import Order, ServerHandle, Stream, search_path
from ..waiting import run_blocking
from ..worker_handle import NotStarted
from . import git
from .grants import check_tier, for_run, stated
from .host import this_host
from .interpreter import check_interpreter, warn_of_unseen_environment
from .layout import find_layout, loaded_modules
from .plan import Unenforceable, make_plan
from .planner import environment, make_folders, visible_path


def launch(
    command: Sequence[str],
    sandbox: Sandbox,
    protected: Protected,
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
    variables = {**environment(sandbox.env), **env}
    cwd = os.path.realpath(cwd or os.curdir)
    name = os.path.join(cwd, command[0]) if "/" in command[0] else command[0]
    project = [os.path.dirname(protected.policy)] if protected.policy else []
    try:
        host, layout = this_host(), find_layout(protected, project, loaded_modules())
        check_tier(sandbox, host)
        grants = for_run(stated(sandbox), sandbox, {}, cwd)
        if for_terminal:
            plan = make_plan(grants, layout, host)
            check_interpreter(name, plan, os.environ)
            warn_of_unseen_environment(plan, os.environ)
            if "PATH" not in sandbox.env:
                variables["PATH"] = visible_path(plan, os.environ)
        program = shutil.which(name, path=variables["PATH"]) or shutil.which(name)
        if program is None:
            raise LaunchError(f"{command[0]}: no such program")
        program = os.path.abspath(program)
        itself = stated(Sandbox(read=(program,)))
        grants = grants._replace(read=grants.read + itself.read, links=grants.links + itself.links)
        plan = make_plan(grants, layout, host)
        make_folders(plan)
        spec = Spec(
            variables,
            cwd=cwd,
            path=search_path(),
            exposed=plan.grants.write,
            trusted=outermost((*layout.protected, *layout.installed)),
            host=host,
            layout=layout,
            git_identity=git.identity(cwd) if plan.grants.write else "",
        )
        server = ServerHandle(spec)
        server.start((stdin, stdout, stderr))
    except (Unenforceable, OSError) as error:
        raise LaunchError(str(error)) from None
    line = CommandLine((program, *command[1:]), cwd, {})
    try:
        worker = run_blocking(server.request_worker(Order.of(plan)))
        server.close()
        return run_blocking(
            start_in(worker, line, (), then=server.wait, log_notes=not for_terminal)
        )
    except NotStarted as error:
        server.wait()
        raise LaunchError(f"{command[0]} could not start in the sandbox: {error.cause}") from None
