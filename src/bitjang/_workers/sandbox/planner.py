"""Turns a guard's sandboxed tools into plans, and notices when a plan's files are replaced."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..._base.errors import Problem
from ..._base.rule import Protected
from ..paths import outermost, within_any
from ..protocol import Module, Spec
from . import git
from .grants import check_tier, for_run, stated, with_rules
from .host import this_host
from .layout import find_layout, loaded_modules
from .plan import (
    NO_PROXY_VARIABLES,
    PROXY_VARIABLES,
    Grants,
    Layout,
    Plan,
    Unenforceable,
    is_state,
    listed_folders,
    make_plan,
    writable_link_error,
)

if TYPE_CHECKING:
    from ..._base.policy import Policy, Tool

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PATH = f"{os.path.dirname(sys.executable)}:{_SYSTEM_PATH}"
# The sandbox sets these for itself.
_OWN_VARIABLES = {"TMPDIR", *PROXY_VARIABLES, *NO_PROXY_VARIABLES}


class Planner:
    def __init__(
        self,
        policy: Policy,
        protected: Protected,
        modules: Iterable[Module],
        *,
        will_run: bool = True,
    ) -> None:
        self._policy = policy
        self._tools = [tool for tool in policy.tools.values() if tool.isolation == "sandbox"]
        own_modules = list(modules)
        modules = [*loaded_modules(), *own_modules]
        installed = (f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/")
        # Resolved now, so that no call waits for it.
        self._project_modules = [
            (module, os.path.realpath(module.file))
            for module in modules
            if module.file and not module.file.startswith(installed) and module.name != "__main__"
        ]
        project = [os.path.realpath(policy.folder)]
        named = [policy.source.file] if policy.path else []
        self._layout = find_layout(protected, project, modules, named)
        if not any(tool.function for tool in policy.tools.values()) and not own_modules:
            # Nothing is imported from the policy's folder, unless it is on `sys.path` anyway.
            unused = {*project} - set(map(os.path.realpath, sys.path))
            folders = tuple(path for path in self._layout.import_folders if path not in unused)
            self._layout = self._layout._replace(import_folders=folders)
        self._stated = {tool.name: stated(tool.sandbox) for tool in self._tools}
        # The rules of these tools grant the same in every run.
        self._unbound = {
            tool.name: with_rules(self._stated[tool.name], tool, {})
            for tool in self._tools
            if not tool.bound_names()
        }
        self._writable = outermost(
            root for tool in self._tools for root in self.grants(tool, None).write
        )
        can_write = any(tool.sandbox.write or tool.effect != "read" for tool in self._tools)
        self._git_identity = git.identity(project[0]) if can_write and will_run else ""
        self._plan = functools.lru_cache(64)(functools.partial(_plan, layout=self._layout))

    def problems(self, names: Collection[str]) -> list[Problem]:
        found = []
        for tool in [tool for tool in self._tools if tool.name in names]:
            try:
                self.check(tool)
            except Unenforceable as why:
                keys = ("tools", tool.name, "isolation")
                found.append(self._policy.source.problem(keys, why.message, why.remedy))
        return found

    def check(self, tool: Tool) -> None:
        """Raises Unenforceable if the tool cannot be sandboxed, whatever values a run binds."""
        check_tier(tool.sandbox, this_host())
        grants = self.grants(tool, None)
        # A run may bind hosts later, so this machine must be able to limit the network now.
        bound = sorted({f"${name}" for access in tool.access({}) for name in access.host_names})
        self._plan(grants._replace(hosts=(*grants.hosts, *bound)))
        _check_links(grants, self._writable)

    def grants(self, tool: Tool, bind: Mapping[str, Any] | None) -> Grants:
        """With None for `bind`, what the tool has in every run. Raises Unenforceable."""
        grants = self._unbound.get(tool.name)
        # A caller may pass a narrowed copy of the policy's tool.
        if grants is None or tool is not self._policy.tools[tool.name]:
            grants = with_rules(self._stated[tool.name], tool, bind or {})
        return for_run(grants, tool.sandbox, bind, self._layout.project[0])

    def plan(self, tool: Tool, bind: Mapping[str, Any]) -> Plan:
        """Raises Unenforceable."""
        grants = self.grants(tool, bind)
        _check_links(grants, grants.write)
        return self._plan(grants)

    def prepare(
        self, tool: Tool, bind: Mapping[str, Any], *, is_command: bool
    ) -> tuple[Plan, dict[str, str], Hashable]:
        """Makes a call's folders. Returns its plan, its server's variables and `fingerprint`."""
        plan = self.plan(tool, bind)
        make_folders(plan)
        return plan, environment(() if is_command else tool.sandbox.env), fingerprint(plan)

    def command_environment(self, tool: Tool, plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
        """What a command in the tool's sandbox gets of its caller's variables."""
        names = {"TERM", *tool.sandbox.env} - _OWN_VARIABLES
        return {"PATH": visible_path(plan, env), **{n: env[n] for n in names if n in env}}

    def complete(self, spec: Spec, plan: Plan | None) -> Spec:
        """Returns `spec`, changed so that its worker imports no file that a sandbox could write."""
        exposed = (*self._writable, *(plan.grants.write if plan else ()))
        pins = tuple(module for module, file in self._project_modules if within_any(file, exposed))
        spec = spec._replace(exposed=exposed, pins=pins, trusted=self._layout.protected)
        if plan is None:
            return spec
        return spec._replace(host=plan.host, layout=plan.layout, git_identity=self._git_identity)


def _check_links(grants: Grants, writable: Sequence[str]) -> None:
    for link, _ in grants.links:
        if within_any(link, writable):
            raise writable_link_error(link)


def _plan(grants: Grants, layout: Layout) -> Plan:
    return make_plan(grants, layout, this_host())


def environment(names: Iterable[str]) -> dict[str, str]:
    """The only variables that a sandbox gets. Its worker adds those for TMPDIR and the proxy."""
    return {
        "PATH": _PATH,
        "LANG": "C.UTF-8",
        # git stops at a system configuration that it can see and cannot read.
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        **{name: os.environ[name] for name in names if name in os.environ},
    }


def is_visible(plan: Plan, path: str) -> bool:
    real, grants = os.path.realpath(path), plan.grants
    readable = (*plan.layout.runtime, *grants.read, *grants.write)
    return within_any(real, readable) and not within_any(real, plan.hidden)


def visible_path(plan: Plan, env: Mapping[str, str]) -> str:
    """The folders of the caller's PATH that the sandbox can see, and then the sandbox's own."""
    folders = filter(os.path.isabs, env.get("PATH", "").split(":"))
    visible = (folder for folder in folders if is_visible(plan, folder))
    return ":".join(dict.fromkeys((*visible, *_PATH.split(":"))))


def make_folders(plan: Plan) -> None:
    """Creates the folders that are missing, since a mount or a Landlock rule needs a real one."""
    grants = plan.grants
    caches = (path for path in plan.read_only if path.endswith("/__pycache__"))
    for folder in (*grants.write, *grants.no_new_repositories, *caches, *plan.state_folders):
        if not os.path.lexists(folder) and os.path.realpath(folder) == folder:
            os.makedirs(folder, 0o700 if folder in plan.state_folders else 0o777, exist_ok=True)


def fingerprint(plan: Plan) -> Hashable:
    """Changes when a file that `plan` names is replaced, as by an editor that saves the policy.

    Mounts and rules hold on to files, not to names, so a server that was set up before is stale.
    """
    found: list[Hashable] = []
    grants = plan.grants
    for path in (
        *grants.read,
        *grants.write,
        *plan.read_only,
        *plan.unrenamable,
        *plan.state_folders,
        *plan.hidden,
    ):
        with suppress(OSError):
            status = os.lstat(path)
            found.append((path, status.st_dev, status.st_ino))
    for folder in listed_folders(plan) if plan.state_folders else ():
        with suppress(OSError), os.scandir(folder) as entries:
            others = (entry for entry in entries if not is_state(entry.path, plan.layout.state))
            found.append(frozenset((entry.name, entry.inode()) for entry in others))
    return tuple(found)
