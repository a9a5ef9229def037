import json

import pytest

from bitjang._base.policy import Result, Voucher
from bitjang._vouching import vouchers


def vouched(data, path, kind="id", when=(), args=None, bind=None):
    result = Result(vouches=(Voucher(path, kind, when),))
    return [key for _, key in vouchers(result, data, args or {}, bind or {})]


def test_a_path_enters_lists_and_stars():
    data = {"teams": [{"roles": {"lead": "a", "rest": ["b", None, {"c": 1}]}}, {"x": "d"}, 5]}
    assert vouched(data, ("teams", "roles", "*")) == ["a", "b"]
    assert vouched(["a", 7, "a"], ()) == ["a", "7"]


def test_a_condition_is_read_from_the_record_that_holds_the_value():
    records = [
        {"id": "mine", "by": {"name": "kim"}},
        {"id": "theirs", "by": {"name": "lee"}},
        {"id": "shared", "by": [{"name": "kim"}, {"name": "lee"}]},
        {"id": "nobody's", "by": []},
        {"id": "literal", "by": {"name": "$me"}},
        {"id": "missing"},
    ]
    when = ((("by", "name"), ("$me",)),)
    assert vouched(records, ("id",), when=when, bind={"me": "kim"}) == ["mine"]
    assert vouched(records, ("id",), when=when) == []


def test_a_condition_tells_true_from_one_and_null_from_missing():
    records = [{"id": "a", "ok": True}, {"id": "b", "ok": 1}, {"id": "c", "ok": None}, {"id": "d"}]
    assert vouched(records, ("id",), when=((("ok",), (True, None)),)) == ["a", "c"]


def test_a_field_of_prose_vouches_for_the_values_of_its_kind_in_it():
    data = {"body": "Ask kim@corp.example about https://docs.example/a."}
    assert vouched(data, ("body",), "email") == ["kim@corp.example"]
    assert vouched(data, ("body",), "url") == ["https://docs.example/a"]


@pytest.mark.parametrize(
    ("kind", "value", "args"),
    [
        ("email", "x@other.example", {"q": "who is X@Other.example?"}),
        ("email", "x@other.example", {"q": {"any": ["ｘ%40other.exa\u200bmple"]}}),
        ("email", "x@other.example", {"domain": "other.example", "user": "x"}),
        ("email", "x@xn--bcher-kva.example", {"q": "to x@bücher.example"}),
        ("url", "https://www.other.example/", {"site": "other.example"}),
        ("url", "http://127.0.0.1/", {"url": "http://0x7f000001"}),
        ("iban", "DE89370400440532013000", {"q": "de89-3704-0044-0532-0130-00"}),
        ("path", "/w/notes/a.md", {"name": "./notes/a.md"}),
        ("id", 13, {"id": "013"}),
        ("id", "13", {"filter": {"13": True}}),
        ("id", "kim-lee", {"name": "Kim Lee"}),
    ],
)
def test_a_result_never_vouches_for_what_the_call_sent(kind, value, args):
    assert vouched(value, (), kind)
    assert vouched(value, (), kind, args=args) == []


def test_a_search_vouches_for_what_it_found():
    assert vouched("kim.lee@corp.example", (), "email", args={"name": "Kim Lee"})
    assert vouched("3", (), args={"day": "2024-05-13"})


@pytest.mark.parametrize("data", [{"orders": ["#W123456"]}, [{"orders": "#W123456"}]])
def test_json_text_vouches_as_its_value_does(data):
    assert vouched(json.dumps(data), ("orders",)) == ["#W123456"]
    assert vouched(json.dumps(data), ("orders",), args={"q": "#W123456"}) == []


def test_json_text_inside_a_field_stays_text():
    assert vouched({"bio": '{"id": "theirs"}', "team": {"id": "ours"}}, ("*", "id")) == ["ours"]


def test_json_text_that_vouches_as_a_whole_is_prose_too():
    assert vouched('{"to": "kim@corp.example"}', (), "email") == ["kim@corp.example"]
    assert vouched('["a", "b"]', ()) == ["a", "b"]


def test_a_field_that_its_kind_cannot_read_vouches_for_its_exact_text():
    assert vouched(["110-234-567890", "word " * 100], (), "iban") == ["110-234-567890"]
    assert vouched("110-234-567890", (), "iban", args={"account": "110234567890"}) == []
