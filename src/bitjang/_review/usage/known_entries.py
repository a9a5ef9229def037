"""Works out which entries under `known` would have spared the most questions.

An entry is credited only with approved questions that it alone would have spared, and is shown from
two. None covers a value that was rejected or revoked in the period, by any tenant. The only
wildcard is `*@domain`. It takes three approved addresses, and is never offered for a well-known
public mail provider. That list cannot be complete, so check who can get an address there. Trails of
release 0.1 do not name the values, and give no entries.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from ..._base.policy import Policy
from ..._output.secret_search import MASK
from ..._vouching.known import check_known, is_known
from .questions import Question, Value

_SHOWN = 5
_FEWEST_SPARED = 2
_ADDRESSES_FOR_A_WILDCARD = 3
# Anyone can get an address at a domain that has one of these labels, as in yahoo.co.jp.
_PUBLIC_MAIL = frozenset(
    """
    126 139 163 aim aliyun aol att bellsouth bigpond bk bluewin bol btinternet centrum charter
    comcast cox daum disroot docomo duck earthlink email ezweb fastmail foxmail free freemail
    freenet gmail gmx googlemail guerrillamail hanmail hey hotmail hushmail icloud inbox interia
    kakao korea laposte libero list live mac mail mailbox mailfence mailinator me mozmail msn nate
    naver o2 onet onmicrosoft orange outlook pm posteo privaterelay proton protonmail qq rambler
    rediffmail riseup rocketmail rogers runbox sbcglobal seznam sfr shaw sina sky sohu softbank
    t-online telenet terra tiscali tuta tutamail tutanota ukr uol verizon virgilio wanadoo web wp
    ya yahoo yandex yeah ymail yopmail zoho zohomail
    """.split()  # noqa: SIM905
)


def known_entries(
    policy: Policy, questions: Iterable[Question], doubted: Collection[Value]
) -> list[dict[str, Any]]:
    """Only approved questions count, and only those that this one entry would have spared.

    No entry covers a value in `doubted`. A URL gets no wildcard, since others may share its host.
    """
    barred = {*doubted, *filter(None, map(_whole_domain, doubted))}
    spared: Counter[Value] = Counter()
    covered: defaultdict[Value, set[Value]] = defaultdict(set)
    approved = (each for each in questions if each.answer == "approved" and each.only_for_values)
    for values, count in Counter(each.values for each in approved).items():
        lacking = {value for value in values if not is_known(policy.known, *value)}
        if any(mark in value for _, value in lacking for mark in (MASK, "*", "$", "…")):
            continue
        for entries in (lacking, set(map(_whole_domain, lacking))):
            if len(entries) == 1 and (entry := next(iter(entries))) and entry not in barred:
                spared[entry] += count
                covered[entry] |= lacking
    fit = (
        {"kind": kind, "entry": entry, "spared": count, "values": len(covered[kind, entry])}
        for (kind, entry), count in spared.most_common()
        if count >= _FEWEST_SPARED and _is_fit(kind, entry, covered[kind, entry])
    )
    return [each for _, each in zip(range(_SHOWN), fit, strict=False)]


def _whole_domain(value: Value) -> Value | None:
    kind, address = value
    return (kind, f"*@{address.rpartition('@')[2].lower()}") if kind == "email" else None


def _is_fit(kind: str, entry: str, values: set[Value]) -> bool:
    if entry.startswith("*@"):
        is_public = not _PUBLIC_MAIL.isdisjoint(entry[2:].split(".")[:-1])
        if is_public or len(values) < _ADDRESSES_FOR_A_WILDCARD:
            return False
    try:
        check_known(kind, entry)
    except ValueError:
        return False
    return all(is_known({kind: (entry,)}, *value) for value in values)
