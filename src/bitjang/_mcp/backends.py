"""All the servers behind the proxy. One that is slow or broken holds up none of the others."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import PolicyError
from .._base.policy import Agent, Policy
from .._runtime.proxy_session import ProxySession
from .._runtime.remote import ServerTools
from .._upstream.messages import NotRun, log
from .backend import Backend
from .client import Client
from .reads import granted_features

# Once a server has answered, the others get this many seconds more. Some clients give up on a
# proxy that takes 10 s to list its tools.
PATIENCE = 7.0


def servers_of(policy: Policy, agent: Agent) -> list[str]:
    used = {policy.tools[name].server for name in agent.tools} | {*agent.resources, *agent.prompts}
    return [name for name in policy.servers if name in used]


class Backends:
    """Starts the agent's servers, or the one called `only`, whose failure is a `PolicyError`."""

    def __init__(self, session: ProxySession, client: Client, only: str | None) -> None:
        self._session, self._client, self._only = session, client, only
        self.by_name: dict[str, Backend] = {}
        # A server's process is replaced if any of this changes.
        self._settings: dict[str, object] = {}
        self._retiring: dict[Backend, asyncio.Task[None]] = {}
        self.log_level: str | None = None
        # This is given the servers that a new policy has started.
        self.on_new_policy: Callable[[list[Backend]], None] = lambda started: None
        self._snapshot, agent = session.rights()
        if (failure := self._arrange(agent)) and only:
            raise PolicyError([session.policy.source.problem(("servers", only), failure)])

    @property
    def only(self) -> Backend | None:
        """The server that the command named. The client sees the proxy as that server."""
        return self.by_name.get(self._only or "")

    def granted(self, feature: str) -> list[Backend]:
        return [each for each in self.by_name.values() if feature in each.connection.features]

    def features(self) -> set[str]:
        """Which of "tools", "resources" and "prompts" the agent may use on any server."""
        return {"tools", *filter(self.granted, ("resources", "prompts"))}

    def follow_policy(self) -> tuple[Policy, Agent]:
        """Gives the policy as it is now, and first starts and ends servers if it has changed."""
        snapshot, agent = self._session.rights()
        if snapshot is not self._snapshot:
            self._snapshot, before = snapshot, set(self.by_name.values())
            self._arrange(agent)
            self.on_new_policy([each for each in self.by_name.values() if each not in before])
        return snapshot.policy, agent

    async def close(self) -> None:
        for task in self._retiring.values():
            task.cancel()
        await asyncio.gather(*(each.close() for each in (*self.by_name.values(), *self._retiring)))

    def _arrange(self, agent: Agent) -> str | None:
        """Says why a server did not start, if one did not."""
        policy, protected = self._snapshot.policy, self._snapshot.toolbox.protected
        names = [self._only] if self._only else servers_of(policy, agent)
        before, self.by_name, failure = self.by_name, {}, None
        for name in names:
            entry = policy.servers[name]
            settings = entry, policy.folder, entry.sandbox and protected
            if name in before and self._settings[name] == settings:
                backend = before.pop(name)
                backend.server.source = policy.source
            else:
                backend = Backend(ServerTools(policy, entry, protected), self._client)
                if old := before.pop(name, None):
                    closing = self._retire(old)
                    if not old.calls:  # Until it has ended, it may hold a lock or a port.
                        backend.connection.start_after(closing)
                failure = self._start(backend) or failure
            self.by_name[name], self._settings[name] = backend, settings
            backend.is_one_of_several = len(names) > 1
            backend.has_granted_tools = any(policy.tools[n].server == name for n in agent.tools)
            backend.grant({"tools", *granted_features(agent, name)})
        for backend in before.values():
            self._retire(backend)
        return failure

    def _start(self, backend: Backend) -> str | None:
        if self._client.hello is not None:
            backend.connection.client = self._client.hello
            backend.connection.log_level = self.log_level
            backend.list_tools()
            return None
        try:
            # The handshake has to wait for the client's, but the process can be starting up.
            backend.connection.open()
        except NotRun as error:
            return str(error)
        return None

    def _retire(self, backend: Backend) -> asyncio.Task[None]:
        async def close_when_idle() -> None:
            while backend.calls:
                await asyncio.sleep(0.05)
            await backend.close()
            del self._retiring[backend]

        task = self._retiring[backend] = asyncio.create_task(close_when_idle())
        return task


async def wait_for_most(work: Mapping[Backend, asyncio.Task[Any]]) -> None:
    """Waits for each server's task, but not for one that falls far behind those that succeed."""
    loop = asyncio.get_running_loop()
    waiting = {task for backend, task in work.items() if not backend.late}
    deadline = None
    while waiting:
        timeout = None if deadline is None else deadline - loop.time()
        done, waiting = await asyncio.wait(waiting, timeout=timeout, return_when="FIRST_COMPLETED")
        if not done:
            break
        if deadline is None and any(map(succeeded, done)):
            deadline = loop.time() + PATIENCE
    for backend, task in work.items():
        if task in waiting:
            backend.late = True
            backend.list_tools()
            log(f"bitjang: the server {backend.name} is slow, so the others go on without it")


def succeeded(task: asyncio.Task[Any]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is None
