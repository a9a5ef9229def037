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
        self._with_closed_answers = {
            name for name, agent in policy.agents.items() if not admits_free_text(agent.returns)
        }
        self._with_untrusted_prompts = {
            name for name, agent in policy.agents.items() if agent.untrusted_prompt
        }
        self._free_text_delegations = {
            f"delegate_to_{n}" for n in policy.agents.keys() - self._with_closed_answers
        }
        self._roots: dict[str, str] = {}
        self._read: dict[str, Read] = {}
        # For each run that a delegator narrowed, the tools that were left to it.
        self._narrowed_tools: dict[str, list[str]] = {}

    def note(self, record: Mapping[str, Any]) -> None:
        run = record["run"]
        if record["agent"] in self._with_untrusted_prompts:
            self._has_read(record, Read.UNTRUSTED)
        if record["event"] == "delegate":
            if child := record.get("child"):
                self._roots[child] = self.root(run)
                self._add(child, self.read(run))
                if (tools := record.get("tools")) is None:
                    tools = self._narrowed_tools.get(run)
                if tools is not None:
                    self._narrowed_tools[child] = tools
        elif record["ran"] != "no" and (tool := self._policy.tools.get(record["tool"])):
            # An error taints under any policy, so a later record's `tainted` already covers that.
            read = Read.NOTHING if tool.result.trusted else Read.UNTRUSTED
            read |= Read.SECRET if tool.result.secret else Read.NOTHING
            read |= Read.VOUCHERS if tool.result.vouches else Read.NOTHING
            self._has_read(record, read)
        elif record["ran"] != "no" and record["tool"] in self._free_text_delegations:
            self._has_read(record, Read.UNTRUSTED)

    def read(self, run: str) -> Read:
        """An upper bound, which counts the run's whole tree and the earlier calls of its batch."""
        return self._read.get(run, Read.NOTHING) | self._read.get(self.root(run), Read.NOTHING)

    def root(self, run: str) -> str:
        return self._roots.get(run, run)

    def withheld(self, run: str, tool: str) -> bool:
        return run in self._narrowed_tools and tool not in self._narrowed_tools[run]

    def _has_read(self, record: Mapping[str, Any], read: Read) -> None:
        run = record["run"]
        self._add(run, read)
        if record["agent"] in self._with_closed_answers:
            read &= ~Read.UNTRUSTED
        self._add(self.root(run), read)

    def _add(self, run: str, read: Read) -> None:
        if read:
            self._read[run] = self._read.get(run, Read.NOTHING) | read
