import random

import pytest
from support.rules import (
    EMAIL_PIECES,
    EMAIL_SAMPLES,
    check,
    mutate,
    passes,
    refusal,
    smtp_recipients,
)

from bitjang._base.rule import Mistyped
from bitjang._rules.email import EmailRule, recipients

CORP = EmailRule(domains=["Corp.example"], addresses=["$customer"])


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ('"Kim, A" <a@CORP.example>', ["a"]),
        ("a@corp.example, B.c+tag@corp.example", ["a", "b.c+tag"]),
        (" a@corp.example,b@corp.example, ", ["a", "b"]),
        ("J. O'Neil <o'neil@corp.example>", ["o'neil"]),
        ("김철수 <kim@corp.example> (영업)", ["kim"]),
        ("=?utf-8?b?6rmA?= <kim@corp.example>", ["kim"]),
        ('"a@corp.example" <a@corp.example>', ["a"]),
        ("", []),
        ("  ", []),
    ],
)
def test_ordinary_recipients_pass_as_typed(value, found):
    assert check(CORP, value) == value
    assert recipients(value) == [f"{local}@corp.example" for local in found]


def test_an_outsider_anywhere_in_a_list_is_named():
    for value in ("x@evil.example, a@corp.example", "a@corp.example, Kim <X@evil.example>"):
        violation = refusal(CORP, value, bind={"customer": "c@shop.example"})
        assert violation.message == (
            "'x@evil.example' is not an allowed recipient; "
            "these are: anyone at corp.example, c@shop.example"
        )
        assert violation.remedy == (
            "add 'x@evil.example' to `addresses` or 'evil.example' to `domains`"
        )


@pytest.mark.parametrize(
    "value",
    [
        *("a@corp.example.evil.example", "a@evilcorp.example", "a@sub.corp.example", "a@[::1]"),
        *("a@corp.example\nBcc: x@evil.example", "a@corp.example; x@evil.example", "root", ","),
        *("a@corp.example x@evil.example", "x@evil.example <a@corp.example>", "a@corp.example."),
        *('"x@evil.example"@corp.example', "x%evil.example@corp.example", "evil!x@corp.example"),
        *("<@evil.example:a@corp.example>", "a@corp.example (x@evil.example)", "nobody:;"),
        *('"A, x@evil.example, B" <a@corp.example>', "a@ｃorp.example", "a@corp。example"),
        *("=?utf-8?q?x=40evil.example=2C?= <a@corp.example>", "=?utf-8?q?x?=@corp.example"),
        *("-oQ@corp.example", "|sh@corp.example", "=?utf-8?q?a=0Ab?= <a@corp.example>"),
        pytest.param("(" * 390 + "a@corp.example", id="nested"),
        pytest.param("a " * 300 + "<a@corp.example>", id="long name"),
        pytest.param("a@corp.example," * 1000, id="long"),
    ],
)
def test_what_a_mailer_could_read_otherwise_is_refused(value):
    assert len(refusal(CORP, value).message) < 400


def test_a_bound_address_is_literal():
    assert passes(CORP, "c@shop.example", bind={"customer": "C@Shop.example"})
    assert passes(CORP, "c@shop.example", bind={"customer": ["junk", "c@shop.example"]})
    assert not passes(CORP, "c@shop.example", bind={"customer": "*@shop.example"})
    assert not passes(EmailRule(domains=["$d"]), "c@a.shop.example", bind={"d": "*.shop.example"})
    assert "bind $customer" in refusal(CORP, "c@shop.example").remedy


def test_subdomains_and_other_scripts_can_be_listed():
    rule = EmailRule(domains=["*.corp.example", "한국.example"])
    assert passes(rule, "a@eu.corp.example, a@xn--3e0b707e.example")
    assert passes(rule, "a@한국.example")
    assert not passes(rule, "a@corp.example") and not passes(EmailRule(), "a@corp.example")


@pytest.mark.parametrize(
    "keys",
    [
        {"domains": ["@corp.example"]},
        {"domains": ["*"]},
        {"domains": ["$tenant.example"]},
        {"addresses": ["*@corp.example"]},
        {"addresses": ["$user@corp.example"]},
        {"addresses": ["corp.example"]},
    ],
)
def test_an_entry_that_could_never_match_is_refused_at_load(keys):
    with pytest.raises(ValueError):
        EmailRule(**keys)


def test_recipients_are_a_string():
    with pytest.raises(Mistyped):
        check(CORP, {"to": "a@corp.example"})


def test_smtplib_sends_to_exactly_the_recipients_that_were_checked():
    rng = random.Random(1)
    values = {mutate(rng, EMAIL_SAMPLES, EMAIL_PIECES) for _ in range(4000)}
    admitted = [value for value in values if passes(CORP, value)]
    assert 100 < len(admitted) < len(values) / 2
    for value in admitted:
        assert all(sent == recipients(value) for sent in smtp_recipients(value)), value
