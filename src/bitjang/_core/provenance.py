"""What a tainted run may not do unasked, since what it has read may have misled its model.

It may not destroy, send outward once it has read a secret, call a tool with `approval: tainted`, or
use a value that needs a voucher and has none. The user's prompts, bound values, `known`, results
that vouch, approvals and remembered values give vouchers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._base.approval import Deciders, Evidence, Memo
from .._base.identity import RunIdentity
from .._base.labels import labels_in
from .._base.outcome import Status, quoted
from .._base.policy import Policy, Tool
from .._base.ticket import Doubt, Doubted, Grounds, Ticket
from .._output.ending import CallEnd
from .._rules.names import literal
from .candidate import Candidate
from .state import State

# `_vouching` is imported where it is used, since its patterns take a while to compile.
if TYPE_CHECKING:
    from .._vouching.needs import Need, Vouchers

# Past these, a value is not remembered, so a person is asked.
MAX_VOUCHERS = 10_000
_MOST_VOUCHERS_A_RESULT = 2_000
# Past this many values without a voucher, a question lists only the first of each other argument.
_MOST_LISTED = 20
# The most calls, for each prompt, that may follow a link that nothing vouches for.
MAX_FOLLOWED = 30


def note(state: State, run: RunIdentity, as_of: float, grounds: Grounds) -> None:
    """Notes what the run had read by tick `as_of`, for the audit trail."""
    own = state.of(run)
    grounds.tainted = own.tainted is not None and own.tainted <= as_of
    grounds.secret = own.secret is not None and own.secret <= as_of


def doubts(state: State, candidate: Candidate) -> list[Doubt]:
    run, tool, as_of = candidate.effects.run, candidate.tool, candidate.as_of
    own, source = state.of(run), candidate.effects.policy.source
    if own.tainted is None or own.tainted > as_of:
        return []
    found = _unvouched(state, candidate) if tool.takes_vouched_values else []
    if tool.effect == "destroy":
        where = source.cite("tools", tool.name, "effect")
        found.append(Doubt("destroy", where, f"{tool.name} destroys"))
    if tool.asks_when_tainted:
        where = source.cite("tools", tool.name, "approval")
        found.append(Doubt("when_tainted", where, f"{tool.name} needs approval in a tainted run"))
    if (
        own.secret is not None
        and own.secret <= as_of
        and tool.sends_outward(candidate.checked.values)
    ):
        why = f"{tool.name} could carry out a secret that the run has read"
        found.append(Doubt("secret", tool.where, why))
    if found:
        why = f"the run has read untrusted text from {', '.join(own.sources)}"
        found.append(
            Doubt("untrusted_prompt" if run.agent.untrusted_prompt else "tainted", "", why)
        )
    return found


def _unvouched(state: State, candidate: Candidate) -> list[Doubt]:
    from .._vouching.needs import needs

    vouchers = _vouchers(state, candidate)
    found: list[Doubt] = []
    unlisted: list[Doubt] = []
    seen: set[tuple[str, str, str]] = set()
    doubted: set[str] = set()
    for need in needs(candidate.tool, candidate.checked.values):
        has_room = len(found) < _MOST_LISTED or need.label not in doubted
        same = need.label, need.kind, need.key or repr(need.shown)
        if same in seen or (unlisted and not has_room):
            continue
        seen.add(same)
        if vouchers.cover(need) or _may_follow(state, candidate, need):
            continue
        if has_room:
            why = f"{need.label}: nothing vouches for {quoted(need.shown)}"
            value = Doubted(need.label, need.kind, need.key, need.shown)
            found.append(Doubt("unvouched", need.argument.where, why, repr(value[:3]), value))
            doubted.add(need.label)
        else:
            unlisted = [Doubt("unvouched", candidate.tool.where, "more values have no voucher")]
    return found + unlisted


def _vouchers(state: State, candidate: Candidate) -> Vouchers:
    from .._vouching.needs import Vouchers

    policy, run, tree = candidate.effects.policy, candidate.effects.run, state.tree
    return Vouchers(
        policy=policy,
        bind=run.bind,
        facts=state.facts,
        shared=state.shared,
        prompts=tree.prompts,
        trusts_prompts=not run.root.agent.untrusted_prompt,
        since=tree.rebound_at,
        as_of=candidate.as_of,
        deciders=deciders_of(candidate.tool, run),
        remembers_for=_remembers_for(policy, run),
    )


def _may_follow(state: State, candidate: Candidate, need: Need) -> bool:
    """Whether the URL stood on a page of its own host, which was itself reached on good grounds."""
    if not need.argument.follows or need.kind != "url" or state.tree.followed >= MAX_FOLLOWED:
        return False
    # The choice among a site's links could spell out a secret.
    if state.of(candidate.effects.run).secret is not None:
        return False
    tick = state.facts.get(_link_fact(candidate.tool, need.key))
    return tick is not None and state.tree.rebound_at < tick <= candidate.as_of


def _link_fact(tool: Tool, url: str | None) -> str:
    """A tool with `approvers` follows only from pages that such people let the run read."""
    from .._vouching.needs import fact_name

    return fact_name("link", repr(tool.approvers), url or "")


def deciders_of(tool: Tool, run: RunIdentity) -> Deciders | None:
    if (approvers := tool.approvers) is None:
        return None
    if approvers.but_not is None:
        return Deciders(approvers.roles, [])
    bound = run.bind.get(approvers.but_not)
    given = [each for each in (bound if isinstance(bound, list) else [bound]) if each is not None]
    names = [name for name in map(literal, given) if name and name.strip()]
    # What is no name, such as an object, would equal nobody's and so bar nobody.
    return Deciders(approvers.roles, names if 0 < len(names) == len(given) else None)


def _remembers_for(policy: Policy, run: RunIdentity) -> dict[str, str] | None:
    """The run's `per` values, or None where nothing is remembered."""
    if policy.remember is None or any(each.agent.untrusted_prompt for each in run.chain()):
        return None
    # All the runs that have an empty value would count as one person's.
    if any(run.bind.get(name) in (None, "", [], {}) for name in policy.remember.per):
        return None
    return labels_in(run.bind, policy.remember.per)


