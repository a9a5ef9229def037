from decimal import Decimal

import pytest
from support.rules import check, context, passes, refusal

from bitjang._base.rule import Mistyped
from bitjang._rules.number import NumberRule
from bitjang._rules.text import TextRule


def test_a_choice_is_exact_and_may_be_bound():
    rule = TextRule(one_of=["open", "$5", "$orders"])
    assert rule.names == {"orders"}
    assert check(rule, "open") == "open" and passes(rule, "$5")
    assert passes(rule, "7", bind={"orders": ["A1", 7]})
    assert not passes(rule, "$orders") and not passes(rule, "A1", bind={"orders": "*"})
    violation = refusal(rule, "Open")
    assert violation.message == "'Open' is not one of: 'open', '$5'"
    assert violation.remedy == "add 'Open' to `one_of`, or bind $orders for this run"
    assert not passes(TextRule(one_of=[]), "")


@pytest.mark.parametrize("pattern", ["ab|cd", "^(ab|cd)$", "(?m)^ab$|cd"])
def test_a_pattern_matches_the_whole_value(pattern):
    values = ["ab", "cd", "abx", "xcd", "ab\n", "x\nab", "ab\ud800"]
    assert [value for value in values if passes(TextRule(pattern=pattern), value)] == ["ab", "cd"]


def test_a_pattern_that_would_backtrack_for_ever_gives_an_answer():
    assert "does not match" in refusal(TextRule(pattern="(a+)+b"), "a" * 100_000).message


def test_length_is_in_characters():
    assert passes(TextRule(max_length=2), "빗장")
    assert refusal(TextRule(max_length=2), "abc").remedy == "raise `max_length` to 3"
    with pytest.raises(Mistyped):
        check(TextRule(max_length=2), 5)


def test_a_dollar_sign_can_be_matched():
    assert passes(TextRule(pattern=r"\$a[$b]$"), "$a$")


@pytest.mark.parametrize(
    ("kind", "keys", "cause"),
    [
        (TextRule, {"pattern": "a)|(b"}, "regular expression"),
        (TextRule, {"pattern": "(?=a)b"}, "look-around"),
        (TextRule, {"pattern": "$tenant-.*"}, "cannot hold"),
        (TextRule, {"one_of": ["id-$tenant"]}, "whole entry"),
        (TextRule, {"max_length": -1}, "negative"),
        (NumberRule, {"min": 2, "max": 1}, "above"),
        (NumberRule, {"max": float("nan")}, "finite"),
        (NumberRule, {"max": True}, "finite"),
        (NumberRule, {"max": "2*$limit"}, "whole value"),
    ],
)
def test_keys_that_make_no_sense_are_refused_at_load(kind, keys, cause):
    with pytest.raises(ValueError, match=cause):
        kind(**keys)


def test_bounds_are_inclusive_and_exact():
    rule = NumberRule(min=0, max=0.1)
    assert [check(rule, value) for value in (0, 0.1, "0.10", "1E-7")] == [0, 0.1, "0.10", "1E-7"]
    assert not passes(rule, "0.1000000000000000000000000000000000001")
    assert not passes(NumberRule(max=2**53), 2**53 + 1) and not passes(rule, 10**5000)
    violation = refusal(rule, -1)
    assert (violation.message, violation.remedy) == ("'-1' is below the minimum, 0", "lower `min`")


@pytest.mark.parametrize("value", [True, float("nan"), float("inf"), "NaN", "five", "1_0", "٣", {}])
def test_only_a_finite_number_is_a_number(value):
    with pytest.raises(Mistyped):
        check(NumberRule(max=100), value)


def test_a_person_is_asked_above_the_threshold():
    rule, call = NumberRule(max=500, ask_above=100), context()
    assert rule.check(100, call) == 100 and call.questions == []
    assert rule.check(100.5, call) == 100.5 and call.questions == ["'100.5' is above 100"]
    assert rule.describe({}) == "A number, at most 500, needing approval above 100."


@pytest.mark.parametrize("key", ["min", "max", "ask_above"])
def test_a_bound_that_is_not_bound_to_a_number_denies(key):
    rule = NumberRule(**{key: "$limit"})
    assert passes(rule, 5, bind={"limit": Decimal("5.00")}) and passes(rule, 5, bind={"limit": "5"})
    for bind in ({}, {"limit": "many"}, {"limit": [5]}, {"limit": float("inf")}):
        assert "$limit" in refusal(rule, 5, bind=bind).message
