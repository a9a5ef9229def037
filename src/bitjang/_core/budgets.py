"""An agent's limits. What a run uses counts against its ancestors too."""

from __future__ import annotations

import math

from .._base.outcome import Refusal, Status
from .._base.policy import Source, Tool
from .state import Node, Place, Tree


def count_time(tree: Tree, place: Place) -> Node:
    """Brings the active time of a run and its ancestors up to now, and gives the run."""
    node, now = tree.node(place), tree.now
    since, node.active_since = node.active_since, now
    if since is not None and now > since:
        node.active += now - since
    if place.parent is not None:
        count_time(tree, place.parent)
    return node


def pause_time(tree: Tree, place: Place) -> None:
    """The time until the run's next event is spent waiting for a person, or detached."""
    count_time(tree, place)
    skip_time(tree, place)


def skip_time(tree: Tree, place: Place) -> None:
    """The time since the run's last event was spent waiting for a person."""
    for each in place.chain():
        tree.node(each).active_since = None


def time_left(tree: Tree, place: Place) -> float:
    return min(
        (
            limit - tree.node(each).active
            for each in place.chain()
            if (limit := each.agent.limits.duration) is not None
        ),
        default=math.inf,
    )


def spent(source: Source, place: Place, limit: str, message: str) -> Refusal:
    return Refusal(
        Status.LIMITED,
        "limit",
        f"{place.agent.name} {message}",
        source.cite("agents", place.agent.name, "limits", limit),
        f"raise limits.{limit} if the work needs more",
        halts=place.id,
    )


def need_call(tree: Tree, source: Source, place: Place, tool: Tool) -> None:
    """Raises unless there is room for one more call. It changes nothing."""
    node, limits = tree.node(place), place.agent.limits
    if limits.calls is not None and node.calls >= limits.calls:
        raise spent(source, place, "calls", f"has made its {limits.calls} tool calls")
    if limits.duration is not None or limits.tokens is not None or limits.cost is not None:
        _need_meters(tree, source, place, margin=False)
        if node.turns == 0 and (limits.tokens is not None or limits.cost is not None):
            raise Refusal(
                Status.LIMITED,
                "limit",
                "no model turn was recorded, so the limit on tokens or cost cannot be enforced",
                source.cite("agents", place.agent.name, "limits"),
                "call run.record_turn after each model response",
            )
    if tool.max_calls is not None and node.calls_by_tool.get(tool.name, 0) >= tool.max_calls:
        raise Refusal(
            Status.LIMITED,
            "max_calls",
            f"{tool.name} has been called {tool.max_calls} times, the most for one run",
            source.cite("tools", tool.name, "max_calls"),
            "raise max_calls if the work needs more",
        )
    if place.parent is not None:
        need_call(tree, source, place.parent, tool)


def count_call(tree: Tree, place: Place, tool: Tool, amount: int = 1) -> None:
    node = tree.node(place)
    node.calls += amount
    node.calls_by_tool[tool.name] = node.calls_by_tool.get(tool.name, 0) + amount
    if place.parent is not None:
        count_call(tree, place.parent, tool, amount)


def need_turn(tree: Tree, source: Source, place: Place) -> None:
    """Raises unless there is something left to spend on asking the model again."""
    _need_iterations(tree, source, place, 1)
    for each in place.chain():
        _need_meters(tree, source, each, margin=True)


def count_turn(
    tree: Tree, source: Source, place: Place, model: str, tokens: int | None, cost: float | None
) -> None:
    """Counts a turn that has been paid for, then raises if it went past a limit."""
    tree.node(place).iterations += 1
    for each in place.chain():
        node = tree.node(each)
        node.turns += 1
        node.tokens += tokens or 0
        node.cost += cost or 0.0
    for each in reversed(list(place.chain())):
        limits = each.agent.limits
        if tokens is None and limits.tokens is not None:
            raise spent(source, each, "tokens", f"has a token limit, but {model} gave no usage")
        if cost is None and limits.cost is not None:
            refusal = spent(source, each, "cost", f"has a cost limit, but {model} has no price")
            refusal.remedy = "give its price under `prices`, and use a server that reports usage"
            raise refusal
        _need_meters(tree, source, each, margin=False)
    _need_iterations(tree, source, place, 0)


def _need_iterations(tree: Tree, source: Source, place: Place, more: int) -> None:
    limit = place.agent.limits.iterations
    if limit is not None and tree.node(place).iterations + more > limit:
        raise spent(source, place, "iterations", f"has used its {limit} iterations")


def _need_meters(tree: Tree, source: Source, place: Place, *, margin: bool) -> None:
    """With `margin`, having used exactly the limit is too much."""
    node, limits = tree.node(place), place.agent.limits
    running = 0 if node.active_since is None else max(0, tree.now - node.active_since)
    for name, used, limit, unit in (
        ("tokens", node.tokens, limits.tokens, "tokens"),
        ("cost", round(node.cost, 9), limits.cost, "USD"),
        ("duration", node.active + running, limits.duration, "s"),
    ):
        if limit is not None and (used > limit or (margin and used == limit)):
            message = f"has spent its {name} limit ({used:.8g} of {limit:.8g} {unit})"
            raise spent(source, place, name, message)
