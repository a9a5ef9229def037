"""What a tainted run may not do unasked, since what it has read may have misled its model.

It may not destroy, send outward once it has read a secret, or use a value that needs a voucher and
has none. The user's prompts, bound values, `known`, results that vouch and approvals give vouchers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from .._base.identity import RunIdentity
from .._base.outcome import quoted
from .._base.policy import Policy, Tool
from .._base.ticket import Doubt, Grounds
from .state import State

# Past these, a value is not remembered, so a person is asked.
MAX_VOUCHERS = 10_000
_MOST_VOUCHERS_A_RESULT = 2_000
# The most values without a voucher that one question lists.
_MOST_LISTED = 20

# `_vouching` is imported where it is used, since its patterns take a while to compile.


def note(state: State, run: RunIdentity, as_of: float, grounds: Grounds) -> None:
    """Notes what the run had read by tick `as_of`, for the audit trail."""
    own = state.of(run)
    grounds.tainted = own.tainted is not None and own.tainted <= as_of
    grounds.secret = own.secret is not None and own.secret <= as_of


def doubts(
    state: State,
    policy: Policy,
    run: RunIdentity,
    tool: Tool,
    values: Mapping[str, Any],
    as_of: float,
) -> list[Doubt]:
    own, found = state.of(run), []
    if own.tainted is None or own.tainted > as_of:
        return []
    if tool.takes_vouched_values:
        from .._vouching.needs import Vouchers, needs

        vouchers = Vouchers(policy, run.bind, state.facts, state.tree.prompts, as_of)
        lacking = (need for need in needs(tool, values) if not vouchers.cover(need))
        for need in islice(lacking, _MOST_LISTED + 1):
            why = f"{need.label}: nothing vouches for {quoted(need.shown)}"
            found.append(Doubt("unvouched", need.argument.where, why))
        if len(found) > _MOST_LISTED:
            found[-1] = Doubt("unvouched", tool.where, "more values have no voucher")
    if tool.effect == "destroy":
        where = policy.source.cite("tools", tool.name, "effect")
        found.append(Doubt("destroy", where, f"{tool.name} destroys"))
    if own.secret is not None and own.secret <= as_of and tool.sends_outward(values):
        why = f"{tool.name} could carry out a secret that the run has read"
        found.append(Doubt("secret", tool.where, why))
    if found:
        why = f"the run has read untrusted text from {', '.join(own.sources)}"
        found.append(
            Doubt("untrusted_prompt" if run.agent.untrusted_prompt else "tainted", "", why)
        )
    return found


def needs_vouchers(tool: Tool, values: Mapping[str, Any]) -> bool:
    return bool(_vouchers_for(tool, values))


def remember_approved(state: State, tool: Tool, values: Mapping[str, Any]) -> None:
    _remember(state, _vouchers_for(tool, values))


def remember_result(
    state: State, run: RunIdentity, tool: Tool, data: Any, values: Mapping[str, Any]
) -> None:
    from .._vouching import vouchers

    found = vouchers(tool.result, data, values, run.bind)
    _remember(state, islice(found, _MOST_VOUCHERS_A_RESULT))


def _vouchers_for(tool: Tool, values: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not tool.takes_vouched_values:
        return []
    from .._vouching.needs import needs

    return [(need.kind, need.key) for need in needs(tool, values) if need.key is not None]


def _remember(state: State, vouchers: Iterable[tuple[str, str]]) -> None:
    for kind, key in vouchers:
        from .._vouching.needs import voucher_fact

        fact = voucher_fact(kind, key)
        if state.tree.vouchers < MAX_VOUCHERS and state.facts.get(fact) is None:
            state.facts[fact] = state.next_tick()
            state.tree.vouchers += 1
