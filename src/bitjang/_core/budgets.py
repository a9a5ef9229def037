"""An agent's limits. What a run uses counts against its ancestors too."""

from __future__ import annotations

import math

from .._base.identity import RunIdentity
from .._base.outcome import Refusal, Status
from .._base.policy import Source, Tool
from .state import State


def count_time(state: State, run: RunIdentity) -> None:
    """Brings the active time of a run and its ancestors up to now."""
    used, now = state.of(run), state.now
    since, used.active_since = used.active_since, now
    if since is not None and now > since:
        used.active += now - since
    if run.parent is not None:
        count_time(state, run.parent)


def pause_time(state: State, run: RunIdentity) -> None:
    """Stops the run's clock until its next event, since it waits for a person or is detached."""
    count_time(state, run)
    skip_time(state, run)


def skip_time(state: State, run: RunIdentity) -> None:
    """Leaves out the time since the run's last event, which it spent waiting for a person."""
    for each in run.chain():
        state.of(each).active_since = None


def time_left(state: State, run: RunIdentity) -> float:
    return min(
        (
            limit - state.of(each).active
            for each in run.chain()
            if (limit := each.agent.limits.duration) is not None
        ),
        default=math.inf,
    )


def _spent(source: Source, run: RunIdentity, limit: str, message: str) -> Refusal:
    return Refusal(
        Status.LIMITED,
        "limit",
        f"{run.agent.name} {message}",
        source.cite("agents", run.agent.name, "limits", limit),
        f"raise limits.{limit} if the work needs more",
        halts=run.id,
        pauses=limit == "iterations" and run.agent.on_limit == "pause",
    )


def need_call(state: State, source: Source, run: RunIdentity, tool: Tool) -> None:
    """Raises unless there is room for one more call. It changes nothing."""
    used, limits = state.of(run), run.agent.limits
    if limits.calls is not None and used.calls >= limits.calls:
        raise _spent(source, run, "calls", f"has made its {limits.calls} tool calls")
    if limits.duration is not None or limits.tokens is not None or limits.cost is not None:
        _need_tokens_cost_and_time(state, source, run, margin=False)
        if used.turns == 0 and (limits.tokens is not None or limits.cost is not None):
            raise Refusal(
                Status.LIMITED,
                "limit",
                "no model turn was recorded, so the limit on tokens or cost cannot be enforced",
                source.cite("agents", run.agent.name, "limits"),
                "call run.record_turn after each model response",
            )
    if tool.max_calls is not None and used.calls_by_tool.get(tool.name, 0) >= tool.max_calls:
        raise Refusal(
            Status.LIMITED,
            "max_calls",
            f"{tool.name} has been called {tool.max_calls} times, the most for one run",
            source.cite("tools", tool.name, "max_calls"),
            "raise max_calls if the work needs more",
        )
    if run.parent is not None:
        need_call(state, source, run.parent, tool)


def count_call(state: State, run: RunIdentity, tool: Tool, amount: int = 1) -> None:
    used = state.of(run)
    used.calls += amount
    used.calls_by_tool[tool.name] = used.calls_by_tool.get(tool.name, 0) + amount
    if run.parent is not None:
        count_call(state, run.parent, tool, amount)


def need_turn(state: State, source: Source, run: RunIdentity) -> None:
    """Raises unless there is something left to spend on asking the model again."""
    _need_iterations(state, source, run, 1)
    for each in run.chain():
        _need_tokens_cost_and_time(state, source, each, margin=True)


def count_turn(
    state: State,
    source: Source,
    run: RunIdentity,
    model: str,
    tokens: int | None,
    cost: float | None,
) -> None:
    """Counts a turn that has been paid for, then raises if it went past a limit."""
    state.of(run).iterations += 1
    for each in run.chain():
        used = state.of(each)
        used.turns += 1
        used.tokens += tokens or 0
        used.cost += cost or 0.0
    for each in reversed(list(run.chain())):
        limits = each.agent.limits
        if tokens is None and limits.tokens is not None:
            raise _spent(source, each, "tokens", f"has a token limit, but {model} gave no usage")
        if cost is None and limits.cost is not None:
            refusal = _spent(source, each, "cost", f"has a cost limit, but {model} has no price")
            refusal.remedy = "give its price under `prices`, and use a server that reports usage"
            raise refusal
        _need_tokens_cost_and_time(state, source, each, margin=False)
    _need_iterations(state, source, run, 0)


def _need_iterations(state: State, source: Source, run: RunIdentity, more: int) -> None:
    limit = run.agent.limits.iterations
    if limit is not None and state.of(run).iterations + more > limit:
        raise _spent(source, run, "iterations", f"has used its {limit} iterations")


def _need_tokens_cost_and_time(
    state: State, source: Source, run: RunIdentity, *, margin: bool
) -> None:
    """With `margin`, having used exactly the limit is too much."""
    used, limits = state.of(run), run.agent.limits
    running = 0 if used.active_since is None else max(0, state.now - used.active_since)
    for name, amount, limit, unit in (
        ("tokens", used.tokens, limits.tokens, "tokens"),
        ("cost", round(used.cost, 9), limits.cost, "USD"),
        ("duration", used.active + running, limits.duration, "s"),
    ):
        if limit is not None and (amount > limit or (margin and amount == limit)):
            message = f"has spent its {name} limit ({amount:.8g} of {limit:.8g} {unit})"
            raise _spent(source, run, name, message)
