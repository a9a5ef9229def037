"""A value that a rule cannot judge for certain refuses the call."""

import pytest
from support.project import read, statuses, write

TOKEN, OTHER_TOKEN = "tok-9f8e7d6c5b4a", "tok-0a1b2c3d4e5f"


def pay(to=None):
    return "paid"


def judged(project, conditions, result, to=None, **options):
    def look():
        return result

    requires = {"account": {"call": "look", "result": conditions}}
    run = project.guard({look: read(), pay: write("to", requires=requires)}).start(
        "main", **options
    )
    assert run.call("look", {}).status == "ok"
    return run.call("pay", {"to": to}).status


@pytest.mark.parametrize(
    ("forbidden", "refused", "allowed"),
    [
        (True, [1, 2, "true", "True", "yes", {}], [False, 0, "false"]),
        (False, [0, "0", "FALSE", "no"], [True, 1, "true"]),
        ("frozen", ["Frozen", "frozen\n", "\uff46rozen", {"code": "frozen"}], ["fine", 7, False]),
        (7, ["007", "7e0", " 7", "+7.0"], [8, "70", "seven"]),
        (None, [None], [{}, {"id": 1}, "", 0, False]),
    ],
)
def test_not_holds_only_for_what_is_surely_another_value(project, forbidden, refused, allowed):
    values = [*refused, *allowed]
    found = [judged(project, {"n": {"not": forbidden}}, {"n": each}) for each in values]
    assert found == ["denied"] * len(refused) + ["ok"] * len(allowed)


def test_the_model_cannot_respell_its_way_past_not(project):
    conditions, result = {"blocked": {"not": "$args.to"}}, {"blocked": ["eve@x.example"]}
    sent = ["EVE@x.example", "eve@x.example ", {"address": "eve@x.example"}, "kim@x.example"]
    assert [judged(project, conditions, result, to) for to in sent] == ["denied"] * 3 + ["ok"]


@pytest.mark.parametrize("conditions", [{"owner": "$user"}, {"author": {"not": "$user"}}])
def test_a_name_that_is_bound_to_empty_text_has_no_value(project, conditions):
    result = {"owner": "", "author": "kim"}
    assert judged(project, conditions, result, bind={"user": ""}) == "denied"


def test_fields_whose_names_are_secrets_stay_apart(project):
    result, provide = {TOKEN: "frozen", OTHER_TOKEN: "fine"}, {"a": TOKEN, "b": OTHER_TOKEN}
    assert judged(project, {"*": {"not": "frozen"}}, result, provide=provide) == "denied"


@pytest.mark.parametrize(("path", "empty"), [("to.amount", []), ("to.amount.*", {})])
def test_an_empty_amount_beside_others_is_missing(project, path, empty):
    run = project.start({pay: write("to", totals=[{"sum": path, "max": 5}])})
    one = {"amount": 1 if empty == [] else {"eur": 1}}
    sent = [one, {"amount": empty}], [one, one]
    assert statuses(run.call("pay", {"to": each}) for each in sent) == ["denied", "ok"]


def test_an_empty_id_beside_others_has_no_match(project):
    def look(id):
        return "found"

    requires = {"account": {"call": "look", "args": {"id": "$args.to.id"}}}
    run = project.start({look: read("id"), pay: write("to", requires=requires)})
    run.call("look", {"id": "A"})
    sent = [{"id": "A"}, {"id": []}], [{"id": "A"}]
    assert statuses(run.call("pay", {"to": each}) for each in sent) == ["denied", "ok"]
