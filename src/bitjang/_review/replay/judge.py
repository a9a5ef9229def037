"""Decides each recorded call again. If that depends on what the trail lacks, it is `unknown`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from ..._base.outcome import Decision, Verdict
from ..._base.policy import Policy, Tool
from ..._runtime.inspection import Inspector, Judged
from ..records import VOUCHER_CODES, Record
from . import business
from .past import Past, Read
from .recorded import Sent, Unknowable, has_checked_args, recover

# A record of release 0.1 has no `codes`, and only its words give them.
_CODES_IN_WORDS = {
    "unlisted_argument": "is not an argument that may be sent",
    "unvouched": "nothing vouches for",
    "untrusted_prompt": "untrusted text from its prompt",
}


class Judgement(NamedTuple):
    """`apart`: no rule of the policy decided it, but a limit, a halt or a malformed argument."""

    kind: Literal["same", "changed", "unknown", "apart"]
    record: Record
    verdict: str = ""
    reason: str = ""


def replay(inspector: Inspector, records: Iterable[Record]) -> Iterator[Judgement]:
    """One judgement for each call and each delegation."""
    policy, sums = inspector.policy, business.Business()
    past, inspector = Past(policy), inspector.without_business_rules()
    for record in records:
        if record.get("event") not in ("result", "delegate"):
            continue
        try:
            name = record.get("tool")
            tool = policy.tools.get(name) if isinstance(name, str) else None
            by_totals = sums.by_totals(record, tool, past.root(record["run"])) if tool else None
            judgement = _judge(inspector, record, past, by_totals)
            past.note(record)
        except (KeyError, TypeError, AttributeError, ValueError):
            judgement = Judgement("unknown", record, reason="the record is malformed")
        yield judgement


def _judge(
    inspector: Inspector, record: Record, past: Past, by_totals: Decision | Unknowable | None
) -> Judgement:
    policy = inspector.policy
    if record["event"] == "result" and not _decided_by_a_rule(policy, record, past):
        return Judgement("apart", record)
    if record["policy"] == policy.hash:
        return Judgement("same", record)
    try:
        if record["event"] == "delegate":
            decision = _delegation(inspector, record)
        elif record["effect"] and "/" in record["tool"]:
            decision = _server_read(policy, record)
        else:
            decision = _call(inspector, record, past, by_totals)
    except Unknowable as gap:
        return Judgement("unknown", record, reason=str(gap))
    # While an earlier write's effect is unknown, the call asks whatever its rules say.
    held = record.get("cause") == "unknown_effect" and decision.verdict is Verdict.ALLOW
    if held or decision.verdict == record["verdict"]:
        return Judgement("same", record)
    return Judgement("changed", record, decision.verdict, decision.reason)


def _decided_by_a_rule(policy: Policy, record: Record, past: Past) -> bool:
    tool, cause = record["tool"], record.get("cause")
    if record.get("replayed") or not isinstance(tool, str):
        return False
    # The `delegate` record stands for this call.
    if record["effect"] and tool.startswith("delegate_to_") and tool not in policy.tools:
        return False
    if has_checked_args(record):
        return True
    if cause == "argument":
        return "unlisted_argument" in _codes(record)
    return cause in ("rule", "unlisted_tool") and not past.withheld(record["run"], tool)


def _codes(record: Record) -> Collection[str]:
    if "codes" in record:
        return list(record["codes"])
    words = f"{record.get('reason')} {record.get('observed')}"
    return [code for code, said in _CODES_IN_WORDS.items() if said in words]


def _delegation(inspector: Inspector, record: Record) -> Decision:
    decision = inspector.delegation(record["agent"], record["delegate"], record["tools"])
    if decision.verdict is Verdict.ALLOW and record["verdict"] == "deny" and record.get("parent"):
        raise Unknowable("it may have been refused for its depth, or by a delegator's narrowing")
    return decision


def _server_read(policy: Policy, record: Record) -> Decision:
    """The proxy records a read of a resource or a prompt as a call of SERVER/METHOD."""
    agent = record["agent"]
    server, _, method = record["tool"].partition("/")
    of_prompt = method == "prompts/get" or record["args"].get("ref", {}).get("type") == "ref/prompt"
    feature = "prompts" if of_prompt else "resources"
    where = policy.source.cite("agents", agent, feature)
    if server in getattr(policy.agents.get(agent), feature, ()):
        return Decision(Verdict.ALLOW, f"{where}: allowed")
    return Decision(Verdict.DENY, f"{where}: {agent} may not read the {feature} of {server}")


def _call(
    inspector: Inspector, record: Record, past: Past, by_totals: Decision | Unknowable | None
) -> Decision:
    policy, agent, name = inspector.policy, record["agent"], record["tool"]
    if agent not in policy.agents or name not in policy.agents[agent].tools:
        return inspector.decide(agent, name, {})
    tool = policy.tools[name]
    sent = recover(record, tool)
    judge = partial(inspector.judge, agent, name, sent.args, bind=sent.bind)
    read = past.read(record["run"])
    # Where the record and the edited policy disagree on what the run had read, either may be right.
    taints = {bool(record["tainted"]), Read.UNTRUSTED in read}
    if policy.agents[agent].untrusted_prompt:
        taints = {True}
    secrets = {bool(record.get("secret")), Read.SECRET in read}
    judged = [judge(tainted=tainted, secret=secret) for tainted in taints for secret in secrets]
    decision = judged[0].decision
    # An unbound name allows nothing, so it can only have caused a refusal.
    if sent.unbound and decision.verdict is Verdict.DENY:
        names = ", ".join(f"${each}" for each in sent.unbound)
        raise Unknowable(f"the trail does not hold the value of {names}")
    if record.get("cause") == "rule" and record["verdict"] == "deny" != decision.verdict:
        _check_refused_value_is_recorded(record, tool, sent)
    if decision.verdict is Verdict.DENY:
        return decision
    objection = business.judge(
        record, replace(tool, requires=()) if policy.observe else tool, by_totals
    )
    if objection is not None and objection.verdict is Verdict.DENY:
        return objection
    if tool.validator is not None and not policy.observe:
        raise Unknowable(f"its validator, {tool.validator}, is never called in a replay")
    if objection is not None:
        return objection
    if any(each.decision.verdict != decision.verdict for each in judged):
        raise Unknowable("it depends on whether the run had read something untrusted or secret")
    if True not in taints or policy.observe:
        return decision
    if record.get("vouching") == policy.vouching_digest and record["verdict"] != "deny":
        # Nothing that vouches has been edited, so what the run found then still stands.
        asks = set(judged[0].codes) - VOUCHER_CODES
        if not asks and "unvouched" not in _codes(record):
            return Decision(Verdict.ALLOW, f"{tool.where}: allowed")
        if decision.verdict is Verdict.ASK:
            return decision
    if "untrusted_prompt" in _codes(record) and not policy.agents[agent].untrusted_prompt:
        read |= Read.VOUCHERS
    _check_no_voucher_matters(record, tool, sent, judged[0], read)
    return decision


def _check_refused_value_is_recorded(record: Record, tool: Tool, sent: Sent) -> None:
    """Raises Unknowable if a default was refused, since the record holds only what was sent."""
    for name, argument in tool.args.items():
        # A record of release 0.1 names the argument only in its words.
        named = (
            record["argument"] == name
            if "argument" in record
            else f": {name}: " in record["reason"]
        )
        if argument.rule and name not in sent.args and named:
            raise Unknowable(f"the default of {name} was refused, and the trail does not hold it")


def _check_no_voucher_matters(
    record: Record, tool: Tool, sent: Sent, judged: Judged, read: Read
) -> None:
    """Raises Unknowable if a voucher could change the verdict, since `judged` had none."""
    if tool.always_ask or tool.effect == "destroy":
        return
    if sent.unread:
        raise Unknowable(f"{', '.join(sent.unread)} was masked or cut in the trail")
    lacked = "unvouched" in _codes(record)
    if "unvouched" in judged.codes and not (lacked and Read.VOUCHERS not in read):
        raise Unknowable("it needs a voucher, and the trail holds neither prompts nor results")
