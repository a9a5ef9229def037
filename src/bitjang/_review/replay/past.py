"""What each run had done before a call, as the edited policy would see it."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any

from ..._arguments.answers import admits_free_text
from ..._base.policy import Policy


class Read(Flag):
    NOTHING = 0
    UNTRUSTED = auto()
    SECRET = auto()
    VOUCHERS = auto()


class Past:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._quarantined = {
            name for name, agent in policy.agents.items() if not admits_free_text(agent.returns)
        }
        self._public = {name for name, agent in policy.agents.items() if agent.untrusted_prompt}
        self._free_text = {f"delegate_to_{n}" for n in policy.agents.keys() - self._quarantined}
        self._roots: dict[str, str] = {}
        self._read: dict[str, Read] = {}
        # For each run that a delegator narrowed, the tools that were left to it.
        self._ceilings: dict[str, list[str]] = {}

    def note(self, record: Mapping[str, Any]) -> None:
        run = record["run"]
        if record["agent"] in self._public:
            self._has_read(record, Read.UNTRUSTED)
        if record["event"] == "delegate":
            if child := record.get("child"):
                self._roots[child] = self._roots.get(run, run)
                self._add(child, self.read(run))
                if (tools := record.get("tools")) is None:
                    tools = self._ceilings.get(run)
                if tools is not None:
                    self._ceilings[child] = tools
        elif record["ran"] != "no" and (tool := self._policy.tools.get(record["tool"])):
            # Errors taint too, but under any policy, so the record's own word covers them.
            read = Read.NOTHING if tool.result.trusted else Read.UNTRUSTED
            read |= Read.SECRET if tool.result.secret else Read.NOTHING
            read |= Read.VOUCHERS if tool.result.vouches else Read.NOTHING
            self._has_read(record, read)
        elif record["ran"] != "no" and record["tool"] in self._free_text:
            self._has_read(record, Read.UNTRUSTED)

    def read(self, run: str) -> Read:
        """At most this: it includes the run's relatives, and the earlier calls of its own batch."""
        root = self._roots.get(run, run)
        return self._read.get(run, Read.NOTHING) | self._read.get(root, Read.NOTHING)

    def withheld(self, run: str, tool: str) -> bool:
        return run in self._ceilings and tool not in self._ceilings[run]

    def _has_read(self, record: Mapping[str, Any], read: Read) -> None:
        run = record["run"]
        self._add(run, read)
        if record["agent"] in self._quarantined:
            read &= ~Read.UNTRUSTED
        self._add(self._roots.get(run, run), read)

    def _add(self, run: str, read: Read) -> None:
        if read:
            self._read[run] = self._read.get(run, Read.NOTHING) | read
