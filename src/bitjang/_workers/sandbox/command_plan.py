"""Plans the sandbox of one command that is no tool's call. `launch` starts it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence

from ..._base.rule import Protected
from ..._base.sandbox import Sandbox
from ..paths import outermost
from ..protocol import CommandLine, Spec
from ..server_handle import search_path
from ..server_process import LaunchError
from . import git
from .grants import check_tier, for_run, stated
from .interpreter import check_interpreter, warn_of_unseen_environment
from .layout import find_layout, loaded_modules
from .plan import Host, Plan, make_plan
from .planner import environment, make_folders, visible_path


def plan_command(
    command: Sequence[str],
    sandbox: Sandbox,
    protected: Protected | None,
    host: Host,
    env: Mapping[str, str],
    cwd: str | None,
    for_terminal: bool,
) -> tuple[Spec, Plan, CommandLine]:
    """Also makes the plan's folders. Raises Unenforceable, LaunchError or OSError."""
    protected = protected or Protected()
    variables = {**environment(sandbox.env), **env}
    cwd = os.path.realpath(cwd or os.curdir)
    name = os.path.join(cwd, command[0]) if "/" in command[0] else command[0]
    project = [os.path.dirname(protected.policy)] if protected.policy else []
    layout = find_layout(protected, project, loaded_modules())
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
    return spec, plan, CommandLine((program, *command[1:]), cwd, {})
