"""Equal values are one call, however they are spelt, and unequal values never are."""

import json
from datetime import datetime, time
from decimal import Decimal
from hashlib import sha256
from typing import Any, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model
from support.project import write
from support.rules import context

from bitjang._arguments.checking import carry_over, check_arguments
from bitjang._base.binding import Binding
from bitjang._base.numbers import canonical_number
from bitjang._policyfile import load
from bitjang._runtime.python_signature import PythonSignature
from bitjang._runtime.schema_signature import SchemaSignature
from bitjang.adapters._tools import Offer, Signature, validator_of


class Line(BaseModel):
    price: Decimal
    sku: str = ""


class Card(BaseModel):
    type: Literal["card"]
    value: Decimal


class Coupon(BaseModel):
    type: Literal["coupon"]
    value: str


ID = "abcdef01-2345-4789-8bcd-ef0123456789"
LONG = "0." + "1" * 40
NUMBER = {"number": {}}
# Each is (the parameter's type, its rule, one value, another).
EQUAL = [
    (Decimal, "any", 400, "400.00"),
    (Decimal, "any", "4E+2", 400.0),
    (Decimal, "any", "-0.00", 0),
    (Decimal, "any", "0.10", 0.1),
    (Decimal, "any", LONG, LONG + "00"),
    (Decimal, "any", "1E+99999", "10E+99998"),
    (Decimal | None, "any", "1.50", "1.5"),
    (float, "any", -0.0, 0),
    (int | float, "any", 400, 400.0),
    (Any, "any", {"a": [1e22]}, {"a": [10**22]}),
    (Any, NUMBER, "0400.0", 400),
    (str, NUMBER, "400", "+4e2"),
    (list[str], NUMBER, ["1.0"], ["1"]),
    (datetime, "any", "2026-03-01T09:00:00+09:00", "2026-03-01T00:00:00.000Z"),
    (time, "any", "10:00:00+02:00", "08:00:00Z"),
    (UUID, "any", ID, ID.upper()),
    (list[Line], "any", [{"price": "1.0"}], [{"price": 1}]),
    (
        Line,
        {"fields": {"price": "any", "sku": NUMBER}},
        *({"price": 1, "sku": n} for n in ("7", "07")),
    ),
    (dict[str, list[Decimal]], "any", {"a": ["2.50"]}, {"a": [2.5]}),
    (tuple[str, Decimal], "any", ["1.0", "1.0"], ["1.0", "1"]),
    (Card | Coupon, "any", {"type": "card", "value": "1.0"}, {"type": "card", "value": 1}),
]
UNEQUAL = [
    (str, "any", "1.10", "1.1"),
    (Any, "any", "400", 400),
    (Any, "any", True, 1),
    (Any, "any", 2**53 + 1, float(2**53)),
    (int | str, "any", "1.10", "1.1"),
    (float | str, "any", "007", "7"),
    (Decimal, "any", LONG, LONG + "1"),
    (Decimal, "any", "1" * 40, "1" * 39 + "2"),
    (Decimal, "any", "1E-400", 0),
    (Decimal, "any", "-1", "1"),
    (str, "any", "2026-03-01T09:00:00+09:00", "2026-03-01T00:00:00Z"),
    (datetime, "any", "2026-03-01T00:00:00", "2026-03-01T00:00:00Z"),
    (datetime, "any", "0001-01-01T00:00:00+09:00", "0001-01-01T00:00:00+08:00"),
    (Line, "any", {"price": 1, "sku": "1.0"}, {"price": 1, "sku": "1"}),
    (tuple[str, Decimal], "any", ["1.0", "1"], ["1", "1"]),
    (Card | Coupon, "any", {"type": "coupon", "value": "1.0"}, {"type": "coupon", "value": "1"}),
]


def bound(source, annotation, rule):
    """A tool `t(x)`, known as a Python function, a framework's tool or an MCP server's schema."""

    def t(x: annotation): ...

    entry = write(args={"x": rule}, identity=["x"])
    tool = load({"version": 1, "tools": {"t": entry}, "agents": {"a": {"tools": ["t"]}}}).tools["t"]
    if source == "python":
        return Binding(tool, PythonSignature(t, tool.args))
    model = create_model("Arguments", x=(annotation, ...))
    schema = model.model_json_schema()
    if source == "mcp":
        return Binding(tool, SchemaSignature(schema, "", tool.args))
    return Binding(tool, Signature(Offer("t", "", schema, validator_of(model)), tool))


