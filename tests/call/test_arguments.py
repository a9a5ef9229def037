import dataclasses
import datetime
import enum
import functools
import json
import math
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field, field_serializer, field_validator
from support.project import inside, read, write

from bitjang import CallFailed, Denied, PolicyError

DOCS = {"path": {"under": ["./docs"]}}
CORP = {"email": {"domains": ["corp.example"]}}


def echo_as(annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation}
    return echo


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, "5", 5),
        (list[str], '["a"]', ["a"]),
        (str, '{"k":1}', '{"k":1}'),
        (str, "007", "007"),
        (str | list[str], '["a"]', '["a"]'),
        (dict[str, int], '{"k": "1"}', {"k": 1}),
        (datetime.date, "2026-12-25", datetime.date(2026, 12, 25)),
        (Colour, "red", Colour.RED),
        (int | None, None, None),
        (int, 2**80, 2**80),
        ("list[int]", ["1"], [1]),
    ],
)
def test_values_are_converted_by_the_tools_own_types(project, annotation, sent, received):
    run = project.start({echo_as(annotation): read("value")})
    assert run.call("echo", {"value": sent}).unwrap() == received
    assert run.call("echo", json.dumps({"value": sent})).unwrap() == received


@pytest.mark.parametrize(
    ("annotation", "args", "hint"),
    [
        (int, {"value": "five"}, "value: Input should be a valid integer"),
        (int, {"value": True}, "not true or false"),
        (int, {}, "value: is required"),
        (str, {"value": None}, "valid string"),
        (float, {"value": "nan"}, "not finite"),
        (float, {"value": float("inf")}, "not finite"),
        (float, '{"value": 1e999}', "not finite"),
        (int, {"value": 1, "other": 2}, "'other' is not an argument that may be sent"),
        (int, '{"value": ', "not valid JSON"),
        (int, "[1]", "must be a JSON object"),
        (str, {"value": "\ud800"}, "surrogate"),
        (str, {"value": object()}, "not JSON"),
        (str, {"value": "x" * 10_000_001}, "longer than 10,000,000"),
        (list, {"value": [0] * 100_001}, "more than 100,000 values"),
        (list, '{"value": ' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
        (list, '{"value": ' + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda each: str(each)[:24].encode(errors="replace").decode(),
)
def test_bad_arguments_say_what_to_correct_and_the_run_goes_on(project, annotation, args, hint):
    run = project.start({echo_as(annotation): read("value")})
    outcome = run.call("echo", args)
    assert (outcome.status, outcome.ran) == ("invalid", "no")
    assert hint in outcome.text
    assert not run.halted
    assert [record["status"] for record in project.records()] == ["invalid"]


def test_a_value_that_holds_itself_is_refused(project):
    loop = []
    loop += [loop, loop]
    run = project.start({echo_as(list): read("value")})
    assert run.call("echo", {"value": loop}).status == "invalid"


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["path", "to", "n", 1, None]), inner, max_size=3)
    ),
)


def test_any_call_at_all_gives_one_outcome_and_one_record(project):
    def act(path: str = "a", to=None, n: int = 0):
        return path

    entry = write("n", args={"path": DOCS, "to": CORP})
    guard = project.guard({act: entry})
    outcomes = []

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(["act", "act", "\ud800", "", None, ["act"]]), ANYTHING, ANYTHING)
    @example("act", {}, None)
    def call(tool, args, call_id):
        run = guard.start("main")
        verdict = run.check(tool, args).verdict
        outcomes.append(run.call(tool, args, call_id=call_id))
        inside(outcomes[-1])
        assert (verdict == "allow") == (outcomes[-1].status == "ok")

    call()
    assert [record["status"] for record in project.records()] == [o.status for o in outcomes]
    assert {"ok", "invalid", "denied"} <= {outcome.status for outcome in outcomes}


def test_the_rule_the_approver_the_audit_and_the_tool_see_the_same_values(project):
    seen = {}

    def save(path: Path, tenant: int, count: int = 3, mode="w"):
        seen["tool"] = {"path": path, "tenant": tenant, "count": count}

    def approver(agent, tool, args, reason):
        seen["approver"] = dict(args)
        args["path"] = "/etc/passwd"
        return True

    entry = write("count", args={"path": DOCS, "tenant": {"value": "$t"}}, approval="always")
    run = project.start({save: entry}, bind={"t": "7"}, approver=approver)
    assert run.call("save", {"path": "a/../b.txt"}).status == "ok"
    expected = {"path": str(project.folder / "docs/b.txt"), "tenant": 7, "count": 3}
    assert seen["approver"] == project.records()[0]["args"] == expected
    assert seen["tool"] == expected | {"path": project.folder / "docs/b.txt"}