def memo_for(policy: Policy, run: RunIdentity, doubts: Sequence[Doubt]) -> Memo | None:
    """What approving "always" would remember: the values that the question names."""
    if policy.remember is None or (per := _remembers_for(policy, run)) is None:
        return None
    doubted = (each.value for each in doubts if each.value is not None)
    values = {(v.kind, v.key): None for v in doubted if v.key and v.kind in policy.remember.kinds}
    return Memo(per, [list(each) for each in values], policy.remember.within) if values else None


def evidence_for(state: State, doubts: Sequence[Doubt]) -> list[Evidence]:
    values = [each.value for each in doubts if each.value is not None]
    if not values:
        return []
    from .._vouching.evidence import origin_of

    return [origin_of(value, state.facts, state.tree.results) for value in values]


def needs_vouchers(tool: Tool, values: Mapping[str, Any]) -> bool:
    if not tool.takes_vouched_values:
        return False
    from .._vouching.needs import needs

    return any(need.key is not None for need in needs(tool, values))


def note_admitted(state: State, candidate: Candidate, ticket: Ticket) -> None:
    """An approval vouches for the call's values. A page that may be followed is noted as such."""
    from .._vouching.needs import host_of, needs

    consent, tree = ticket.grounds.consent, state.tree
    if consent is not None and not consent.presumed:
        note_approved(state, candidate.tool, candidate.checked.values, ticket)
    if not candidate.tool.follows_links:
        return
    wanted = needs(candidate.tool, candidate.checked.values)
    urls = [need for need in wanted if need.argument.follows and need.kind == "url"]
    vouchers = _vouchers(state, candidate)
    unvouched = [need for need in urls if not vouchers.cover(need)]
    followed = [need for need in unvouched if _may_follow(state, candidate, need)]
    tree.followed += bool(followed)
    # With pages of several hosts in one result, nobody can tell which of them wrote a link.
    hosts = {host_of(need.key or "") for need in urls}
    if len(hosts) == 1 and len(followed) == len(unvouched):
        ticket.site = hosts.pop() or None


def note_approved(state: State, tool: Tool, values: Mapping[str, Any], ticket: Ticket) -> None:
    from .._vouching.needs import fact_name, needs

    consent = ticket.grounds.consent
    assert consent is not None
    for kind, key in {(need.kind, need.key) for need in needs(tool, values) if need.key}:
        fact = fact_name("approved", kind, key)
        earlier = state.facts.get(fact)
        if earlier is not None or _has_room(state):
            givers = earlier[1] if earlier and earlier[0] > state.tree.rebound_at else []
            state.facts[fact] = [ticket.tick, [*givers[-7:], [consent.by, consent.roles]]]


def note_result(state: State, run: RunIdentity, tool: Tool, ticket: Ticket, end: CallEnd) -> None:
    """Keeps the values that an `ok` result vouches for, and the links that may be followed."""
    if end.status is not Status.OK or end.output is None or ticket.tick < state.tree.rebound_at:
        return
    from .._vouching import links, vouchers
    from .._vouching.needs import fact_name, host_of

    data = end.output.data
    named = islice(vouchers(tool.result, data, ticket.args, run.bind), _MOST_VOUCHERS_A_RESULT)
    facts = [fact_name("vouch", kind, key) for kind, key in named]
    if ticket.site is not None:
        own = (link for link in links(data) if link and host_of(link) == ticket.site)
        facts += (_link_fact(tool, link) for link in islice(own, _MOST_VOUCHERS_A_RESULT))
    facts = list(dict.fromkeys(facts))
    for fact, tick in zip(facts, state.facts.get_many(facts), strict=True):
        if _has_room(state) if tick is None else tick <= state.tree.rebound_at:
            state.facts[fact] = state.next_tick()


def note_read(state: State, source: str, text: str, secret: bool = False) -> None:
    """Keeps what the model has read, so that a question can show where a value came from."""
    from .._vouching.evidence import keep

    keep(state.facts, state.tree.results, state.next_tick(), source, text, secret)


def _has_room(state: State) -> bool:
    """Counts one more voucher, if the tree may have it."""
    if state.tree.vouchers >= MAX_VOUCHERS:
        return False
    state.tree.vouchers += 1
    return True
