"""A mistake in a business rule, or in a key about questions, is caught at load with its line."""

import pytest

from bitjang import PolicyError
from bitjang._policyfile import load

POLICY = """\
tools:
  look: {effect: read, timeout: 1s, args: {id: any}, %(look)s}
  pay:
    effect: write
    timeout: 1s
    args: {id: any, amount: any, db: {provided: db}, %(args)s}
    %(pay)s
agents:
  main: {%(agent)s}
%(top)s
"""
LINES = {"look": 2, "args": 6, "pay": 7, "agent": 9, "top": 10}
FIRST = "requires: {a: {call: look}}"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"pay": "requires: {a: {call: lok}}"}, "Did you mean 'look'"),
        ({"pay": "requires: {a: {call: []}}"}, "empty"),
        ({"pay": "requires: {a: {within: 1h}}"}, "call is required"),
        ({"pay": "requires: {args: {call: look}}"}, "cannot be a requirement's name"),
        ({"pay": "requires: {a: {call: look, args: {ids: 1}}}"}, "unknown argument 'ids'"),
        ({"pay": "requires: {a: {call: look, args: {id: $args.ids}}}"}, "unknown argument 'ids'"),
        ({"pay": "requires: {a: {call: look, args: {id: $args.db}}}"}, "is provided"),
        ({"pay": "requires: {a: {call: look, args: {id: $b.id}}}"}, "unknown requirement 'b'"),
        ({"pay": "requires: {a: {call: look, args: {id: 'x$id'}}}"}, "whole value"),
        ({"pay": "requires: {a: {call: look, result: {n: {atleast: 1}}}}"}, "'at_least'"),
        ({"pay": "requires: {a: {call: look, result: {n: {at_most: ten}}}}"}, "expected a number"),
        ({"pay": "requires: {a: {call: look, result: {n: $a.m}}}"}, "one another's fields"),
        ({"pay": "requires: {a: {call: pay}}"}, "cycle"),
        (
            {"pay": "requires: {a: {call: look, args: {id: $b}}, b: {call: look}}"},
            "is a requirement",
        ),
        ({"pay": FIRST, "top": "labels: [a]"}, "also a bound value"),
        ({"agent": "tools: [pay]", "pay": FIRST}, "no agent of this team"),
        ({"pay": "totals: [{sum: amout, max: 1}]"}, "Did you mean 'amount'"),
        ({"pay": "totals: [{sum: amount}]"}, "no limit"),
        ({"pay": "totals: [{max: 500 EUR}]"}, "expected a number"),
        ({"pay": "totals: [{max: -1}]"}, "negative"),
        ({"pay": "totals: [{max: 1, per: [tenant]}]"}, "expected a $name"),
        ({"pay": "totals: [{max: 1, within: 1}]"}, "no unit"),
        (
            {
                "pay": "totals: [{max: 1, name: n, sum: amount}]",
                "look": "totals: [{max: 1, name: n}]",
            },
            "counts something else",
        ),
        (
            {
                "pay": "totals: [{max: 1, name: n, per: [$tenant, $customer]}]",
                "look": "totals: [{max: 1, name: n, per: [$customer, $tenant]}]",
            },
            "in another order",
        ),
        ({"pay": "rate: {limit: 1/hour, per: [$args.ids]}"}, "unknown argument"),
        ({"pay": "identity: [db]"}, "unknown argument 'db'"),
        ({"pay": "approvers: {}"}, "anyone"),
        ({"pay": "approvers: {except: kim}"}, "expected a $name"),
        ({"args": "o: {fields: {db: {provided: db}}}"}, "a field cannot be provided"),
        ({"args": "url: {vouched: url, follow: same_site}"}, "free text"),
        ({"args": "url: {follow: same_site}"}, "only a vouched URL"),
        ({"agent": "extends: main"}, "extend itself"),
        ({"agent": "extends: mian"}, "Did you mean 'main'"),
        ({"top": "kinds: {email: {from: []}}"}, "built in"),
        ({"top": "kinds: {order: {from: [promt]}}"}, "prompt, quoted or $names"),
        ({"top": "remember: {within: 1d}"}, "per is required"),
        ({"top": "labels: [the tenant]"}, "cannot be a label"),
    ],
)
def test_one_mistake_gives_one_problem_on_its_line(project, parts, words):
    text = POLICY % (dict.fromkeys(LINES, "") | {"agent": "tools: [look, pay]"} | parts)
    with pytest.raises(PolicyError) as raised:
        load(project.file("policy.yaml", text))
    [problem] = raised.value.problems
    assert problem.line == LINES[next(iter(parts))] and words in str(problem)


def test_a_waivable_requirements_fields_cannot_be_read(project):
    keys = "requires: {a: {call: look, otherwise: ask}}\n    totals: [{max: $a.total}]"
    with pytest.raises(PolicyError, match=r"without \$a's fields"):
        load(project.file("policy.yaml", POLICY % (dict.fromkeys(LINES, "") | {"pay": keys})))