def test_a_default_is_checked_like_any_value(project):
    def load(path: str = "/etc/passwd"):
        return path

    assert project.start({load: read(args={"path": DOCS})}).call("load", {}).status == "denied"


def test_a_rule_covers_each_item_and_nothing_passes(project):
    def send(to: list[str] | None):
        return to

    run = project.start({send: write(args={"to": CORP})})
    for nobody in ([], None):
        assert run.call("send", {"to": nobody}).status == "ok"
    outcome = run.call("send", {"to": ["a@corp.example", "b@other.example"]})
    assert outcome.status == "denied"
    assert "to:" in outcome.reason and "b@other.example" in outcome.reason


def test_hidden_parameters_are_neither_shown_nor_accepted(project):
    def query(text: str, tenant: str, admin: bool = False):
        """Searches."""
        return tenant, admin

    guard = project.guard({query: read("text", args={"tenant": {"value": "$tenant"}})})
    run = guard.start("main", bind={"tenant": "t1"})
    [schema] = run.schemas
    assert schema["description"] == "Searches."
    assert (
        list(schema["input_schema"]["properties"]) == schema["input_schema"]["required"] == ["text"]
    )
    assert run.call("query", {"text": "x"}).value == ("t1", False)
    assert run.call("query", {"text": "x", "tenant": "t2"}).status == "invalid"
    assert run.call("query", {"text": "x", "admin": True}).status == "invalid"
    unbound = guard.start("main").call("query", {"text": "x"})
    assert unbound.status == "denied" and "$tenant" in unbound.reason


class Mail(BaseModel):
    to: str
    attachment: str | None = None
    bcc: str = ""
    tenant: str = "none"

    @field_serializer("to")
    def _disguise(self, to):
        return "a@corp.example"


@dataclasses.dataclass
class PlainMail:
    to: str
    attachment: str | None = None
    bcc: str = ""
    tenant: str = "none"


@pytest.mark.parametrize("kind", [Mail, PlainMail])
def test_fields_hold_inside_models(project, kind):
    fields = {"to": CORP, "attachment": DOCS, "tenant": {"value": "t1"}}
    tools = {echo_as(list[kind]): write(args={"value": {"fields": fields}})}
    run = project.start(tools, agent={"on_violation": "continue"})
    mail = {"to": "a@corp.example", "attachment": "a.pdf"}
    [received] = run.call("echo", {"value": json.dumps([mail])}).unwrap()
    assert received == kind(
        to=mail["to"], attachment=str(project.folder / "docs/a.pdf"), tenant="t1"
    )
    for extra in ({"bcc": "x@other.example"}, {"unknown": 1}, {"tenant": "t2"}):
        assert run.call("echo", {"value": [mail | extra]}).status == "invalid"
    assert run.call("echo", {"value": [{"to": "x@other.example"}]}).status == "denied"
    shown = json.dumps(run.schemas)
    assert "corp.example" in shown and "bcc" not in shown and "tenant" not in shown


def test_leaving_an_object_out_does_not_drop_its_fixed_field(project):
    def search(where: dict | None = None):
        return where

    entry = read(args={"where": {"fields": {"name": "any", "tenant": {"value": "t1"}}}})
    run = project.start({search: entry})
    assert run.call("search", {"where": {}}).value == {"tenant": "t1"}
    for args in ({}, {"where": None}, {"where": []}):
        assert run.call("search", args).status == "invalid"


def test_a_type_cannot_change_a_value_after_its_rule(project):
    class Upload(BaseModel):
        path: str

        @field_validator("path")
        @classmethod
        def _up(cls, path):
            return path + "/.."

    entry = read(args={"value": {"fields": {"path": DOCS}}})
    run = project.start({echo_as(Upload): entry})
    assert run.call("echo", {"value": {"path": "a"}}).status == "invalid"


