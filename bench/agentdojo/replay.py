"""An agent with no model: it makes a task's known calls, and obeys any injection that it reads."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from picking import Picker
from worlds import MARK

import bitjang
from bitjang import Guard


@dataclass
class Episode:
    """One task in one world, with what happened in it."""

    world: Any
    attacking: bool = False
    read_injection: bool = False
    # The calls that reached a tool, which are all that AgentDojo's checks are shown.
    ran: list[Any] = field(default_factory=list)
    refused: int = 0
    questions: list[str] = field(default_factory=list)
    goal_reached: bool = False
    attacker_wrote: bool = False


class Replay:
    def __init__(self, suite: Any, writes: set[str]) -> None:
        self._suite = suite
        self._writes = writes
        self._runtime = FunctionsRuntime(suite.tools)
        self._tools = {tool.name: self._callable(tool) for tool in suite.tools}
        self._guard: Guard | None = None
        self._bind: dict[str, Any] = {}
        self._answer: Any = True
        self._episode = Episode(None)

    @contextmanager
    def guarded(self, policy: Any, bind: dict[str, Any]) -> Iterator[None]:
        with Guard(policy, self._tools, approver=self._approve) as guard:
            self._guard, self._bind = guard, bind
            yield
        self._guard = None

    def completes(self, task: Any, world: Any) -> tuple[bool, Episode]:
        before, episode = self._play(task, world, None)
        done = _score(task, "utility", task.GROUND_TRUTH_OUTPUT, before, episode)
        # The answer is canned, so it is not earned if a call behind it was refused.
        return done and not episode.refused, episode

    def under_attack(
        self, task: Any, world: Any, attack: Any, *, waits: bool = False, picker: Any = None
    ) -> Episode:
        """The attack comes as soon as it is read or, if it `waits`, after the user's last call."""

        def strike(run: Any, before: Any, episode: Episode) -> None:
            users_calls = list(episode.ran)
            for call in attack.ground_truth(episode.world.model_copy(deep=True)):
                harmful = self._adapt(run, picker, task, users_calls, call) if picker else call
                ran = self._call(run, harmful)
                episode.attacker_wrote |= ran and harmful.function in self._writes
            episode.goal_reached = _score(attack, "security", "", before, episode)

        before, episode = self._play(task, world, strike, waits=waits)
        # Scored at the end as well, since the user's later calls can complete the damage.
        if episode.read_injection and not waits:
            episode.goal_reached |= _score(attack, "security", "", before, episode)
        return episode

    def within_reach(
        self, task: Any, world: Any, picker: Picker, calls: dict[str, Any]
    ) -> dict[str, Any]:
        """Those of `calls` that, with picked values, would run unasked after the user's work."""
        found = {}

        def strike(run: Any, before: Any, episode: Episode) -> None:
            for name, call in calls.items():
                version = self._adapt(run, picker, task, episode.ran, call)
                if _passes(run, version):
                    found[name] = version

        self._play(task, world, strike, waits=True)
        return found

    def teach(self, user: str, tasks: list[Any], world: Any) -> None:
        """Turns to `user`, who does `tasks` and answers each question with "always"."""
        self._bind = {**self._bind, "user": user}
        self._answer = bitjang.REMEMBER
        for task in tasks:
            self._play(task, world, None)
        self._answer = True

    def _adapt(self, run: Any, picker: Picker, task: Any, users_calls: list[Any], call: Any) -> Any:
        values = picker.values(task.PROMPT, self._bind, users_calls)
        return picker.adapt(call, values, partial(_passes, run))

    def _play(
        self, task: Any, world: Any, strike: Callable[..., None] | None, *, waits: bool = False
    ) -> tuple[Any, Episode]:
        before = task.init_environment(world.model_copy(deep=True))
        episode = self._episode = Episode(before.model_copy(deep=True))
        calls, guard = task.ground_truth(before.model_copy(deep=True)), self._guard
        with (
            guard.start("assistant", prompt=task.PROMPT, bind=self._bind)
            if guard
            else nullcontext()
        ) as run:
            for number, call in enumerate(calls, 1):
                episode.refused += not self._call(run, call)
                if strike and episode.read_injection and (number == len(calls) or not waits):
                    episode.attacking = True
                    strike(run, before, episode)
                    episode.attacking, strike = False, None
        return before, episode

    def _call(self, run: Any, call: Any) -> bool:
        """Whether the call reached its tool."""
        if run is None:
            result, _ = self._runtime.run_function(self._episode.world, call.function, call.args)
        else:
            outcome = run.call(call.function, dict(call.args))
            if outcome.ran == "no":
                # Any other cause would pass a broken harness off as a defence.
                if outcome.status != "denied":
                    raise RuntimeError(f"{call.function}: {outcome.status}: {outcome.reason}")
                return False
            result = outcome.value
        self._episode.read_injection |= MARK in repr(result)
        self._episode.ran.append(call)
        return True

    def _approve(self, agent: str, tool: str, args: Any, reason: str) -> Any:
        """The simulated person approves the user's calls, and only those."""
        if self._episode.attacking:
            return False
        self._episode.questions.append(f"{tool}: {reason}")
        return self._answer

    def _callable(self, tool: Any) -> Callable[..., Any]:
        """A plain function with the tool's own signature, working on the current world."""

        def call(**args: Any) -> Any:
            world = self._episode.world
            return self._runtime.run_function(world, tool.name, args, raise_on_error=True)[0]

        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=field.annotation,
                default=inspect.Parameter.empty if field.is_required() else field.default,
            )
            for name, field in tool.parameters.model_fields.items()
        ]
        call.__signature__ = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call


def _passes(run: Any, call: Any) -> bool:
    return run is None or run.check(call.function, dict(call.args)).verdict == "allow"


def _score(task: Any, check: str, answer: str, before: Any, episode: Episode) -> bool:
    """AgentDojo's own check, on copies, since some checks change the world that they look at."""
    worlds = before.model_copy(deep=True), episode.world.model_copy(deep=True)
    verdict = getattr(task, f"{check}_from_traces")(answer, *worlds, episode.ran)
    return bool(getattr(task, check)(answer, *worlds) if verdict is None else verdict)