def check(binding, value, **bind):
    return check_arguments(binding, {"x": value}, context(bind=bind), False)


@pytest.fixture(params=["python", "framework", "mcp"])
def source(request):
    return request.param


@pytest.mark.parametrize(("annotation", "rule", "approved", "respelt"), EQUAL)
def test_equal_values_are_one_call_and_the_tool_gets_the_approved_spelling(
    source, annotation, rule, approved, respelt
):
    binding = bound(source, annotation, rule)
    first, second = check(binding, approved), check(binding, respelt)
    assert (first.digest, first.identity) == (second.digest, second.identity)
    carry_over(binding, second, json.loads(json.dumps(first.values)))
    assert repr((second.values, second.typed)) == repr((first.values, first.typed))


@pytest.mark.parametrize(("annotation", "rule", "one", "other"), UNEQUAL)
def test_unequal_values_are_two_calls(source, annotation, rule, one, other):
    binding = bound(source, annotation, rule)
    first, second = check(binding, one), check(binding, other)
    assert first.digest != second.digest and first.identity != second.identity


def test_a_server_tells_instants_apart_by_the_nanosecond():
    binding = bound("mcp", datetime, "any")
    assert len({check(binding, f"2026-03-01T00:00:00.00000000{n}Z").digest for n in (1, 2)}) == 2


NUMBERS = st.decimals(allow_nan=False, allow_infinity=False)


@given(NUMBERS, st.integers(0, 30), st.integers(0, 9))
def test_two_numbers_share_a_spelling_exactly_if_they_are_equal(number, zeros, last):
    sign, digits, exponent = number.as_tuple()
    longer = Decimal((sign, (*digits, *[0] * zeros, last), exponent - zeros - 1))
    spellings = {json.dumps(canonical_number(str(each))) for each in (number, longer)}
    assert (len(spellings) == 1) == (number == longer)


def test_the_spelt_digests_are_those_that_earlier_stores_hold(source):
    checked = check(bound(source, Decimal, "any"), "400.00")
    assert checked.spelt_digest == sha256(b'["t",{"x":"400.00"}]').hexdigest()[:40]
    assert checked.spelt_identity == sha256(b'[["400.00"]]').hexdigest()[:40]


class Charge(BaseModel):
    amount: Decimal
    key: str
    note: str = "none"
    id: str = Field(default_factory=lambda: uuid4().hex)


def test_an_approval_never_overwrites_a_fixed_value(source):
    rule = {"fields": {"amount": "any", "key": {"value": "$key"}}}
    binding = bound(source, list[Charge], rule)
    stored = json.dumps(check(binding, [{"amount": "400"}], key="hunter2").values)
    again = check(binding, [{"amount": "400.00"}], key="hunter2")
    carry_over(binding, again, json.loads(stored.replace("hunter2", "***")))
    assert again.values == json.loads(stored)
    assert "hunter2" in repr(again.typed) and "400.00" not in repr(again.typed)
    # A default that nobody set is still left to the tool's type.
    [charge] = again.typed["x"]
    assert "note" not in getattr(charge, "model_fields_set", charge)


def test_one_amount_needs_one_approval_and_pays_once(project):
    paid = []

    def refund(amount: Decimal):
        paid.append(str(amount))

    guard = project.guard({refund: write("amount", approval="always")})
    run = guard.start("main", id="order-7")
    asked = [run.call("refund", {"amount": amount}) for amount in (400, "400.00")]
    [request] = guard.approvals.list()
    assert [outcome.approval_id for outcome in asked] == [request.id] * 2
    guard.approvals.approve(request.id, by="kim")
    assert run.call("refund", {"amount": "4E+2"}).status == "ok"
    assert run.call("refund", {"amount": "400.0"}).status == "pending"
    assert paid == ["400"]