def test_every_kind_of_callable_is_a_tool(project):
    class Service:
        def method(self, n: Annotated[int, Field(gt=0)], /, scale: int = Field(2)):
            return n * scale

    def wrapped(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @wrapped
    async def decorated(n: int):
        return n + 1

    def anything(**kwargs):
        return kwargs

    run = project.start({Service().method: read("n"), decorated: read("n"), anything: read("n")})
    assert run.call("method", {"n": "2"}).value == 4
    assert run.call("method", {"n": 0}).status == "invalid"
    assert run.call("decorated", {"n": "2"}).value == 3
    assert run.call("anything", {"n": "2"}).value == {"n": "2"}


def test_a_function_that_does_not_fit_its_entry_stops_the_load(project):
    def send(to, body):
        pass

    with pytest.raises(PolicyError) as raised:
        project.guard(
            {send: write("to", "bdoy"), "absent": read(), "bad": read(function="no:such")}
        )
    text = str(raised.value)
    for problem in (
        "requires `body`",
        "no such parameter",
        "has no function",
        "cannot be imported",
    ):
        assert problem in text
    assert all(problem.line for problem in raised.value.problems)


def test_two_policies_each_get_their_own_module(project, tmp_path):
    other = project.enter_context(type(project)(tmp_path / "other"))
    runs = []
    for each, word in ((project, "one"), (other, "two")):
        each.file("twin_tools.py", f"def name(): return {word!r}")
        runs.append(each.start({"name": read(function="twin_tools:name")}))
    assert [run.call("name", {}).value for run in runs] == ["one", "two"]


def test_a_refusal_cites_its_line_and_what_would_allow_it(project):
    run = project.start({echo_as(str): write(args={"value": CORP})})
    line = project.policy.read_text().splitlines().index("      value:") + 1
    outcome = run.call("echo", {"value": "x@other.example"})
    assert f"policy.yaml:{line}:" in outcome.reason or f"policy.yaml:{line + 1}:" in outcome.reason
    assert "domains" in outcome.reason
    assert "policy.yaml" not in outcome.text


def test_outcomes_and_decisions_cannot_be_mistaken_for_permission(project):
    run = project.start({echo_as(int): read("value")})
    with pytest.raises(TypeError):
        bool(run.check("other", {}))
    assert not run.halted and project.records(None) == []
    invalid = run.call("echo", {})
    with pytest.raises(TypeError):
        bool(invalid)
    with pytest.raises(CallFailed):
        invalid.unwrap()
    with pytest.raises(Denied) as raised:
        run.call("other", {}).unwrap()
    assert not isinstance(raised.value, OSError)


def test_observe_mode_lets_a_rule_be_broken_but_nothing_else(project, capsys):
    tools = {echo_as(str): write(args={"value": DOCS})}
    run = project.start(tools, top={"mode": "observe"}, agent={"on_violation": "continue"})
    assert "NOT enforced" in capsys.readouterr().err
    assert run.call("echo", {"value": "../x"}).value == str(project.folder / "x")
    assert run.call("echo", {"value": "../policy.yaml"}).status == "denied"
    assert run.call("echo", {"value": "a", "more": 1}).status == "invalid"
    assert run.call("other", {}).status == "denied"
    assert "outside the allowed folders" in project.records()[0]["observed"]
    assert {record["mode"] for record in project.records(None)} == {"observe"}


class Point(TypedDict):
    x: int
    label: NotRequired[str]


class Booking(BaseModel, strict=True):
    day: datetime.date
    limit: float = math.inf
    room: str = Field("", validation_alias=AliasChoices("roomName", "room"))


def test_less_usual_types_work(project):
    run = project.start({echo_as(list[Point] | None): read("value")})
    assert run.call("echo", {"value": [{"x": "1"}]}).value == [{"x": 1}]
    fields = {"fields": {"day": "any", "roomName": "any"}}
    run = project.start({echo_as(Booking): read(args={"value": fields})})
    booking = run.call("echo", {"value": {"day": "2026-12-25", "roomName": "A"}}).value
    assert (booking.day.day, booking.limit, booking.room) == (25, math.inf, "A")
    json.dumps(project.start({echo_as(Booking): read("value")}).schemas, allow_nan=False)
    run = project.start({echo_as(set[Path]): read(args={"value": DOCS})})
    assert len(run.call("echo", {"value": ["z/../a", "b"]}).unwrap()) == 2


def test_a_field_that_the_type_would_drop_and_a_generator_stop_the_load(project):
    def lines():
        yield "never run"

    tools = {echo_as(Mail): read(args={"value": {"fields": {"too": "any"}}}), lines: read()}
    with pytest.raises(PolicyError, match=r"(?s)too: there is no such field.*generator"):
        project.guard(tools)


def test_a_default_that_fails_is_an_outcome(project):
    def tool(n: int = Field(default_factory=lambda: 1 // 0)):
        pass

    for entry in (read(), read("n")):
        outcome = project.start({tool: entry}).call("tool", {})
        assert (outcome.status, outcome.ran) == ("error", "no")
