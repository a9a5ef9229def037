"""At every entry point, a turn's writes keep their order, and none is repeated unasked."""

import pytest
from support.frameworks import ENTRY_POINTS, FRAMEWORKS, Script
from support.project import write

TWO_WRITES = [("pay", {"amount": 1}, "c1"), ("pay", {"amount": 2}, "c2")]
# The other entry points make a turn's calls themselves, so nothing can come between.
WITH_MIDDLEWARE = [name for name in FRAMEWORKS if not name.startswith("Anthropic")]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def play(adapter, project, paid):
    def play(name, script, result="paid", **options):
        def pay(amount: int):
            paid.append(amount)
            return result

        entry_point = ENTRY_POINTS[name]
        guard = adapter(entry_point.guard, {pay: write("amount")})
        entry_point.run(guard, [pay], script, **options)
        return [(record["call_id"], record["status"]) for record in project.records()]

    return play


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_write_waits_for_an_earlier_one_that_middleware_delays(play, paid, name):
    assert play(name, Script(TWO_WRITES), delays={"c1": 0.2}) == [("c1", "ok"), ("c2", "ok")]
    assert paid == [1, 2]


@pytest.mark.parametrize("name", WITH_MIDDLEWARE)
def test_a_write_that_is_delayed_past_a_later_one_is_refused(play, paid, monkeypatch, name):
    monkeypatch.setattr("bitjang._core.turn._ARRIVAL_WAIT", 0.01)
    script = Script(TWO_WRITES)
    assert dict(play(name, script, delays={"c1": 1})) == {"c1": "invalid", "c2": "ok"}
    assert paid == [2] and "a later write" in script.text("c1")


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_write_whose_result_cannot_be_shown_is_not_repeated(play, paid, name):
    script = Script(("pay", {"amount": 1}, "c1"), ("pay", {"amount": 1}, "c2"))
    assert play(name, script, result=object()) == [("c1", "error"), ("c2", "pending")]
    assert paid == [1]
