"""What the MCP proxy needs of a run and its services, beyond what the other entry points do."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import cast

from .._base.errors import PolicyError, Problem
from .._base.policy import Agent, Policy
from .._core.call import GuardedCall
from .._output.secrets import Secrets
from .driver import drive
from .services import Services
from .session import Session
from .snapshot import Snapshot

__all__ = ["GuardedCall", "ProxyServices", "ProxySession"]


class ProxyServices(Services):
    """A policy in which `check` finds a problem does not load, at the start or at a reload."""

    def __init__(self, policy: str, check: Callable[[Policy], Iterable[Problem]]) -> None:
        super().__init__(policy, hosted=True)
        self._check = check
        if problems := list(check(self.policy)):
            self.close()
            raise PolicyError(problems)

    def _read_again(self) -> Snapshot:
        new = super()._read_again()
        if problems := list(self._check(new.policy)):
            new.close()
            raise PolicyError(problems)
        return new


class ProxySession(Session):
    @classmethod
    def open(cls, services: Services, agent: str, id: str | None = None) -> ProxySession:
        """The run of a client whose prompts, and whose other tools, the proxy cannot see."""
        past = "the conversation (which a proxy cannot see)"
        steps = cls.start(
            services, agent, id=id, tainted_by=past, uncapped=True, sees_all_calls=False
        )
        return cast(ProxySession, drive(steps))

    def rights(self) -> tuple[Snapshot, Agent]:
        """Both are of one reading of the policy, though another thread may be reloading it."""
        effects = self._effects
        return effects.snapshot, effects.run.agent

    def secrets(self) -> Secrets:
        """A server can quote these outside any result, as in a log message or a question."""
        return self._effects.secrets()
